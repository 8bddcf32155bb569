"""TSV, CSV and `source ||| target`. The first row sets the width, and the others must fit it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, zip_longest

from eal_nmt.data.formats import doubts
from eal_nmt.data.formats.lines import MAX_LINE_BYTES
from eal_nmt.data.formats.spec import DELIMITERS, HEAD, Spec, Table, matches, one_line
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted

Row = tuple[int, list[str]]  # the number of its first line, and its cells

PIPES = re.compile(r"(?:^| )\|\|\|(?: |$)")
_MOST_TITLE_ROWS = 10
_SPREADSHEET_CELL = r'(?:"(?:[^"]|"")*+"|[^"\t]*+)'
_SPREADSHEET_ROW = re.compile(rf"{_SPREADSHEET_CELL}(?:\t{_SPREADSHEET_CELL})*")
_DOUBLED_QUOTE = re.compile(r'[^\t]""|""[^\t]')
_ESCAPED_CELL = r'"(?:[^"\\]|\\.)*+"'
_ESCAPED_ROW = re.compile(rf"{_ESCAPED_CELL}(?:\t{_ESCAPED_CELL})+")


def open_delimited(spec: Spec, format: str) -> Table:
    if format == "csv":
        format = _csv_dialect(spec)
    elif format == "tsv" and not spec.format:
        format = _tsv_dialect(spec)
    if not spec.columns:
        spec = spec._replace(columns=_unnamed_columns(spec, format))
    table, _ = _open(spec, format)
    if not spec.is_numbered and next(table.rows(), None) is None:
        raise UserError(f"{spec.name} holds a header and no text.")
    return table


def _rows(spec: Spec, format: str) -> Iterator[Row]:
    if format in DELIMITERS:
        return _quoted_rows(spec, DELIMITERS[format])
    if format == "pipes":
        return enumerate(map(PIPES.split, spec.lines()), 1)
    return enumerate((line.split("\t") for line in spec.lines()), 1)


def _quoted_rows(spec: Spec, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = (f"{line}\n" for line in spec.lines())
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if number > 1 or delimiter.join(cells) != f"sep={delimiter}":
                yield number, [one_line(cell) for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{spec.name}, line {number}: its quoting is broken ({error}). A cell that holds a "
            "line break or a quotation mark must be quoted, and the marks in it doubled."
        ) from error


def _filled_rows(spec: Spec, format: str) -> Iterator[Row]:
    return (row for row in _rows(spec, format) if _used_width(row[1]))


def _used_width(cells: Sequence[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _first_row(spec: Spec, format: str) -> Row:
    """Where columns have names, this is the header. A title above it has one cell."""
    if not spec.is_numbered:
        for number, cells in islice(_filled_rows(spec, format), _MOST_TITLE_ROWS):
            names = [cell.strip() for cell in cells if cell.strip()]
            if len(names) > 1 or matches(spec.columns[0], names):
                return number, cells
    for row in _filled_rows(spec, format):
        return row
    raise UserError(f"{spec.name} holds no text.")


def _open(spec: Spec, format: str) -> tuple[Table, int]:
    """Return the columns that `spec` gives, and the table's width."""
    first_line, first = _first_row(spec, format)
    advice = f" They are those of line {first_line}: if that is a title, delete it."
    places = spec.places([cell.strip() for cell in first], advice)
    start = 1 if spec.is_numbered else first_line + 1
    needed = max(_used_width(first), max(places) + 1)

    def rows() -> Iterator[list[str]]:
        for number, cells in _rows(spec, format):
            if number < start:
                continue
            if len(cells) != len(first):
                # Blank rows, and blank cells at the end of a row, do not count.
                used = _used_width(cells)
                if used and not used <= needed <= len(cells):
                    raise UserError(
                        f"{spec.name}, line {number}: it has {counted(len(cells), 'column')} where "
                        f"line {first_line} has {len(first)}. Mend a stray or missing separator or "
                        f"line break, or delete line {first_line} if it is a title."
                    )
                cells += [""] * needed
            yield [cells[place] for place in places]

    return Table([str(place + 1) for place in places], rows), len(first)


def _csv_dialect(spec: Spec) -> str:
    """Return the dialect in which the first row has the columns."""
    first = next(filter(str.strip, spec.lines()), "")
    asked = spec._replace(columns=spec.columns or ("1", "2"))
    fitting = []
    for dialect, delimiter in DELIMITERS.items():
        if first == f"sep={delimiter}":
            return dialect
        with suppress(UserError):
            _, width = _open(asked, dialect)
            if width > 1 or dialect == "quoted-lines":
                fitting.append(dialect)
    if len(fitting) > 1:
        names = " or ".join(spec.spelt(*spec.columns, format=dialect) for dialect in fitting)
        raise UserError(f"{spec.name} can be cut into columns in several ways. Name it {names}.")
    # If none fits, any will refuse the file, and that of its commonest delimiter most truly.
    return max(fitting or DELIMITERS, key=lambda dialect: first.count(DELIMITERS[dialect]))


def _tsv_dialect(spec: Spec) -> str:
    """A spreadsheet leaves no quotation mark bare, and nothing but a spreadsheet doubles them."""
    first_quoted, doubled, in_cell = 0, False, False
    for number, line in enumerate(spec.lines(), 1):
        if '"' not in line:
            continue
        # A cell that goes on over several lines is closed at the end of each, and opened again.
        row = f'"{line}' if in_cell else line
        in_cell = row.count('"') % 2 == 1
        row = f'{row}"' if in_cell else row
        if not _SPREADSHEET_ROW.fullmatch(row):
            if (first_quoted or number) == 1 and _ESCAPED_ROW.fullmatch(line):
                raise UserError(
                    f"{spec.name}, line {number}: its cells are quoted, with backslashes before "
                    'the quotation marks inside. Write it unquoted or, in R, with qmethod="double".'
                )
            return "tsv"
        first_quoted = first_quoted or number
        doubled = doubled or bool(_DOUBLED_QUOTE.search(row))
    if in_cell or not first_quoted:
        return "tsv"
    if doubled:
        return "quoted-tsv"
    raise UserError(
        f"{spec.name}, line {first_quoted}: the quotation marks may be a spreadsheet's or a part "
        f"of the text. Name the file {spec.spelt(*spec.columns, format='quoted-tsv')} to drop "
        f"them, or {spec.spelt(*spec.columns, format='tsv')} to keep them."
    )


def _unnamed_columns(spec: Spec, format: str) -> tuple[str, ...]:
    """Return the numbers of a table's one or two columns, unless anything about it is in doubt."""
    # A row that does not fit is a truer cause than the odd columns that it would make.
    first_column, _ = _open(spec._replace(columns=("1",)), format)
    list(islice(first_column.rows(), HEAD))
    head = list(islice(_filled_rows(spec, format), HEAD))
    if format != "pipes":
        past_title = list(dropwhile(lambda row: sum(map(bool, row[1])) < 2, head)) or head
        doubts.refuse_header(spec, _by_column(past_title), past_title[0][0])
    columns = _by_column(head)
    if len(columns) > 2:
        raise doubts.which_columns(spec, columns)
    doubts.refuse_labels(spec, columns)
    return tuple(columns)


def _by_column(rows: list[Row]) -> doubts.Columns:
    """Blank columns after the second do not count."""
    width = max(2, *(_used_width(cells) for _, cells in rows))
    transposed = zip_longest(*(cells[:width] for _, cells in rows), fillvalue="")
    return {str(number): cells for number, cells in enumerate(transposed, 1)}

"""TSV, CSV and `source ||| target`. The first row sets the width, and the others must fit it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, islice, zip_longest
from math import inf

from eal_nmt.data.formats import columns
from eal_nmt.data.formats.columns import LANGUAGE_CODE, Table, is_numbered, one_line, phrase_length
from eal_nmt.data.formats.lines import MAX_LINE_BYTES
from eal_nmt.data.formats.spec import DELIMITERS, HEAD, PIPES, Spec
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, excerpt

Row = tuple[int, list[str]]  # the number of its first line, and its cells

_MOST_TITLE_ROWS = 10
_SPREADSHEET_CELL = r'(?:"(?:[^"]|"")*+"|[^"\t]*+)'
_SPREADSHEET_ROW = re.compile(rf"{_SPREADSHEET_CELL}(?:\t{_SPREADSHEET_CELL})*")
_DOUBLED_QUOTE = re.compile(r'[^\t]""|""[^\t]')
_ESCAPED_CELL = r'"(?:[^"\\]|\\.)*+"'
_ESCAPED_ROW = re.compile(rf"{_ESCAPED_CELL}(?:\t{_ESCAPED_CELL})+")
_HEADER_CODES = re.compile(rf"0\t1|#?{LANGUAGE_CODE}\t{LANGUAGE_CODE}")
_HEADER_WORD = re.compile(
    r"(\b|_)(source|src|target|tgt|trg|term|translation|text|sentence)s?(\b|[_\d])", re.I
)


def open_delimited(spec: Spec, format: str, is_glossary: bool) -> Table:
    if format == "csv":
        format = _csv_dialect(spec)
    elif format == "tsv" and not spec.format:
        format = _tsv_dialect(spec)
    if not spec.columns:
        spec = spec._replace(columns=_text_columns(spec, format, is_glossary))
    table, _ = _open(spec, format)
    if not is_numbered(spec.columns) and next(table.rows(), None) is None:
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
    if not is_numbered(spec.columns):
        for number, cells in islice(_filled_rows(spec, format), _MOST_TITLE_ROWS):
            names = [cell.strip() for cell in cells if cell.strip()]
            if len(names) > 1 or columns.matches(spec.columns[0], names):
                return number, cells
    for row in _filled_rows(spec, format):
        return row
    raise UserError(f"{spec.name} holds no text.")


def _open(spec: Spec, format: str) -> tuple[Table, int]:
    """Return the columns that `spec` gives, and the table's width."""
    first_line, first = _first_row(spec, format)
    advice = f" They are those of line {first_line}: if that is a title, delete it."
    places = columns.find_columns(spec, [cell.strip() for cell in first], advice)
    start = 1 if is_numbered(spec.columns) else first_line + 1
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
    """Return the dialect in which the first row has the columns, and the next rows fit it."""
    first = next(filter(str.strip, spec.lines()), "")
    asked = spec._replace(columns=spec.columns or ("1", "2"))
    fitting: dict[str, float] = {}  # how many rows fit each
    for dialect, delimiter in DELIMITERS.items():
        if first == f"sep={delimiter}":
            return dialect
        with suppress(UserError):
            table, width = _open(asked, dialect)
            if width > 1 or dialect == "quoted-lines":
                fitting[dialect] = 0
                for _ in islice(table.rows(), HEAD):
                    fitting[dialect] += 1
                fitting[dialect] = inf
    if not fitting:  # any dialect will refuse it, and this one with the truest message
        return max(DELIMITERS, key=lambda dialect: first.count(DELIMITERS[dialect]))
    best = max(fitting, key=fitting.__getitem__)
    # Any file fits as one column, so that is no evidence against a delimiter.
    dialects = [d for d, rows in fitting.items() if rows == fitting[best] or best == "quoted-lines"]
    if len(dialects) > 1:
        names = " or ".join(spec.spelt(*spec.columns, format=dialect) for dialect in dialects)
        raise UserError(f"{spec.name} can be cut into columns in several ways. Name it {names}.")
    return best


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


def _text_columns(spec: Spec, format: str, is_glossary: bool) -> tuple[str, ...]:
    """Return the numbers of the columns that hold text, in a table that has no header."""
    # A row that does not fit is a truer cause than the odd columns that it would make.
    first_column, _ = _open(spec._replace(columns=("1",)), format)
    list(islice(first_column.rows(), HEAD))
    head = list(islice(_filled_rows(spec, format), HEAD))
    if format != "pipes":
        _refuse_header(spec, head, is_glossary)
    by_number = _by_column(head)
    filled = [number for number, cells in by_number.items() if _used_width(cells)]
    text = {n: cells for n, cells in by_number.items() if columns.holds_text(cells, is_glossary)}
    # Of two columns, only one of ids beside one of text is left out.
    if int(filled[-1]) <= 2 and (len(filled) == 1 or not text or is_glossary):
        return tuple(by_number)[:2]
    columns.require_sentences(spec, text, is_glossary)
    return tuple(text)


def _by_column(rows: list[Row]) -> dict[str, Sequence[str]]:
    transposed = zip_longest(*(cells for _, cells in rows), fillvalue="")
    return {str(number): cells for number, cells in enumerate(transposed, 1)}


def _refuse_header(spec: Spec, head: list[Row], is_glossary: bool) -> None:
    """Ask about a first row that may be a header. Its looks never decide how a file is read."""
    rows = list(dropwhile(lambda row: sum(map(bool, row[1])) < 2, head)) or head  # past any title
    every = _by_column(rows)
    text = {n: cells for n, cells in every.items() if columns.holds_text(cells[1:], is_glossary)}
    names, *below = zip(*(text or every).values(), strict=True)
    names = tuple(map(str.strip, names))
    # Nothing at all tells a header from a pair in a CSV file, and most have one.
    is_tsv = spec.named_format() in (None, "tsv", "quoted-tsv")
    if not is_tsv or _looks_like_header(names, below, is_glossary):
        raise UserError(
            f"{spec.name}, line {rows[0][0]}: {' and '.join(map(excerpt, names[:8]))} may be a "
            f"header or text. Name the columns, as in {spec.spelt(*(n[:40] for n in names[:2]))}, "
            f"or number them if there is no header: {spec.spelt(*list(text or every)[:2])}."
        )


def _looks_like_header(
    names: Sequence[str], below: Sequence[Sequence[str]], is_glossary: bool
) -> bool:
    length = max(map(phrase_length, names))
    longer_rows = sum(max(map(phrase_length, cells)) > length for cells in below)
    if not is_glossary and length <= 3 and 2 * longer_rows > len(below):
        return True
    if length > 5 or len(set(names)) < len(names):
        return False
    if _HEADER_CODES.fullmatch("\t".join(names)):
        return True
    if not is_glossary:
        return any(map(_HEADER_WORD.search, names))
    # Terms are as short as their header, so only its capitals give `German` away.
    capitalised = all(name[0].isupper() and name.replace(" ", "").isalpha() for name in names)
    return capitalised or all(map(_HEADER_WORD.search, names))

"""Which columns of a table hold the sentences. Where that is in doubt, the user must say."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from eal_nmt.data.formats.rows import HEAD, KEYED, Spec, read_rows
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, excerpt

_ONE_WORD = re.compile(r"(\w++([.-]\w++)*+)?")

Cells = dict[str, str]


@dataclass(frozen=True)
class Columns:
    """Calling it reads the chosen cells of each row."""

    form: str
    path: Path
    name: str
    keys: list[str]
    start: int = 1  # the first line after any header
    width: int | None = None  # a row with more cells has a separator inside its text

    def __call__(self) -> Iterator[list[str]]:
        for number, cells in read_rows(self.form, self.path, self.name):
            if number < self.start:
                continue
            missing = self.form != "tmx" and any(key not in cells for key in self.keys)
            extra = self.width and "".join(list(cells.values())[self.width :]).strip()
            if extra or (missing and _is_filled(cells)):
                raise UserError(f"{self.name}, line {number}: {self._fault(cells)}")
            yield [cells.get(key, "") for key in self.keys]

    def _fault(self, cells: Cells) -> str:
        if self.width is None:
            return f"it has no text under {' or '.join(k for k in self.keys if k not in cells)}."
        return (
            f"it has {counted(len(cells), 'column')} where {self.width} are expected. A separator "
            "may be missing, or a sentence may hold one or a line break."
        )


def choose_columns(spec: Spec, form: str, path: Path) -> Columns:
    rows = (row for row in read_rows(form, path, spec.name) if _is_filled(row[1]))
    numbered = list(islice(rows, HEAD))
    if not numbered:
        raise UserError(f"{spec.name} holds no text.")
    head = [cells for _, cells in numbered]
    first_line, first = numbered[0]
    if form in KEYED:
        keys = list(dict.fromkeys(key for cells in head for key in cells))
        chosen = [_find(spec, name, dict(zip(keys, keys, strict=True))) for name in spec.columns]
        chosen = chosen or _with_text(spec, keys, head)
        if not spec.columns and any(
            [k for k in c if k in chosen] == chosen[::-1] != chosen for c in head
        ):
            raise UserError(
                f"{spec.name} has {' and '.join(chosen)} in either order. Name the source and then "
                f"the target, as in {spec.spelt(','.join(chosen))}."
            )
        return Columns(form, path, spec.name, chosen)
    if spec.columns:
        header = {key: cell.strip() for key, cell in first.items()}
        chosen = [_find(spec, name, header) for name in spec.columns]
        has_header = not all(map(str.isdecimal, spec.columns))
        if has_header and len(head) == 1:
            raise UserError(f"{spec.name} holds a header and no text.")
        # One row alone with more cells is likelier to hold a separator than a further column.
        width = max([len(first), *sorted(map(len, head))[-2:-1]])
        return Columns(form, path, spec.name, chosen, first_line + 1 if has_header else 1, width)

    filled = [
        key for key in first if 2 * sum(bool(c.get(key, "").strip()) for c in head) > len(head)
    ]
    width = max([2, *map(int, filled)])
    # Of two columns, only one of ids is left out.
    pair = width == 2 and (len(filled) < 2 or len(_worded(filled, head)) != 1)
    chosen = ["1", "2"] if pair else _with_text(spec, filled, head)
    # Nothing but its shape tells a header from a pair of single words.
    single = [
        all(_ONE_WORD.fullmatch(cells.get(key, "").strip()) for key in chosen) for cells in head
    ]
    names = [first.get(key, "").strip() for key in chosen]
    if form == "csv" or (
        form != "pipes" and all(names) and single[0] and 2 * sum(single[1:]) < len(head) - 1
    ):
        raise UserError(
            f"{spec.name}, line {first_line}: {' and '.join(map(excerpt, names))} may be a header "
            f"or a pair. Name the columns, as in {spec.spelt(','.join(names)[:60])}, or number "
            f"them if there is no header: {spec.spelt(','.join(chosen))}."
        )
    return Columns(form, path, spec.name, chosen, 1, width)


def _is_filled(cells: Cells) -> bool:
    return any(map(str.strip, cells.values()))


def _worded(keys: list[str], head: list[Cells]) -> list[str]:
    """Leave out the columns of ids, scores and links, in which each word has a digit."""

    def has_words(cell: str) -> bool:
        unspaced = not cell.isascii()
        words = (word for word in cell.split() if unspaced or not any(map(str.isdigit, word)))
        return any(character.isalpha() for word in words for character in word)

    return [key for key in keys if 2 * sum(has_words(c.get(key, "")) for c in head) > len(head)]


def _with_text(spec: Spec, keys: list[str], head: list[Cells]) -> list[str]:
    worded = _worded(keys, head)
    if len(worded) not in (1, 2):
        shown = ", ".join(f"{key}: {excerpt(head[0].get(key, ''), 30)}" for key in keys[:8])
        raise UserError(
            f"{spec.name} has {len(worded)} columns of text ({shown}). Name or number those of the "
            f"source and the target, as in {spec.spelt(','.join((worded or keys)[:2]))}."
        )
    return worded


def _find(spec: Spec, wanted: str, names: dict[str, str]) -> str:
    """Return the key of a column that is given by its number from 1, or by its name."""
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return list(names)[int(wanted) - 1]
    exact = [key for key, name in names.items() if name == wanted]
    # A language is found whatever its case and its region.
    loose = [k for k, name in names.items() if f"{name}-".lower().startswith(f"{wanted}-".lower())]
    found = exact or loose
    if len(found) != 1:
        listed = ", ".join(excerpt(name, 30) for name in islice(names.values(), 8))
        raise UserError(
            f"{spec.name} has {'several columns' if found else 'no column'} {wanted!r}. "
            f"Its {counted(len(names), 'column')}, from 1: {listed}."
        )
    return found[0]

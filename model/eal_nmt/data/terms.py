"""The terms of a glossary, from a file or a mapping."""

import re
from collections.abc import Mapping
from pathlib import Path
from unicodedata import normalize

from eal_nmt.data.formats.corpus import AnyPath, Files, reading
from eal_nmt.data.formats.rows import KEYED, Spec
from eal_nmt.data.subwords import UNSAFE
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import excerpt

# A header has the shape of a pair of terms, and as one would turn each Spanish `es` into `en`.
_HEADER = re.compile(
    r"(?i:[a-z]{2}([-_][a-z]+)?\t[a-z]{2}([-_][a-z]+)?|(source|src).*\t(target|tgt|trg).*)"
    r"|[A-Z]\w+\t[A-Z]\w+"
)


def read_terms(given: AnyPath | Mapping[str, str]) -> dict[str, str]:
    """Return the target term of each source term, which is in lower case."""
    name, rows = ("the glossary", [*given.items()]) if isinstance(given, Mapping) else _rows(given)
    terms: dict[str, str] = {}
    for row in rows:
        source, target = (" ".join(normalize("NFC", cell).split()) for cell in row)
        if bool(source) != bool(target) or UNSAFE.search(target):
            raise UserError(f"{name}: {excerpt(source or target)} needs a term on both sides.")
        if source and terms.setdefault(source.lower(), target) != target:
            raise UserError(f"{name} has two translations of {excerpt(source)}. Keep one.")
    return terms


def _rows(file: AnyPath) -> tuple[str, list[tuple[str, str]]]:
    with reading() as reader:
        rows = list(reader.corpus(Files(file)).pairs())
    spec = Spec.parse(Path(file))
    if not spec.columns and spec.named_form() not in KEYED:
        first = [cell.strip() for cell in next(filter(any, rows), ())]
        if len({*first}) == 2 and _HEADER.fullmatch("\t".join(first)):
            raise UserError(
                f"{spec.name}: {' and '.join(map(excerpt, first))} may be a header or a term. "
                f"Name the columns, as in {spec.spelt(','.join(first))}, or number them if there "
                f"is no header: {spec.spelt('1,2')}."
            )
    return spec.name, rows

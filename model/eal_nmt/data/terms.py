"""The terms of a glossary, from a file or a mapping."""

from collections.abc import Mapping
from unicodedata import normalize

from eal_nmt.data.formats.corpus import Files, reading
from eal_nmt.data.subwords import UNSAFE
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath
from eal_nmt.system.progress import excerpt


def read_terms(given: AnyPath | Mapping[str, str]) -> dict[str, str]:
    """Return the target term of each source term. Both keep their case."""
    if isinstance(given, Mapping):
        name, rows = "the glossary", list(given.items())
    else:
        with reading() as reader:
            glossary = reader.corpus(Files(given), is_glossary=True)
            name, rows = glossary.name, list(glossary.pairs())
    terms: dict[str, str] = {}
    for row in rows:
        if not all(isinstance(cell, str) for cell in row):
            raise UserError(f"{name}: a term and its translation are strings, not {row!r}.")
        source, target = (" ".join(normalize("NFC", cell).split()) for cell in row)
        if bool(source) != bool(target) or UNSAFE.search(target):
            raise UserError(f"{name}: {excerpt(source or target)} needs a term on both sides.")
        if source and terms.setdefault(source, target) != target:
            raise UserError(f"{name} has two translations of {excerpt(source)}. Keep one.")
    return terms

"""Rows of TSV that `csv` reads back, and in which a spreadsheet finds no formula."""

import re

from eal_nmt.system.progress import printable

_FORMULA = re.compile(r"'*[=+\-@].")


def tsv_row(*cells: object) -> str:
    return "\t".join(_as_cell(cell) if isinstance(cell, str) else str(cell) for cell in cells)


def _as_cell(text: str) -> str:
    text = printable(f"'{text}" if _FORMULA.match(text) else text)
    return '"' + text.replace('"', '""') + '"' if '"' in text else text

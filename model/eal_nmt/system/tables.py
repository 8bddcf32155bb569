"""Rows of TSV and JSONL in which text stays text: no formula, and no broken line."""

import json
import re

from eal_nmt.system.progress import printable

_FORMULA = re.compile(r"'*[=+\-@].")


def tsv_row(*cells: object) -> str:
    return "\t".join(_as_cell(cell) if isinstance(cell, str) else str(cell) for cell in cells)


def _as_cell(text: str) -> str:
    text = printable(f"'{text}" if _FORMULA.match(text) else text)
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def json_line(record: object) -> str:
    """Text stays readable, but for what would steer a terminal or break the line."""
    text = json.dumps(record, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)

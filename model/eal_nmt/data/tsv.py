"""A corpus in one file: on each line a source, a tab and its target."""

import hashlib
import re
from dataclasses import replace

from eal_nmt.data.text import Text, as_bytes
from eal_nmt.system.errors import UserError

_QUOTED = re.compile(r'"([^"]|"")*"')
# What pandas, Hugging Face datasets and people call the two columns.
_COLUMN_WORDS = (
    "source|src|target|tgt|trg|original|translation|reference|ref|input|output|text|sentence|lang|"
    "[012]|ar|cs|de|en|es|fi|fr|hi|it|ja|ko|nl|pl|pt|ro|ru|tr|uk|vi|zh|deu|eng|fra|spa|zho|"
    "arabic|chinese|czech|dutch|english|french|german|hindi|italian|japanese|korean|portuguese|"
    "romanian|russian|spanish"
)
_COLUMN = re.compile(
    rf"(?:{_COLUMN_WORDS})(?:[ ._-](?:{_COLUMN_WORDS})|[_-][a-z]{{2}}){{0,2}}[12]?"
)


def columns(text: Text) -> tuple[Text, Text]:
    """Check every line, and return the two sides as if each were a file."""
    digests, sizes = [hashlib.sha256(), hashlib.sha256()], [0, 0]
    first_quoted, quoted, doubled, bare, filled = 0, 0, False, False, 0
    for number, line in enumerate(text, 1):
        if (tabs := line.count("\t")) != 1 and line.strip():
            raise UserError(
                f"{text.name}, line {number}: it has {tabs} tabs. A corpus in one file needs a "
                "source, one tab and a target on each line. Otherwise give two files, SRC TGT."
            )
        if not filled and _is_header(line):
            raise UserError(
                f"{text.name}, line {number}: {line!r} looks like a header. Delete that line or, "
                "if it is a real pair, give two files, SRC TGT."
            )
        for side, field in enumerate(line.partition("\t")[::2]):
            clean = as_bytes([field])
            digests[side].update(clean)
            sizes[side] += len(clean)
            filled += bool(field.strip())
            if '"' in field and not bare:
                bare = _QUOTED.fullmatch(field) is None
                first_quoted, quoted = first_quoted or number, quoted + 1
                doubled |= '""' in field[1:-1]
    # Real text has quotation marks inside sentences too, and never doubles them.
    if not bare and (doubled or quoted >= 20 or 0 < quoted == filled):
        raise UserError(
            f"{text.name}, line {first_quoted}: fields are in quotation marks, as a spreadsheet "
            "writes them. Save the file with no quoting, or give two files, SRC TGT."
        )
    source, target = (
        replace(text, size=sizes[side], digest=digests[side].hexdigest(), column=side)
        for side in (0, 1)
    )
    return source, target


def _is_header(line: str) -> bool:
    names = {field.strip().lower() for field in line.split("\t")}
    return len(names) == 2 and all(map(_COLUMN.fullmatch, names))

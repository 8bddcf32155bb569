"""Tables whose columns must be named. What cells look like can refuse a file, but picks nothing."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice, permutations
from math import inf
from statistics import median_high

import regex

from eal_nmt.data.formats.spec import Spec
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import excerpt

Columns = Mapping[str, Sequence[str]]  # the first cells of each, by its number or name

_LANGUAGE_CODE = r"(?:(?:[a-z]{2}|[A-Z]{2})(?:[-_]\w+)?|[a-z]{3}_[A-Z][a-z]{3})"
_HEADER_CODES = re.compile(rf"0\t1|#?{_LANGUAGE_CODE}\t{_LANGUAGE_CODE}")
_HEADER_WORD = re.compile(
    r"(\b|_)(source|src|target|tgt|trg|term|translation|text|sentence)s?(\b|[_\d])", re.I
)
_LABEL = re.compile(r"[!-~]+\w/?", re.ASCII)
_KEY = re.compile(r"[a-z]\w*[._]\w[\w.]*(?<!\.)", re.ASCII)  # as in `menu.open`
# `regex`, because the `\w` of `re` lacks the vowel signs of Indic scripts and Thai.
_PHRASE = regex.compile(r"#?[\w(\[]++([ .:/-]++[\w(\[]++|[)\]])*+:?")


def refuse_header(spec: Spec, columns: Columns, line: int) -> None:
    """Ask about a first row that may be a header."""
    numbers = _text_keys(spec, {number: cells[1:] for number, cells in columns.items()})
    names = [columns[number][0].strip() for number in numbers]
    # Nothing at all tells a header from a pair in a CSV file, and most have one.
    is_tsv = spec.named_format() in (None, "tsv", "quoted-tsv")
    if not is_tsv or _looks_like_header(names, spec.is_glossary):
        raise UserError(
            f"{spec.name}, line {line}: {' and '.join(map(excerpt, names[:8]))} may be a header or "
            f"text. Name the columns, as in {spec.spelt(*(name[:40] for name in names[:2]))}, or "
            f"number them if there is no header: {spec.spelt(*numbers[:2])}."
        )


def refuse_labels(spec: Spec, columns: Columns) -> None:
    """Ask about two columns of which one may not be sentences."""
    if len(columns) != 2 or spec.is_glossary:
        return
    for (key, cells), (other_key, others) in permutations(columns.items()):
        if _may_be_labels(cells, others):
            raise UserError(
                f"{spec.name}: column {key} may hold labels and not sentences ({_shown(columns)}). "
                f"Name the text alone, as in {spec.spelt(other_key)}, or both: "
                f"{spec.spelt(*columns)}."
            )


def which_columns(spec: Spec, columns: Columns) -> UserError:
    return UserError(
        f"{spec.name} has {len(columns)} columns ({_shown(columns)}). Give the source's and then "
        f"the target's, or only one, as in {spec.spelt(*_text_keys(spec, columns)[:2])}."
    )


def _shown(columns: Columns) -> str:
    return ", ".join(f"{key}: {excerpt(columns[key][0], 30)}" for key in islice(columns, 8))


def _text_keys(spec: Spec, columns: Columns) -> list[str]:
    """Return the columns that a message gives as its example."""
    keys = [key for key, cells in columns.items() if _holds_text(cells, spec.is_glossary)]
    return keys or list(columns)


def _holds_text(cells: Sequence[str], is_glossary: bool = False) -> bool:
    """Ids, scores and links have a digit in each word. So has many a term, such as H2O."""
    for cell in cells:
        digits_allowed = is_glossary or not cell.isascii()
        words = (w for w in cell.split() if digits_allowed or not any(map(str.isdigit, w)))
        if any(character.isalpha() for word in words for character in word):
            return True
    return False


def _phrase_length(cell: str) -> float:
    """Return the words of a bare phrase, such as a column's name. A sentence counts as endless."""
    return len(cell.split()) if _PHRASE.fullmatch(cell.strip()) else inf


def _looks_like_header(names: Sequence[str], is_glossary: bool) -> bool:
    length = max(map(_phrase_length, names))
    if not is_glossary:
        return length <= 3 or (length <= 5 and any(map(_HEADER_WORD.search, names)))
    if length > 5 or len(set(names)) < len(names):
        return False
    # Terms are as short as their header, so only its capitals give `German` away.
    capitalised = all(name[0].isupper() and name.replace(" ", "").isalpha() for name in names)
    has_codes = _HEADER_CODES.fullmatch("\t".join(names)) is not None
    return capitalised or has_codes or all(map(_HEADER_WORD.search, names))


def _may_be_labels(cells: Sequence[str], beside: Sequence[str]) -> bool:
    """Whether a column looks like ids, language codes, keys, classes, or names beside sentences."""
    if not _holds_text(cells):
        return any(map(str.strip, cells)) and _holds_text(beside)
    if all(re.fullmatch(_LANGUAGE_CODE, cell) for cell in cells) or all(map(_KEY.fullmatch, cells)):
        return True
    if max(map(_phrase_length, cells)) <= 3 and 2 * len(set(cells)) <= len(set(beside) - {""}):
        return True
    return median_high(map(_phrase_length, beside)) > 3 and all(map(_LABEL.fullmatch, cells))

"""Which columns hold the sentences. Where that is in doubt, the user must say."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from math import inf
from statistics import median_high
from typing import NamedTuple

import regex

from eal_nmt.data.formats.spec import Spec
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, excerpt

LANGUAGE_CODE = r"(?:(?:[a-z]{2}|[A-Z]{2})(?:[-_]\w+)?|[a-z]{3}_[A-Z][a-z]{3})"
_LABEL = re.compile(r"[!-~]+\w/?", re.ASCII)
_LINE_BREAKS = re.compile(r"[\r\n]+")
_KEY = re.compile(r"[a-z]\w*[._]\w[\w.]*(?<!\.)", re.ASCII)  # as in `menu.open`
# `regex`, because the `\w` of `re` lacks the vowel signs of Indic scripts and Thai.
_PHRASE = regex.compile(r"#?[\w(\[]++([ .:/-]++[\w(\[]++|[)\]])*+:?")


class Table(NamedTuple):
    """The chosen columns of a file."""

    keys: list[str]  # their numbers or names
    rows: Callable[[], Iterator[list[str]]]  # reads their cells anew at each call


def one_line(cell: str) -> str:
    if "\n" not in cell and "\r" not in cell:
        return cell
    return " ".join(filter(None, map(str.strip, _LINE_BREAKS.split(cell))))


def is_numbered(columns: Sequence[str]) -> bool:
    """Numbers count from 1, so `0,1` are names, as pandas gives them."""
    return all(column.isdecimal() and int(column) > 0 for column in columns)


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """Return the places of a name or, failing that, of it in another case or with a region."""
    if wanted in names:
        return [place for place, name in enumerate(names) if name == wanted]
    loose = re.compile(rf"(?i:{re.escape(wanted)})(-[\w-]+|_[A-Z]\w+)?")
    return [place for place, name in enumerate(names) if loose.fullmatch(name)]


def find_columns(spec: Spec, names: Sequence[str], advice: str = "") -> list[int]:
    """Return the places, from 0, of the columns that `spec` gives by number or by name."""
    places = []
    for wanted in spec.columns:
        is_number = is_numbered([wanted]) and int(wanted) <= len(names) and "0" not in spec.columns
        candidates = [int(wanted) - 1] if is_number else matches(wanted, names)
        if len(candidates) != 1:
            listed = ", ".join(excerpt(name, 30) for name in names[:8])
            raise UserError(
                f"{spec.name} has {'several columns' if candidates else 'no column'} {wanted!r}. "
                f"Its {counted(len(names), 'column')}, from 1: {listed}.{advice}"
            )
        places += candidates
    if len(set(places)) < len(set(spec.columns)):
        raise UserError(f"{spec.name}: {' and '.join(spec.columns)} are the same column.")
    return places


def holds_text(cells: Sequence[str], is_glossary: bool) -> bool:
    """Ids, scores and links have a digit in each word. So has many a term, such as H2O."""
    for cell in cells:
        digits_allowed = is_glossary or not cell.isascii()
        words = (w for w in cell.split() if digits_allowed or not any(map(str.isdigit, w)))
        if any(character.isalpha() for word in words for character in word):
            return True
    return False


def phrase_length(cell: str) -> float:
    """Return the words of a bare phrase, such as a column's name. A sentence counts as endless."""
    return len(cell.split()) if _PHRASE.fullmatch(cell.strip()) else inf


def require_sentences(spec: Spec, columns: Mapping[str, Sequence[str]], is_glossary: bool) -> None:
    """Refuse to take these columns unasked, unless they are one side or both."""
    shown = ", ".join(f"{key}: {excerpt(cells[0], 30)}" for key, cells in list(columns.items())[:8])
    if len(columns) not in (1, 2):
        raise UserError(
            f"{spec.name} has {len(columns)} columns of text ({shown}). Name or number those of "
            f"the source and the target, as in {spec.spelt(*list(columns or '12')[:2])}."
        )
    if is_glossary:
        return
    for (key, cells), (other_key, others) in permutations(columns.items(), 2):
        if _may_be_labels(cells, others):
            raise UserError(
                f"{spec.name}: column {key} may hold labels and not sentences ({shown}). Name the "
                f"text alone, as in {spec.spelt(other_key)}, or both: {spec.spelt(*columns)}."
            )


def _may_be_labels(cells: Sequence[str], beside: Sequence[str]) -> bool:
    """Whether a column looks like language codes, keys, classes, or names beside sentences."""
    if all(re.fullmatch(LANGUAGE_CODE, cell) for cell in cells) or all(map(_KEY.fullmatch, cells)):
        return True
    if max(map(phrase_length, cells)) <= 3 and 2 * len(set(cells)) <= len(set(beside) - {""}):
        return True
    return median_high(map(phrase_length, beside)) > 3 and all(map(_LABEL.fullmatch, cells))


def unknown_direction(spec: Spec, keys: Sequence[str], other: Spec | None = None) -> UserError:
    files = f"{spec.name} and {other.name} have" if other else f"{spec.name} has"
    return UserError(
        f"{files} {' and '.join(keys)} in either order. Name the source and then the target, as in "
        f"{spec.spelt(*keys)}."
    )

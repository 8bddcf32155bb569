"""The last check of a translation, and the separators of its numbers."""

import re
from collections import Counter

from eal_nmt.data.markup import Markup, parse
from eal_nmt.data.patterns import ENTITY
from eal_nmt.translation.items import (
    EMPTY_TAG_ENDS,
    MYRIAD,
    Annotated,
    Slot,
    find_copies,
    masked,
    without_tags,
)

_MAX_SLOTS = 500  # in a sentence that is checked, since each one is a search
_SWAP = str.maketrans(".,", ",.")
_AMBIGUOUS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![.,]?\d)")
_ENGLISH_QUANTITY = re.compile(r"[^\d.,]*(?:\d{1,3}(?:,\d{3})+|[\d\s]+)(?:\.\d+)?[^\d.,]*")


def localized(slot: Slot, decimal_marks: str | None) -> Slot:
    """Give a quantity the target's separators. A date or a version is none."""
    if slot.kind != "number" or decimal_marks not in (".,", ",."):
        return slot
    swapped = slot.text.translate(_SWAP)
    is_quantity = _ENGLISH_QUANTITY.fullmatch(slot.text if decimal_marks == ".," else swapped)
    return slot._replace(text=swapped) if is_quantity else slot


def check_items(source: Annotated, translation: str, decimal_marks: str | None) -> set[str]:
    """Return the warnings on a sentence's translation."""
    if len(source.slots) > _MAX_SLOTS:
        return set() if translation == source.with_tags() else {"lost"}
    text, items = without_tags(translation)
    slots = [slot for slot in source.slots if not slot.text.endswith(EMPTY_TAG_ENDS)]
    copies = find_copies({slot: slot.text for slot in slots}, text)
    warnings = {"term" if slot.kind == "term" else "lost" for slot in slots if slot not in copies}
    if any(amount not in text for amount in MYRIAD.findall(source.text)):
        warnings.add("lost")
    others = (item.text for item in items if item.kind in ("address", "placeholder"))
    rest = re.sub(ENTITY, "", masked(text, copies.values()))
    numbers = set(re.findall(r"\d+", rest)) - source.free_numbers()
    if numbers or any(all(other not in slot.text for slot in slots) for other in others):
        warnings.add("added")
    unnumbered = [copies[slot] for slot in slots if slot in copies and slot.is_unnumbered]
    if unnumbered != sorted(unnumbered):
        warnings.add("order")
    for slot in slots if decimal_marks is None else ():
        ambiguous = _AMBIGUOUS.findall(slot.text) if slot.kind == "number" else ()
        if any(number.translate(_SWAP) not in text for number in ambiguous):
            warnings.add("separator")
    return warnings


def check_tags(source: Markup, translation: str) -> set[str]:
    """Return the warnings on a line's translation, whose tags must pair as the source's do."""
    if source.fault:
        return {"broken"}
    sides = source.tags, parse(translation).tags if source.tags else []
    wanted, written = (Counter((tag.text, tag.role) for tag in tags) for tags in sides)
    return set() if wanted <= written else {"tags"}

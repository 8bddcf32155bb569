"""JSON Lines: an object on each line, whose keys are the columns."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from eal_nmt.data.formats import doubts
from eal_nmt.data.formats.spec import HEAD, Spec, Table, one_line
from eal_nmt.system.errors import UserError

# Numbers stay as they are written. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
# The order of keys is an accident of the program that wrote them, so only these give a direction.
_SIDES = ["source", "target"], ["src", "tgt"]


def open_jsonl(spec: Spec) -> Table:
    head = list(islice(filter(_is_filled, _records(spec)), HEAD))
    if not head:
        raise UserError(f"{spec.name} holds no text.")
    names = list(dict.fromkeys(key for record in head for key in record))
    if spec.columns:
        keys = [names[place] for place in spec.places(names)]
    elif len(names) == 1 or sorted(names) in _SIDES:
        keys = sorted(names)
    else:
        columns = {name: [record.get(name, "") for record in head] for name in names}
        doubts.refuse_labels(spec, columns)
        raise doubts.which_columns(spec, columns)

    def rows() -> Iterator[list[str]]:
        for number, record in enumerate(_records(spec), 1):
            missing = [key for key in keys if key not in record]
            if missing and _is_filled(record):
                raise UserError(f"{spec.name}, line {number}: it has no text under {missing[0]}.")
            yield [record.get(key, "") for key in keys]

    return Table(keys, rows)


def _is_filled(record: dict[str, str]) -> bool:
    return any(map(str.strip, record.values()))


def _records(spec: Spec) -> Iterator[dict[str, str]]:
    for number, line in enumerate(spec.lines(), 1):
        try:
            yield dict(_fields(_DECODER.decode(line))) if line.strip() else {}
        except (ValueError, AttributeError, RecursionError) as error:
            raise UserError(
                f"{spec.name}, line {number}: not a JSON object of sound text. JSONL has one a "
                f"line. For plain text, name the file {spec.spelt(format='lines')}."
            ) from error


def _fields(record: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, prefix if key == "translation" else f"{prefix}{key}.")
        elif isinstance(value, list):
            yield from _fields(dict(enumerate(value, 1)), f"{prefix}{key}.")
        else:
            text = "" if value is None else str(value)
            text.encode()  # raises for half of a surrogate pair, which JSON can spell
            yield f"{prefix}{key}", one_line(text)

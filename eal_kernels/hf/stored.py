"""The adapter's settings in a checkpoint, so that a resumed run goes on with the same method."""

import dataclasses
import json
from pathlib import Path
from typing import Literal, NamedTuple

from eal_kernels.hf.config import EalConfig

NAME, FORMAT = "eal.json", 1


class Stored(NamedTuple):
    eal: EalConfig | Literal[False]
    warmup: int


def write(folder: Path, stored: Stored) -> None:
    eal = dataclasses.asdict(stored.eal) if stored.eal else False
    record = {"format": FORMAT, "eal": eal, "eal_warmup": stored.warmup}
    (folder / NAME).write_text(json.dumps(record, indent=2, default=float) + "\n", encoding="utf-8")


def read(folder: Path) -> Stored | None:
    """Return None for a checkpoint that has no settings, such as the stock trainer's."""
    path = folder / NAME
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["format"] != FORMAT:
            raise ValueError(f"it has format {record['format']}, so upgrade eal-kernels")
        warmup = int(record["eal_warmup"])
        return Stored(EalConfig(**record["eal"]) if record["eal"] else False, warmup)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from error

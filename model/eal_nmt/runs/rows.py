"""The result of one arm on one seed, as a file that is all the table needs."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, write_whole
from eal_nmt.settings import Settings

FORMAT = 2


@dataclass(frozen=True)
class Row:
    settings: Settings
    data: str  # a hash of the text that it trained and validated on
    update: int  # of the best weights
    valid_loss: float | None  # of those
    seconds: float  # spent on updates
    weights: str  # the SHA-256 of model.safetensors
    curve: list[dict[str, Any]]  # some rows of metrics.jsonl
    translations: dict[str, list[str]]  # by a hash of the sources and the language
    precisions: list[str] = field(default_factory=list)  # that it trained in; format 1 has none

    def write(self, path: Path) -> None:
        content = {"format": FORMAT} | vars(self) | {"settings": self.settings.values()}
        with naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(content, ensure_ascii=False, indent=0).encode() + b"\n")


def read_row(path: Path) -> Row | None:
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        if (version := content.pop("format")) not in (1, FORMAT):
            raise UserError(f"{path} has format {version}. Upgrade eal-kernels.")
        return Row(**content | {"settings": Settings.from_stored(content["settings"], str(path))})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or not ours: {error!r}. Delete it.") from error

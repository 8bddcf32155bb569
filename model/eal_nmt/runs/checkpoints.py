"""Tensors with a JSON note, stored as safetensors so that loading runs no code."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from eal_nmt.runs import migrations
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, write_whole

NO_TENSORS = "?"  # a prefix that no name has


@dataclass
class State:
    """What a checkpoint holds besides tensors."""

    update: int = 0
    reported: int = 0  # the last update whose row and validation, if it has any, are done
    epoch: int = 0
    offset: int = 0
    best_update: int | None = None
    best_score: list[float] | None = None  # validation BLEU, then minus the loss for ties
    seconds: float = 0.0  # spent on updates, without validation and saving
    precisions: list[str] = field(default_factory=list)  # `auto` may differ at each resumption


def write_tensors(path: Path, tensors: dict[str, Tensor], note: dict[str, Any]) -> None:
    tensors = {name: tensors[name].cpu().contiguous() for name in sorted(tensors)}
    note = note | {"crc32": {name: _crc32(tensor) for name, tensor in tensors.items()}}
    write_whole(path, safetensors.torch.save(tensors, {"eal": json.dumps(note)}))


def read_tensors(path: Path, prefix: str = "") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors whose names start with `prefix`, named without it, and the note."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            tensors = {name: file.get_tensor(name) for name in names}
            note = json.loads((file.metadata() or {})["eal"])
        checksums = note.pop("crc32", None)
        for name, tensor in tensors.items():
            if checksums and checksums[name] != _crc32(tensor):
                raise ValueError(f"{name} fails its checksum")
    except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
        raise UserError(f"cannot read {path}, which is damaged or missing: {error}.") from error
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items()}, note


def read_note(path: Path) -> dict[str, Any]:
    return read_tensors(path, NO_TENSORS)[1]


def _crc32(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)


class Checkpoints:
    """The checkpoints of one run, each a single file named after its update."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, update: int) -> Path:
        return self.folder / f"update-{update:07d}.safetensors"

    def updates(self) -> list[int]:
        numbers = (path.stem.partition("-")[2] for path in self.folder.glob("update-*.safetensors"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def save(self, tensors: dict[str, Tensor], state: State) -> None:
        with naming_failures(self.folder):
            self.folder.mkdir(exist_ok=True)
        write_tensors(self.path(state.update), tensors, {"format": migrations.RUN} | asdict(state))

    def weights(self, update: int) -> dict[str, Tensor]:
        return read_tensors(self.path(update), "model.")[0]

    def prune(self, keep: int, best: int | None) -> None:
        for update in self.updates()[:-keep]:
            if update != best:
                self.path(update).unlink()

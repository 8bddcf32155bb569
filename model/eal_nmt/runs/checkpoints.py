"""Tensors with a JSON note, stored as safetensors so that loading runs no code."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, write_whole


def write_tensors(path: Path, tensors: dict[str, Tensor], note: dict[str, Any]) -> None:
    write_whole(path, safetensors.torch.save(tensors, {"eal": json.dumps(note)}))


def read_tensors(path: Path, prefix: str = "") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors whose names start with `prefix`, named without it, and the note."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            tensors = {name.removeprefix(prefix): file.get_tensor(name) for name in names}
            return tensors, json.loads((file.metadata() or {})["eal"])
    except (safetensors.SafetensorError, OSError, KeyError, ValueError) as error:
        raise UserError(f"cannot read {path}, which is damaged or missing: {error}.") from error


def read_note(path: Path) -> dict[str, Any]:
    return read_tensors(path, prefix="no tensor")[1]


class Checkpoints:
    """The checkpoints of one run, each a single file named after its update."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, update: int) -> Path:
        return self.folder / f"update-{update:07d}.safetensors"

    def updates(self) -> list[int]:
        numbers = (path.stem.partition("-")[2] for path in self.folder.glob("update-*.safetensors"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def save(self, update: int, tensors: dict[str, Tensor], note: dict[str, Any]) -> None:
        with naming_failures(self.folder):
            self.folder.mkdir(exist_ok=True)
        write_tensors(self.path(update), tensors, note)

    def weights(self, update: int) -> dict[str, Tensor]:
        return read_tensors(self.path(update), "model.")[0]

    def prune(self, keep: int, best: int | None) -> None:
        for update in self.updates()[:-keep]:
            if update != best:
                self.path(update).unlink()

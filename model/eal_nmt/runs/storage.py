"""JSON and tensors on the disk. Tensors are safetensors, so that loading runs no code."""

import hashlib
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor

from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, write_whole

T = TypeVar("T")

NO_TENSORS = "?"  # a prefix that no name has


def read_json(path: Path, build: Callable[[Any], T]) -> T:
    try:
        return build(json.loads(path.read_bytes()))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or not ours: {error!r}.") from error


def write_json(path: Path, content: object, **options: Any) -> None:
    text = json.dumps(content, **options).encode() + b"\n"
    if not path.is_file() or path.read_bytes() != text:
        _write(path, text)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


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


def write_tensors(path: Path, tensors: dict[str, Tensor], note: dict[str, Any]) -> None:
    tensors = {name: tensors[name].cpu().contiguous() for name in sorted(tensors)}
    note = note | {"crc32": {name: _crc32(tensor) for name, tensor in tensors.items()}}
    _write(path, safetensors.torch.save(tensors, {"eal": json.dumps(note)}))


def _crc32(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)


def _write(path: Path, content: bytes) -> None:
    with naming_failures(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)

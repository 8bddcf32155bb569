"""Reading, writing and hashing the JSON that runs and comparisons store."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole

T = TypeVar("T")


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
        write_whole(path, text)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

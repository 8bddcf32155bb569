"""A compact trainer for machine translation with Explicit Alignment Learning."""

import ast
import importlib
from pathlib import Path

# The public names are those that the stub imports. Each is loaded on demand, so that a call loads
# torch or numba only if it needs them.
_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
_IMPORTS = [line for line in _STUB.body if isinstance(line, ast.ImportFrom)]
_HOMES = {alias.name: str(line.module) for line in _IMPORTS for alias in line.names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

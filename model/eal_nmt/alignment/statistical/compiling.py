"""How this folder's loops are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:12]


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function that releases the GIL, and cache it where that is possible."""
    # numba notices a change only in the function's file, and not in the files of those that it
    # calls. It names its cache after the function, so the name stands for the whole folder.
    function.__qualname__ += f"_{_VERSION}"
    try:
        return njit(cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # no folder for the cache is writable
        return njit(nogil=True, error_model="numpy")(function)

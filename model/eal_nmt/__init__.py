"""A compact trainer for machine translation with Explicit Alignment Learning."""

from typing import TYPE_CHECKING, Any

from eal_nmt.system.errors import UserError

if TYPE_CHECKING:
    from eal_nmt.api import Files, Model, load, train

__all__ = ["Files", "Model", "UserError", "load", "train"]


def __getattr__(name: str) -> Any:
    # On demand, so that commands which need no torch do not wait for it.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from eal_nmt import api

    return getattr(api, name)

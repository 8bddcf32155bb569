"""A compact trainer for machine translation with Explicit Alignment Learning."""

import importlib
from typing import TYPE_CHECKING, Any

from eal_nmt.system.errors import UserError

if TYPE_CHECKING:
    from eal_nmt.api.aligning import Aligner, align, load_aligner, train_aligner
    from eal_nmt.api.comparing import compare
    from eal_nmt.api.links import aer, heatmap, lexicon, phrases, symmetrize
    from eal_nmt.api.model import Model, load
    from eal_nmt.api.outputs import export_model, write_report
    from eal_nmt.api.runs import average, demo, train
    from eal_nmt.api.text import check, download, score, tokenize
    from eal_nmt.api.translating import rescore, translate
    from eal_nmt.data.formats.corpus import Files
    from eal_nmt.translation.results import Translation

__all__ = [
    "Aligner", "Files", "Model", "Translation", "UserError", "aer", "align", "average", "check",
    "compare", "demo", "download", "export_model", "heatmap", "lexicon", "load", "load_aligner",
    "phrases", "rescore", "score", "symmetrize", "tokenize", "train", "train_aligner", "translate",
    "write_report",
]  # fmt: skip
# A name is looked for in this order, so that it loads neither torch nor numba without need.
_HOMES = (
    "data.formats.corpus", "api.text", "api.links", "api.aligning", "api.outputs", "api.model",
    "api.translating", "api.runs", "api.comparing", "translation.results",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    # On demand, so that commands which need no torch do not wait for it.
    for home in _HOMES if name in __all__ else ():
        value = getattr(importlib.import_module(f"{__name__}.{home}"), name, None)
        if getattr(value, "__module__", None) == f"{__name__}.{home}":
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

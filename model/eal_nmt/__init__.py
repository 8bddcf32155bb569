"""A compact trainer for machine translation with Explicit Alignment Learning."""

import importlib
from typing import TYPE_CHECKING, Any

from eal_nmt.system.errors import UserError

if TYPE_CHECKING:
    from eal_nmt.alignment.aligner import Aligner
    from eal_nmt.api.aligning import align, load_aligner, train_aligner
    from eal_nmt.api.comparing import compare
    from eal_nmt.api.heatmap import heatmap
    from eal_nmt.api.links import aer, lexicon, phrases, symmetrize
    from eal_nmt.api.model import Model, load
    from eal_nmt.api.outputs import export_model, write_report
    from eal_nmt.api.projecting import project
    from eal_nmt.api.runs import average, demo, train
    from eal_nmt.api.text import check, download, score, tokenize
    from eal_nmt.api.translating import rescore, translate
    from eal_nmt.data.formats.corpus import Files
    from eal_nmt.translation.results import Translation

__all__ = [
    "Aligner", "Files", "Model", "Translation", "UserError", "aer", "align", "average", "check",
    "compare", "demo", "download", "export_model", "heatmap", "lexicon", "load", "load_aligner",
    "phrases", "project", "rescore", "score", "symmetrize", "tokenize", "train", "train_aligner",
    "translate", "write_report",
]  # fmt: skip
_HOMES = {
    "alignment.aligner": ("Aligner",),
    "api.aligning": ("align", "load_aligner", "train_aligner"),
    "api.comparing": ("compare",),
    "api.heatmap": ("heatmap",),
    "api.links": ("aer", "lexicon", "phrases", "symmetrize"),
    "api.model": ("Model", "load"),
    "api.outputs": ("export_model", "write_report"),
    "api.projecting": ("project",),
    "api.runs": ("average", "demo", "train"),
    "api.text": ("check", "download", "score", "tokenize"),
    "api.translating": ("rescore", "translate"),
    "data.formats.corpus": ("Files",),
    "translation.results": ("Translation",),
}


def __getattr__(name: str) -> Any:
    # On demand, so that a call loads torch or numba only if it needs them.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

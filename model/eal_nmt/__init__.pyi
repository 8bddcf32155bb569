from eal_nmt.alignment.aligner import Aligner
from eal_nmt.api.aligning import align, heatmap, load_aligner, project, train_aligner
from eal_nmt.api.comparing import compare
from eal_nmt.api.links import aer, lexicon, phrases, symmetrize
from eal_nmt.api.model import Model, load
from eal_nmt.api.outputs import export_model, write_report
from eal_nmt.api.runs import average, demo, train
from eal_nmt.api.text import check, download, score, tokenize
from eal_nmt.api.translating import rescore, translate
from eal_nmt.data.formats.corpus import Files
from eal_nmt.system.errors import UserError
from eal_nmt.translation.results import Translation

__all__ = [
    "Aligner", "Files", "Model", "Translation", "UserError", "aer", "align", "average", "check",
    "compare", "demo", "download", "export_model", "heatmap", "lexicon", "load", "load_aligner",
    "phrases", "project", "rescore", "score", "symmetrize", "tokenize", "train", "train_aligner",
    "translate", "write_report",
]  # fmt: skip

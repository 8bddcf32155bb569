"""The options that choose an aligner, for every command that links words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eal_nmt.alignment.links.symmetrize import HEURISTICS
from eal_nmt.settings import one_of, optional, require, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path

FORMATS = ("pharaoh", "jsonl")
METHODS = ("hmm", "diagonal", "ibm1")
JOINS = (*HEURISTICS, "forward", "reverse")
# Imports classes by model type. They stand in for the code in a folder, which is never run.
ModelClasses = Callable[[], Mapping[str, Any]]


@dataclass(frozen=True)
class AlignerOptions:
    method: str | None = None
    aligner: AnyPath | None = None  # a saved file
    model: AnyPath | None = None
    reverse_model: AnyPath | None = None
    to: str | None = None
    source_language: str | None = None
    prefix: str | None = None
    reading: str | None = None
    layer: int | str | None = None
    device: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        require(optional(one_of(*METHODS)), method=self.method)
        require(optional(whole(1)), threads=self.threads)
        if self.method and not self.trains:
            raise UserError("--method trains an aligner, so it is not allowed with another one.")
        of_a_model = self.reverse_model, self.source_language, self.to, self.prefix, self.reading
        if self.model is None and any(value is not None for value in (*of_a_model, self.layer)):
            raise UserError(
                "--reverse-model, --from, --to, --prefix, --reading and --layer go with --model."
            )
        if self.model is not None and self.threads:
            raise UserError("--threads goes with a statistical aligner. Set OMP_NUM_THREADS.")

    @property
    def trains(self) -> bool:
        return self.aligner is None and self.model is None


def is_hugging_face(name: AnyPath) -> bool:
    """Whether a name is a folder with a config.json, or `owner/name` where no such folder is."""
    path = as_path(name)
    if path.exists():
        return Path(path, "config.json").exists()
    return not path.is_absolute() and len(path.parts) == 2 and not path.parent.exists()

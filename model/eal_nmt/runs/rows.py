"""The result of one arm on one seed, as a file that is all the table needs."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.data.holdout import HeldOut
from eal_nmt.runs import migrations
from eal_nmt.runs.folder import read_json
from eal_nmt.settings import Settings
from eal_nmt.system.files import naming_failures, write_whole


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def set_key(held: HeldOut) -> str:
    return fingerprint(held.sources, held.language)


def pivot_key(held: HeldOut, pivot: str) -> str:
    return fingerprint(held.sources, pivot, held.language, "pivot")


def pairs_key(sources: list[str], targets: list[str], language: str | None) -> str:
    return fingerprint(sources, targets, language)


class Terms(NamedTuple):
    """What a comparison settles once, for all its arms and seeds."""

    equal: str  # `cost` or `updates`
    settings: Settings | None  # those under every arm; rows before format 6 lack them
    planned: Sequence[str] = ()  # the keys of those that `--preset auto` chose

    @property
    def budget(self) -> float | None:
        """The passes that each arm gets: those of the run that `eal train` would make."""
        return self.settings.passes if self.settings and self.equal == "cost" else None

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"settings": self.settings and self.settings.values()}


UNPLANNED = Terms("updates", None)


@dataclass(frozen=True)
class Row:
    settings: Settings
    data: str  # a hash of the text that it trained and validated on
    update: int  # of the best weights
    valid_loss: float | None  # of those
    seconds: float  # spent on updates
    weights: str  # the SHA-256 of model.safetensors
    curve: list[dict[str, Any]]  # some rows of metrics.jsonl
    translations: dict[str, list[str]]  # by `set_key` and `pivot_key`
    precisions: list[str] = field(default_factory=list)  # that it trained in
    held_out_by: str = "sentence"  # the rule by which a validation set is kept out of training
    whole_lines: bool = False  # whether its lines were translated without being cut into sentences
    links: dict[str, list[str]] = field(default_factory=dict)  # in Pharaoh form, by `pairs_key`
    terms: Terms = UNPLANNED

    def write(self, path: Path) -> None:
        content = {"format": migrations.ROW} | vars(self) | {"settings": self.settings.values()}
        content["terms"] = self.terms.as_json()
        with naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(content, ensure_ascii=False, indent=0).encode() + b"\n")


def read_row(path: Path) -> Row | None:
    if not path.exists():
        return None

    def build(stored: dict[str, Any]) -> Row:
        content = migrations.row(stored, path)
        content["terms"] = Terms(**content["terms"])
        return Row(**content)

    return read_json(path, build)

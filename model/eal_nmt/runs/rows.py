"""The result of one arm on one seed, as a file that is all the table needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.data.holdout import HeldOut
from eal_nmt.runs import migrations
from eal_nmt.runs.json_files import fingerprint, read_json, write_json
from eal_nmt.runs.record import DataId
from eal_nmt.settings import Settings
from eal_nmt.system.files import naming_failures


def set_key(held: HeldOut) -> str:
    return fingerprint(held.sources, held.language)


def pivot_key(held: HeldOut, pivot: str) -> str:
    return fingerprint(held.sources, pivot, held.language, "pivot")


def pairs_key(sources: list[str], targets: list[str], language: str | None) -> str:
    return fingerprint(sources, targets, language)


class Terms(NamedTuple):
    """What a comparison settles once, for all its arms and seeds."""

    equal: str  # `cost` or `updates`
    settings: dict[str, Any]  # the values under every arm, without those that follow from others
    planned: Sequence[str] = ()  # the keys of those that `--preset auto` chose

    @property
    def budget(self) -> float | None:
        """The passes that each arm gets: those of the run that `eal train` would make."""
        return Settings.from_values(self.settings).passes if self.equal == "cost" else None

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"settings": Settings.from_values(self.settings).values()}


@dataclass
class Row:
    settings: Settings
    data: str  # the fingerprint of its `DataId`
    update: int  # of the best weights
    valid_loss: float | None  # of those
    seconds: float  # spent on updates
    weights: str  # the SHA-256 of model.safetensors
    curve: list[dict[str, Any]]  # some rows of metrics.jsonl
    translations: dict[str, list[str]] = field(default_factory=dict)  # by `set_key` and `pivot_key`
    precisions: list[str] = field(default_factory=list)  # that it trained in
    terms: Terms | None = None
    links: dict[str, list[str]] = field(default_factory=dict)  # as Pharaoh lines, by `pairs_key`
    reading: str | None = None  # that gave the links
    caveat: str = ""  # what the table's note says of this row

    @property
    def guided(self) -> bool:
        return any("link_loss" in point for point in self.curve)

    def has(self, sets: Sequence[HeldOut]) -> bool:
        return all(set_key(held) in self.translations for held in sets)

    def write(self, path: Path) -> None:
        content = {"format": migrations.ROW} | vars(self) | {"settings": self.settings.values()}
        content["terms"] = self.terms.as_json() if self.terms else None
        with naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, content, ensure_ascii=False, indent=0)


def read_row(path: Path, data: DataId | None = None) -> Row | None:
    """Give the `data` that it should be of, if you will check that or write the row again."""

    def build(stored: dict[str, Any]) -> Row:
        content = migrations.row(stored, path, data)
        content["terms"] = Terms(**content["terms"]) if content["terms"] else None
        return Row(**content)

    return read_json(path, build) if path.exists() else None

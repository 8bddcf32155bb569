"""A comparison's folder: its terms, its rows and its tables. docs/formats.md gives the format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from eal_nmt.data.holdout import HeldOut
from eal_nmt.runs import migrations
from eal_nmt.runs.record import DataId
from eal_nmt.runs.storage import fingerprint, read_json, write_json
from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import locked_folder, write_whole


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
    """The result of one arm on one seed: all that the table needs."""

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
        write_json(path, content, ensure_ascii=False, indent=0)


def read_row(path: Path, data: DataId | None = None) -> Row | None:
    """Give the `data` that it should be of, if you will check that or write the row again."""

    def build(stored: dict[str, Any]) -> Row:
        content = migrations.row(stored, path, data)
        content["terms"] = Terms(**content["terms"]) if content["terms"] else None
        return Row(**content)

    return read_json(path, build) if path.exists() else None


class Table(NamedTuple):
    title: str
    cells: list[list[str]]  # the header first
    note: str

    def __str__(self) -> str:
        header, *rows = self.cells
        sides = ["left", *["right"] * (len(header) - 1)]
        body = tabulate(rows, header, "pipe", disable_numparse=True, colalign=sides)
        return f"{self.title}\n\n{body}\n\n{self.note}"


class ComparisonFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary_path = path / "comparison.json"
        self.table_path = path / "table.md"
        self.terms_path = path / "terms.json"
        self.results = path / "results"
        self.runs = path / "runs"
        self.warm_ups = path / "warm-ups"

    def run(self, arm: str, seed: int) -> Path:
        return self.runs / f"{arm}.seed-{seed}"

    def terms(self) -> Terms | None:
        def build(stored: dict[str, Any]) -> Terms | None:
            content = migrations.terms(stored, self.terms_path)
            return Terms(**content) if content else None

        return read_json(self.terms_path, build) if self.terms_path.exists() else None

    def write_terms(self, terms: Terms) -> None:
        write_json(self.terms_path, {"format": migrations.ROW} | terms.as_json(), indent=2)

    @contextmanager
    def opened(self, shared: bool) -> Iterator[None]:
        """Make the folder if need be and, unless it is `shared`, keep other jobs out."""
        exists = self.summary_path.exists()
        lock = locked_folder(self.path, self.summary_path.name, "a comparison")
        with nullcontext() if shared and exists else lock:
            if not exists:
                self.write([], {})
            try:
                self.summary()
            except UserError as error:
                # Ours is made anew from the rows. Other tools may write a file of that name too.
                ours = self.table_path.exists() and (self.results.exists() or self.runs.exists())
                if isinstance(error, migrations.NewerFormat) or not ours:
                    raise
            yield

    def write(self, tables: list[Table], rows: dict[str, dict[int, Row]]) -> None:
        arms = {
            arm: [{"settings": row.settings.values(), "curve": row.curve} for row in seeds.values()]
            for arm, seeds in rows.items()
        }
        content = {
            "format": migrations.COMPARISON,
            "tables": [table._asdict() for table in tables],
            "arms": arms,
        }
        write_json(self.summary_path, content)
        write_whole(self.table_path, "\n\n".join(map(str, tables)).encode() + b"\n")

    def summary(self) -> tuple[list[Table], dict[str, list[dict[str, Any]]]]:
        """Return the tables, and by arm each finished seed's `settings` and `curve`."""

        def build(stored: dict[str, Any]) -> Any:
            migrations.pop_format(stored, migrations.COMPARISON, self.summary_path)
            return [Table(**table) for table in stored["tables"]], stored["arms"]

        return read_json(self.summary_path, build)

"""A comparison's folder. docs/comparing.md gives the format."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from eal_nmt.runs import migrations
from eal_nmt.runs.json_files import read_json, write_json
from eal_nmt.runs.rows import Row, Terms
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import locked_folder, write_whole


class Table(NamedTuple):
    title: str
    cells: list[list[str]]  # the header first
    note: str

    def __str__(self) -> str:
        header, *rows = self.cells
        sides = ["left", *["right"] * (len(header) - 1)]
        body = tabulate(rows, header, "pipe", disable_numparse=True, colalign=sides)
        return f"{self.title}\n\n{body}\n\n{self.note}"


class Summary(NamedTuple):
    tables: list[Table]
    arms: dict[str, list[dict[str, Any]]]  # for each finished seed, its `settings` and `curve`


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

    def summary(self) -> Summary:
        def build(stored: dict[str, Any]) -> Summary:
            content = migrations.comparison(stored, self.summary_path)
            return Summary([Table(**table) for table in content["tables"]], content["arms"])

        return read_json(self.summary_path, build)

"""A comparison's folder. docs/comparing.md gives the format."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.runs.rows import Row
from eal_nmt.comparison.table import Table
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole

FORMAT = 1


class Summary(NamedTuple):
    tables: list[Table]
    arms: dict[str, list[dict[str, Any]]]  # for each finished seed, its `settings` and `curve`


class ComparisonFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.summary_path = path / "comparison.json"
        self.table_path = path / "table.md"
        self.results = path / "results"
        self.warm_ups = path / "warm-ups"

    def run(self, arm: str, seed: int) -> Path:
        return self.path / "runs" / f"{arm}.seed-{seed}"

    def write(self, tables: list[Table], rows: dict[str, dict[int, Row]]) -> None:
        arms = {
            arm: [{"settings": row.settings.values(), "curve": row.curve} for row in own.values()]
            for arm, own in rows.items()
        }
        content = {"format": FORMAT, "tables": [table._asdict() for table in tables], "arms": arms}
        write_whole(self.summary_path, json.dumps(content).encode() + b"\n")
        write_whole(self.table_path, "\n\n".join(map(str, tables)).encode() + b"\n")

    def summary(self) -> Summary:
        path = self.summary_path
        try:
            content = json.loads(path.read_bytes())
            if content["format"] != FORMAT:
                raise UserError(f"{path} has format {content['format']}. Upgrade eal-kernels.")
            return Summary([Table(**table) for table in content["tables"]], content["arms"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged, or not ours: {error!r}.") from error

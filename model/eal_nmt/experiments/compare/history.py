"""What a comparison has begun with, which its remaining arms and seeds keep."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eal_nmt.experiments.compare.arms import Arm
from eal_nmt.runs.comparison import ComparisonFolder
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.rows import UNPLANNED, Terms, read_row
from eal_nmt.settings import DECLARED, Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
from eal_nmt.training.request import Request

# A planned value does not suit an arm that changes the setting from which it follows.
_PLANNED_FROM = {
    "train.learning_rate": "train.optimizer",
    "train.accumulate": "train.update_batches",
    "eal.warmup": "train.max_updates",
}


class History:
    def __init__(
        self, folder: ComparisonFolder, results: Path, arms: Sequence[Arm], asked: dict[str, Any]
    ) -> None:
        self._folder, self._asked = folder, asked
        rows = {
            path: row for path in sorted(results.glob("*.seed-*.json")) if (row := read_row(path))
        }
        self.rows = list(rows.values())
        runs = {run.path: run.record() for run in _used_runs(folder.runs)}
        warm_ups = [run.record() for run in _used_runs(folder.warm_ups)]
        self._records = [*runs.values(), *warm_ups]

        # Without stored terms, the arms show what was shared. A warm-up sets where it ends.
        warm_up = Arm("warm-up", dict.fromkeys(("train.max_updates", "train.patience")))
        self._begun = [(warm_up, record.settings) for record in warm_ups[:1] if not (rows or runs)]
        stored = [(path, begun.settings) for path, begun in (rows | runs).items()]
        for arm in arms:
            seeds = [settings for path, settings in stored if path.match(f"{arm.name}.seed-*")]
            self._begun += [(arm, settings) for settings in seeds[:1]]

    def terms(self, equal: str | None) -> Terms | None:
        """Return the terms on which the comparison goes on, or none if nothing has begun."""
        if not self.rows and not self._records:
            return None
        terms = self._folder.terms() if self._records else None
        terms = terms or (self.rows[0].terms if self.rows else UNPLANNED)
        if equal not in (None, terms.equal):
            raise UserError(
                f"this comparison began at equal {terms.equal}. Leave out --equal, or choose "
                "another --out and --results."
            )
        if terms.settings is None:
            return terms
        values = terms.settings.given_values() | self._asked
        planned = [key for key in terms.planned if key not in self._asked]
        return Terms(terms.equal, Settings.from_values(values), planned)

    def settings(self, arm: Arm, seed: int, terms: Terms) -> Settings:
        if terms.settings is None:
            return arm.settings(arm.kept_values(self._begun) | self._asked, seed)
        values = terms.settings.given_values() | self._asked
        for key, cause in _PLANNED_FROM.items():
            if key in terms.planned and arm.values.get(cause, values[cause]) != values[cause]:
                values.pop(key, None)
        return arm.settings(values, seed, terms.budget)

    def held_out_by(self, shared: Request) -> str:
        rules = [row.held_out_by for row in self.rows]
        rules += [record.held_out["by"] for record in self._records if record.held_out]
        return rules[0] if rules and not shared.valid else shared.held_out_by

    def name_kept(self, arms: Sequence[Arm], terms: Terms) -> None:
        """Name the settings that are neither the command's, an arm's, the plan's nor defaults."""
        if terms.settings is None:
            values = [
                item
                for arm in arms
                for item in arm.kept_values(self._begun).items()
                if item[0] not in arm.values
            ]
        else:
            values = list(terms.settings.given_values().items())
        kept = {
            f"{key}={value}".lower()
            for key, value in values
            if key not in (*self._asked, *terms.planned, "train.seed")
            and value != DECLARED[key].default
            and not DECLARED[key].metadata["free"]
        }
        if kept:
            listed = ", ".join(sorted(kept))
            say(f"note: the comparison keeps the settings that it began with: {listed}")


def _used_runs(folder: Path) -> Iterator[RunFolder]:
    """A name that starts with a dot is that of a copy which is not complete."""
    runs = (RunFolder(path.parent) for path in sorted(folder.glob("[!.]*/run.json")))
    return (run for run in runs if run.is_used())

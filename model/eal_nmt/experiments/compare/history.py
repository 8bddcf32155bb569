"""What a comparison has begun with, which its remaining arms and seeds keep."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eal_nmt.experiments.compare.arms import Arm
from eal_nmt.runs import migrations
from eal_nmt.runs.comparison import ComparisonFolder, Terms, read_row
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import DataId, Record
from eal_nmt.settings import DECLARED, Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say


class History:
    def __init__(self, folder: ComparisonFolder, results: Path) -> None:
        self._folder = folder
        paths = sorted(results.glob("*.seed-*.json"))
        self._rows = {path: row for path in paths if (row := read_row(path))}
        self._runs, self._warm_ups = _used_runs(folder.runs), _used_runs(folder.warm_ups)

    def terms(self, arms: Sequence[Arm], equal: str | None, asked: dict[str, Any]) -> Terms | None:
        """Return the terms on which the comparison goes on, or none if nothing has begun."""
        if not (self._rows or self._runs or self._warm_ups):
            return None
        stored = [row.terms for row in self._rows.values()]
        if (self._runs or self._warm_ups) and (latest := self._folder.terms()):
            stored.insert(0, latest)
        terms = stored[0] if stored and all(stored) else None
        terms = terms or self._terms_of(arms)
        if equal not in (None, terms.equal):
            raise UserError(
                f"this comparison began at equal {terms.equal}. Leave out --equal, or choose "
                "another --out and --results."
            )
        unusual = [
            f"{key}={value}".lower()
            for key, value in sorted(terms.settings.items())
            if key not in (*asked, *terms.planned)
            and value != DECLARED[key].default
            and not DECLARED[key].metadata["free"]
        ]
        if unusual:
            say(f"note: the comparison keeps the settings that it began with: {', '.join(unusual)}")
        planned = [key for key in terms.planned if key not in asked]
        return Terms(terms.equal, terms.settings | asked, planned)

    def _terms_of(self, arms: Sequence[Arm]) -> Terms:
        begun = [
            (arm.keys(), run.settings)
            for arm in arms
            for path, run in (self._rows | self._runs).items()
            if path.match(f"{arm.name}.seed-*")
        ]
        warm_ups = [record.settings for record in self._warm_ups.values()]
        return Terms("updates", migrations.shared_values(begun, warm_ups))

    def warm_up(self, settings: Settings, data: DataId) -> Path | None:
        """Return the folder of a begun warm-up with these settings and data."""
        for path, record in self._warm_ups.items():
            values = migrations.warm_up_values(record.settings, RunFolder(path).record_path)
            if values.items() <= settings.decisive_values().items() and record.has_data(data):
                return path
        return None

    def reading(self, guided: bool) -> str | None:
        """Return the reading by which arms of this kind have been linked so far."""
        rows = self._rows.values()
        return next((row.reading for row in rows if row.links and row.guided == guided), None)


def _used_runs(folder: Path) -> dict[Path, Record]:
    """A name that starts with a dot is that of a copy which is not complete."""
    runs = (RunFolder(path.parent) for path in sorted(folder.glob("[!.]*/run.json")))
    return {run.path: run.record() for run in runs if run.is_used()}

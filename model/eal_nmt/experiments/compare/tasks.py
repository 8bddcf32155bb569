"""The runs behind a comparison, and the plain updates that they share."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.links import to_pharaoh
from eal_nmt.experiments.compare.history import History
from eal_nmt.experiments.gold_set import GoldSet
from eal_nmt.recipes import gather
from eal_nmt.runs.comparison import Row, Terms, pivot_key, read_row, set_key
from eal_nmt.runs.folder import RunFolder, TrainedModel
from eal_nmt.runs.record import DataId
from eal_nmt.runs.storage import fingerprint
from eal_nmt.settings import Settings, without_eal
from eal_nmt.system.devices import choose_device, explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.training.evaluation import translate_set
from eal_nmt.training.origins import name_changes
from eal_nmt.training.request import Request
from eal_nmt.training.train import train

_CURVE_EVERY = 100


@dataclass(frozen=True)
class Task:
    """One run: an arm on a seed or, with no `row`, a warm-up that several of those start from."""

    name: str
    folder: Path
    settings: Settings
    corpora: Request  # only what it says of the text counts
    data: DataId
    terms: Terms
    row: Path | None
    sets: Sequence[HeldOut]  # to translate for the row
    pivots: Sequence[tuple[HeldOut, str]]  # and to translate through these languages
    gold: GoldSet | None  # to align for the row
    reading: str | None  # by default the one that suits the run
    parent: "Task | None" = None

    def waits_for(self) -> "Task | None":
        begun = self.folder.exists() or (self.row is not None and self.row.exists())
        return None if begun else self.parent

    def stored_row(self) -> Row | None:
        """Return the finished row, if there is one. Refuse one of another experiment."""
        if self.row is None or (row := read_row(self.row, self.data)) is None:
            return None
        changes = name_changes(row.settings.decisive_values(), self.settings.decisive_values())
        if changes or row.data != fingerprint(self.data):
            cause = "; ".join(changes) or "the text differs"
            raise UserError(
                f"{self.row} is from another experiment: {cause}. "
                "Give the arm another name, or choose another --out and --results."
            )
        return row

    def is_pending(self) -> bool:
        row = self.stored_row()
        if row is None or not row.has(self.sets) or self.lacks_links(row):
            return True
        # Nobody asked for the pivot, so a row whose run is gone does without it.
        return self.lacks_pivots(row) and RunFolder(self.folder).weights_path.exists()

    def lacks_pivots(self, row: Row) -> bool:
        return any(pivot_key(*route) not in row.translations for route in self.pivots)

    def lacks_links(self, row: Row) -> bool:
        return self.gold is not None and self.gold.key not in row.links

    def run(self, device: str) -> None:
        run, row = RunFolder(self.folder), self.stored_row()
        if row is None:
            self._train(device)
        elif not run.weights_path.exists() or _digest(run.weights_path) != row.weights:
            raise UserError(
                f"{self.row} lacks translations or links that are now asked for, and its weights "
                f"are not in {self.folder}. Bring that run back, or move the row away to train "
                "it again."
            )
        if self.row is None:
            return
        row, trained = row or self._new_row(run), run.load(choose_device(device))
        with explain_oom("Use a device with more memory for this step."):
            self._translate(trained, row)
            if self.gold and self.lacks_links(row):
                reading = choose_reading(run.record(), row.update, self.reading)
                aligner = RunAligner(trained, self.gold.language, reading)
                lines = [to_pharaoh(links) for links, _ in aligner.align_words(self.gold.pairs)]
                row.links[self.gold.key], row.reading = lines, reading.name
        row.write(self.row)

    def _train(self, device: str) -> None:
        if (parent := self.waits_for()) is not None:
            RunFolder(parent.folder).fork(self.folder, self.settings)
        asked = gather(None, None, None, self.settings.values())
        request = replace(self.corpora, out=self.folder, asked=asked)
        train(replace(request, device=device, to_be_continued=self.row is None))

    def _translate(self, trained: TrainedModel, row: Row) -> None:
        def translated(held: HeldOut, key: str) -> list[str]:
            if key not in row.translations:
                row.translations[key] = translate_set(trained, held, "translating")
            return row.translations[key]

        for held in self.sets:
            translated(held, set_key(held))
        for held, pivot in self.pivots:
            # Sets with the same sources share this step, which may also be a set itself.
            first = held._replace(language=pivot)
            second = held._replace(sources=translated(first, set_key(first)))
            translated(second, pivot_key(held, pivot))

    def _new_row(self, run: RunFolder) -> Row:
        metrics, best = run.rows(), run.weights()[1]["update"]
        _, last = run.last_checkpoint()
        return Row(
            self.settings,
            fingerprint(self.data),
            best,
            next(row.get("valid_loss") for row in metrics if row["update"] == best),
            last.seconds,
            _digest(run.weights_path),
            [row for row in metrics if "valid_loss" in row or row["update"] % _CURVE_EVERY == 0],
            precisions=last.precisions,
            terms=self.terms,
        )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def with_warm_ups(tasks: list[Task], folder: Path, history: History) -> list[Task]:
    """Give each task the longest plain run that it shares with another.

    That is exact: an update's batch and random numbers follow from the seed and its number alone.
    A warm-up that runs out of patience ends where a plain arm would, and arms with EAL go on.
    """
    groups = defaultdict(list)
    for task in tasks:
        groups[fingerprint(_plain(task.settings, 1).decisive_values(), task.data)].append(task)
    parents: dict[str, Task] = {}
    for key, group in groups.items():
        first, parent = group[0], None
        lengths = sorted(task.settings.plain_updates for task in group)
        # The longest has no other to share with, unless two are equal.
        for length in sorted(set(lengths[:-1]) - {0}):
            settings = _plain(first.settings, length)
            parent = replace(
                first,
                name=f"{length:,} shared updates, seed {settings.train.seed}",
                folder=history.warm_up(settings, first.data) or folder / f"{key}-{length}",
                settings=settings,
                row=None,
                parent=parent,
            )
            parents |= {
                task.name: parent for task in group if task.settings.plain_updates >= length
            }
    return [replace(task, parent=parents.get(task.name)) for task in tasks]


def _plain(settings: Settings, updates: int) -> Settings:
    return Settings.from_values(without_eal(settings.values()) | {"train.max_updates": updates})


def in_order(tasks: list[Task]) -> list[Task]:
    """Put before each task the warm-ups that it still needs."""
    ordered: dict[Path, Task] = {}
    for task in tasks:
        chain = [task]
        while (parent := chain[0].waits_for()) is not None:
            chain.insert(0, parent)
        ordered |= {link.folder: link for link in chain}
    return list(ordered.values())

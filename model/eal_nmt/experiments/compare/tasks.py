"""The runs behind a comparison, and the plain updates that they share."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.links import to_pharaoh
from eal_nmt.experiments.gold_set import GoldSet
from eal_nmt.recipes import Asked
from eal_nmt.runs import migrations
from eal_nmt.runs.checkpoints import NO_TENSORS
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.rows import (
    UNPLANNED,
    Row,
    Terms,
    fingerprint,
    pairs_key,
    pivot_key,
    read_row,
    set_key,
)
from eal_nmt.runs.trained import TrainedModel
from eal_nmt.settings import Settings
from eal_nmt.system.devices import choose_device, explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.training.evaluation import translate_set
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
    data: str
    row: Path | None = None
    sets: Sequence[HeldOut] = ()  # to translate for the row
    pivots: Sequence[tuple[HeldOut, str]] = ()  # and to translate through these languages
    whole_lines: bool = False
    gold: GoldSet | None = None  # to align for the row
    terms: Terms = UNPLANNED
    parent: "Task | None" = None

    def plain_values(self) -> dict[str, object]:
        """Return all the settings that the plain updates depend on."""
        values = self.settings.decisive_values().items()
        return {k: v for k, v in values if not k.startswith("eal.") and k != "train.max_updates"}

    def waits_for(self) -> "Task | None":
        begun = self.folder.exists() or (self.row is not None and self.row.exists())
        return None if begun else self.parent

    def run(self, device: str) -> None:
        run = RunFolder(self.folder)
        if self.row is None:
            self._train(device)
            return
        if (row := read_row(self.row)) is None:
            self._train(device)
            row = self._new_row(run)
        elif not run.weights_path.exists() or _digest(run.weights_path) != row.weights:
            raise UserError(
                f"{self.row} lacks translations or links that are now asked for, and its weights "
                f"are not in {self.folder}. Bring that run back, or move the row away to train "
                "it again."
            )
        trained = run.load(choose_device(device))
        with explain_oom("Use a device with more memory for this step."):
            self._translate(trained, row)
            if self.gold and self.lacks_links(row):
                sources, targets, language, _ = self.gold
                aligner = RunAligner(trained, language, choose_reading(run.record(), row.update))
                found = aligner.align(sources, targets)
                row.links[pairs_key(*self.gold[:3])] = [to_pharaoh(own.links) for own in found]
        row.write(self.row)

    def _translate(self, trained: TrainedModel, row: Row) -> None:
        def translated(held: HeldOut, key: str) -> list[str]:
            if key not in row.translations:
                label = "translating"
                row.translations[key] = translate_set(trained, held, label, row.whole_lines)
            return row.translations[key]

        for held in self.sets:
            translated(held, set_key(held))
        for held, pivot in self.pivots:
            # Sets with the same sources share this step, which may also be a set itself.
            first = held._replace(language=pivot)
            second = held._replace(sources=translated(first, set_key(first)))
            translated(second, pivot_key(held, pivot))

    def lacks_pivots(self, row: Row) -> bool:
        return any(pivot_key(*route) not in row.translations for route in self.pivots)

    def lacks_links(self, row: Row) -> bool:
        return self.gold is not None and pairs_key(*self.gold[:3]) not in row.links

    def _train(self, device: str) -> None:
        if (parent := self.waits_for()) is not None:
            RunFolder(parent.folder).fork(self.folder, self.settings)
        asked, shared = Asked(self.settings.values()), self.row is None
        train(
            replace(
                self.corpora, out=self.folder, asked=asked, device=device, to_be_continued=shared
            )
        )

    def _new_row(self, run: RunFolder) -> Row:
        metrics, best = run.rows(), run.weights()[1]["update"]
        _, last = run.last_checkpoint(NO_TENSORS)
        return Row(
            self.settings,
            self.data,
            best,
            next(row.get("valid_loss") for row in metrics if row["update"] == best),
            last.seconds,
            _digest(run.weights_path),
            [row for row in metrics if "valid_loss" in row or row["update"] % _CURVE_EVERY == 0],
            {},
            last.precisions,
            self.corpora.held_out_by,
            self.whole_lines,
            terms=self.terms,
        )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def with_warm_ups(tasks: list[Task], folder: Path) -> list[Task]:
    """Give each task the longest plain run that it shares with another.

    That is exact: an update's batch and random numbers follow from the seed and its number alone.
    A warm-up that runs out of patience ends where a plain arm would, and arms with EAL go on.
    """
    groups: dict[str, list[Task]] = {}
    for task in tasks:
        key = fingerprint(migrations.warm_up_name(task.plain_values()), task.data)
        groups.setdefault(key, []).append(task)
    parents: dict[str, Task] = {}
    for key, group in groups.items():
        lengths, parent = sorted(task.settings.plain_updates for task in group), None
        # The longest has no other to share with, unless two are equal.
        for length in sorted(set(lengths[:-1]) - {0}):
            first = group[0]
            values = {k: v for k, v in first.settings.values().items() if not k.startswith("eal.")}
            parent = replace(
                first,
                name=f"{length:,} shared updates, seed {first.settings.train.seed}",
                folder=folder / f"{key}-{length}",
                settings=Settings.from_values(
                    values | {"eal.enabled": False, "train.max_updates": length}
                ),
                row=None,
                sets=(),
                pivots=(),
                parent=parent,
            )
            parents |= {
                task.name: parent for task in group if task.settings.plain_updates >= length
            }
    return [replace(task, parent=parents.get(task.name)) for task in tasks]


def in_order(tasks: list[Task]) -> list[Task]:
    """Put before each task the warm-ups that it still needs."""
    ordered: dict[Path, Task] = {}
    for task in tasks:
        chain = [task]
        while (parent := chain[0].waits_for()) is not None:
            chain.insert(0, parent)
        ordered |= {link.folder: link for link in chain}
    return list(ordered.values())

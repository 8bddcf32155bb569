"""A run folder: what it holds, and opening the model in it. docs/formats.md gives the format."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eal_nmt.data.subwords import Subwords
from eal_nmt.runs import migrations
from eal_nmt.runs.metrics import read_metrics
from eal_nmt.runs.record import Lengths, Record
from eal_nmt.runs.storage import NO_TENSORS, read_json, read_tensors, write_json, write_tensors
from eal_nmt.settings import Settings
from eal_nmt.system import files
from eal_nmt.system.errors import UserError
from eal_nmt.transformer import Transformer


@dataclass(frozen=True)
class TrainedModel:
    """A model with all that it needs to read and write text."""

    model: Transformer
    subwords: Subwords
    lengths: Lengths

    @property
    def device(self) -> torch.device:
        return self.model.embedding.weight.device


@dataclass
class State:
    """What a checkpoint holds besides tensors."""

    update: int = 0
    reported: int = 0  # the last update whose row and validation, if it has any, are done
    epoch: int = 0
    offset: int = 0
    best_update: int | None = None
    best_score: list[float] | None = None  # validation BLEU, then minus the loss for ties
    seconds: float = 0.0  # spent on updates, without validation and saving
    precisions: list[str] = field(default_factory=list)  # `auto` may differ at each resumption


class Checkpoints:
    """The checkpoints of one run, each a single file named after its update."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, update: int) -> Path:
        return self.folder / f"update-{update:07d}.safetensors"

    def updates(self) -> list[int]:
        numbers = (path.stem.partition("-")[2] for path in self.folder.glob("update-*.safetensors"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def save(self, tensors: dict[str, Tensor], state: State) -> None:
        write_tensors(self.path(state.update), tensors, {"format": migrations.RUN} | asdict(state))

    def weights(self, update: int) -> dict[str, Tensor]:
        return read_tensors(self.path(update), "model.")[0]

    def prune(self, keep: int, best: int | None) -> None:
        for update in self.updates()[:-keep]:
            if update != best:
                self.path(update).unlink()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_path = path / "run.json"
        self.subwords_path = path / "subwords.model"
        self.weights_path = path / "model.safetensors"
        self.metrics_path = path / "metrics.jsonl"
        self.skipped_path = path / "skipped.tsv"
        self.checkpoints = Checkpoints(path / "checkpoints")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and keep other jobs out. The lock ends with its process."""
        if self.record_path.exists():
            self.record()  # other tools write a run.json too
        with files.locked_folder(self.path, self.record_path.name, "a run"):
            files.remove_partial_files(self.checkpoints.folder)
            yield

    def fork(self, path: Path, settings: Settings) -> None:
        """Copy this run to a new folder, where it goes on under `settings`.

        The caller knows that those would have made the same updates so far.
        """
        copy = RunFolder(path.with_name(f".{path.name}{files.PARTIAL}"))
        with files.naming_failures(path):
            shutil.rmtree(copy.path, ignore_errors=True)
            shutil.copytree(self.path, copy.path, ignore=shutil.ignore_patterns(".*", "*.json"))
            record = self.record()
            # The run has worked out its accumulation, if `train.update_batches` is set.
            train = replace(settings.train, accumulate=record.settings.train.accumulate)
            record = replace(record, settings=replace(settings, train=train))
            copy.write(record, self.subwords(record))
            files.sync(*copy.path.rglob("*"))
            copy.path.rename(path)

    def is_used(self) -> bool:
        """Whether training has left anything here. A start that failed before that has not."""
        logged = self.metrics_path.exists() and self.metrics_path.stat().st_size > 0
        return logged or self.weights_path.exists() or bool(self.checkpoints.updates())

    def write(self, record: Record, subwords: Subwords) -> None:
        write_json(self.record_path, {"format": migrations.RUN} | record.as_json(), indent=2)
        if not self.subwords_path.exists() or self.subwords_path.read_bytes() != subwords.model:
            files.write_whole(self.subwords_path, subwords.model)

    def record(self) -> Record:
        path = self.record_path
        if not path.is_file():
            raise UserError(f"{self.path} is not a run: it has no {path.name}.")
        return read_json(path, lambda stored: Record.from_json(migrations.run(stored, path)))

    def subwords(self, record: Record) -> Subwords:
        model = self.subwords_path.read_bytes() if self.subwords_path.is_file() else b""
        if Subwords.digest_of(model) != record.subwords_digest:
            raise UserError(
                f"{self.subwords_path} is missing, or not the subword model of this run."
            )
        return Subwords(model)

    def weights(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the weights for use, and what their file says about them."""
        if not self.weights_path.exists():
            raise UserError(f"{self.path} has no weights yet: it has not saved a checkpoint.")
        return read_tensors(self.weights_path)

    def weights_update(self) -> int | None:
        path = self.weights_path
        return read_tensors(path, NO_TENSORS)[1]["update"] if path.exists() else None

    def rows(self) -> list[dict[str, Any]]:
        return read_metrics(self.metrics_path)

    def last_checkpoint(self) -> tuple[dict[str, Tensor], State]:
        path = self.checkpoints.path(self.checkpoints.updates()[-1])
        tensors, note = migrations.checkpoint(*read_tensors(path), self.rows(), path)
        return tensors, State(**note)

    def load(self, device: torch.device) -> TrainedModel:
        record = self.record()
        weights, _ = self.weights()
        subwords = self.subwords(record)
        with torch.random.fork_rng([]):  # initialising it must not advance the caller's generator
            model = Transformer(record.settings.model, len(subwords))
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(f"{self.weights_path} does not fit this run's settings.") from error
        return TrainedModel(model.to(device).eval(), subwords, record.lengths)

"""A run folder: what it holds, and opening the model in it. docs/run-folder.md gives the format."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from eal_nmt.data.subwords import Subwords
from eal_nmt.runs import migrations
from eal_nmt.runs.checkpoints import Checkpoints, State, read_note, read_tensors
from eal_nmt.runs.metrics import read_metrics
from eal_nmt.runs.record import Record
from eal_nmt.runs.trained import Lengths, TrainedModel
from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import (
    PARTIAL,
    locked_folder,
    naming_failures,
    remove_partial_files,
    sync,
    write_whole,
)
from eal_nmt.transformer import Transformer

T = TypeVar("T")


def read_json(path: Path, build: Callable[[Any], T]) -> T:
    try:
        return build(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or not ours: {error!r}.") from error


def require_no_stored_file(output: Path) -> None:
    """Refuse to replace a file that is a part of any run or comparison."""
    path = output.resolve()
    run = RunFolder(path.parent.parent if path.parent.name == "checkpoints" else path.parent)
    parts = run.record_path, run.subwords_path, run.weights_path, run.metrics_path, run.skipped_path
    in_run = run.record_path.exists() and (path in parts or path.parent == run.checkpoints.folder)
    is_terms = path.name == "terms.json" and path.with_name("comparison.json").exists()
    if in_run or is_terms or path.name == "comparison.json" or path.match("*.seed-*.json"):
        raise UserError(f"{output} is a part of a run or a comparison. Choose another output.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_path = path / "run.json"
        self.subwords_path = path / "subwords.model"
        self.weights_path = path / "model.safetensors"
        self.metrics_path = path / "metrics.jsonl"
        self.skipped_path = path / "skipped.tsv"
        self.old_sample_path = path / "sample.json"  # validation pairs, which format 1 kept
        self.checkpoints = Checkpoints(path / "checkpoints")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and keep other jobs out. The lock ends with its process."""
        if self.record_path.exists():
            self.record()  # other tools write a run.json too
        with locked_folder(self.path, self.record_path.name, "a run"):
            remove_partial_files(self.checkpoints.folder)
            yield

    def fork(self, path: Path, settings: Settings) -> None:
        """Copy this run to a new folder, where it goes on under `settings`.

        The caller knows that those would have made the same updates so far.
        """
        copy = RunFolder(path.with_name(f".{path.name}{PARTIAL}"))
        with naming_failures(path):
            shutil.rmtree(copy.path, ignore_errors=True)
            shutil.copytree(
                self.path, copy.path, ignore=shutil.ignore_patterns(".*", "sample.json")
            )
            record = self.record()
            # The run has worked out its own accumulation, if `train.update_batches` is set.
            train = replace(settings.train, accumulate=record.settings.train.accumulate)
            record = replace(record, settings=replace(settings, train=train))
            copy.write(record, self.subwords(record))
            sync(*copy.path.rglob("*"))
            copy.path.rename(path)

    def is_used(self) -> bool:
        """Whether training has left anything here. A start that failed before that has not."""
        logged = self.metrics_path.exists() and self.metrics_path.stat().st_size > 0
        return logged or self.weights_path.exists() or bool(self.checkpoints.updates())

    def write(self, record: Record, subwords: Subwords) -> None:
        content = {"format": migrations.RUN} | vars(record)
        content |= {"settings": record.settings.values(), "lengths": record.lengths._asdict()}
        text = json.dumps(content, indent=2).encode() + b"\n"
        for path, new in ((self.record_path, text), (self.subwords_path, subwords.model)):
            if not path.exists() or path.read_bytes() != new:
                write_whole(path, new)

    def record(self) -> Record:
        if not self.record_path.is_file():
            raise UserError(f"{self.path} is not a run: it has no {self.record_path.name}.")

        def build(stored: dict[str, Any]) -> Record:
            content = migrations.run(stored, self.record_path)
            content["lengths"] = Lengths(**content["lengths"])
            return Record(**content)

        return read_json(self.record_path, build)

    def subwords(self, record: Record) -> Subwords:
        model = self.subwords_path.read_bytes()
        if Subwords.digest_of(model) != record.subwords_digest:
            raise UserError(f"{self.subwords_path} is not the subword model of this run.")
        return Subwords(model)

    def weights(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        """Return the weights for use, and what their file says about them."""
        if not self.weights_path.exists():
            raise UserError(f"{self.path} has no weights yet: it has not saved a checkpoint.")
        return read_tensors(self.weights_path)

    def weights_update(self) -> int | None:
        return read_note(self.weights_path)["update"] if self.weights_path.exists() else None

    def rows(self) -> list[dict[str, Any]]:
        return read_metrics(self.metrics_path)

    def last_checkpoint(self, prefix: str = "") -> tuple[dict[str, torch.Tensor], State]:
        """Return its state, and those of its tensors whose names start with `prefix`."""
        path = self.checkpoints.path(self.checkpoints.updates()[-1])
        tensors, note = migrations.checkpoint(*read_tensors(path, prefix), self.rows(), path)
        return tensors, State(**note)

    def load(self, device: torch.device) -> TrainedModel:
        record = self.record()
        weights, _ = self.weights()
        subwords = self.subwords(record)
        with torch.random.fork_rng([]):  # its first weights must not use up the caller's draws
            model = Transformer(record.settings.model, len(subwords))
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(f"{self.weights_path} does not fit this run's settings.") from error
        return TrainedModel(model.to(device).eval(), subwords, record.lengths)

"""A run folder: what it holds, and opening the model in it. docs/run-folder.md gives the format."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from eal_nmt.data.subwords import Subwords
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import (
    PARTIAL,
    locked_folder,
    naming_failures,
    remove_partial_files,
    sync,
    write_whole,
)
from eal_nmt.settings import Settings
from eal_nmt.runs.checkpoints import Checkpoints, read_note, read_tensors
from eal_nmt.transformer import Transformer
from eal_nmt.decoding.translator import Lengths, Translator

FORMAT = 1


@dataclass(frozen=True)
class Record:
    """The content of `run.json`."""

    settings: Settings
    world_size: int
    languages: list[str]
    lengths: Lengths
    subwords_digest: str
    data: dict[str, list[dict[str, Any]]]  # under `train` and `valid`, what each corpus was
    parent: dict[str, Any] | None  # the run that this one started from, and what it inherited

    @property
    def guided(self) -> bool:
        """Whether the run was trained with JointAlign."""
        return "links" in self.data["train"][0]

    def language(self, asked: str | None, flag: str = "--to") -> str | None:
        """Return the tag to translate with, given the user's `--to`."""
        if asked is None and len(self.languages) <= 1:
            return self.languages[0] if self.languages else None
        if not self.languages:
            raise UserError(f"this run was trained without language tags: leave out {flag}.")
        if asked not in self.languages:
            given = "" if asked is None else f", not {asked}"
            choices = " or ".join(f"{flag} {language}" for language in self.languages)
            raise UserError(f"this run needs {choices}{given}.")
        return asked


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_path = path / "run.json"
        self.subwords_path = path / "subwords.model"
        self.weights_path = path / "model.safetensors"
        self.metrics_path = path / "metrics.jsonl"
        self.sample_path = path / "sample.json"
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
            shutil.copytree(self.path, copy.path, ignore=shutil.ignore_patterns(".*"))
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
        content = {"format": FORMAT} | vars(record)
        content |= {"settings": record.settings.values(), "lengths": record.lengths._asdict()}
        write_whole(self.record_path, json.dumps(content, indent=2).encode() + b"\n")
        write_whole(self.subwords_path, subwords.model)

    def record(self) -> Record:
        if not self.record_path.is_file():
            raise UserError(f"{self.path} is not a run: it has no {self.record_path.name}.")
        try:
            content = json.loads(self.record_path.read_bytes())
            version = content.pop("format")
            if version != FORMAT:
                raise UserError(
                    f"{self.path} has run format {version}, and this eal-kernels reads format "
                    f"{FORMAT}. Upgrade eal-kernels."
                )
            content["settings"] = Settings.from_stored(content["settings"], str(self.record_path))
            return Record(**content | {"lengths": Lengths(**content["lengths"])})
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self.record_path} is damaged, or not ours: {error!r}.") from error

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

    def translator(self, device: torch.device) -> Translator:
        record = self.record()
        weights, _ = self.weights()
        subwords = self.subwords(record)
        model = Transformer(record.settings.model, len(subwords))
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(f"{self.weights_path} does not fit this run's settings.") from error
        return Translator(model.to(device).eval(), subwords, record.lengths)

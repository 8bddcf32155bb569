"""Brings what an earlier release stored to today's formats, in memory.

No other module knows an old format. When one changes, raise its number and add its step here. A new
setting needs no step, since it declares the value that runs had `before` it.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eal_nmt.data import holdout
from eal_nmt.data.formats.spec import DELIMITERS, Spec
from eal_nmt.data.overlap import Keys
from eal_nmt.runs.record import DataId
from eal_nmt.runs.storage import fingerprint, read_json
from eal_nmt.settings import DECLARED, Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath

RUN, ROW, COMPARISON = 5, 7, 1
_EARLY_ROW = (
    "followed releases before 0.5, which translated lines whole and, with no --valid, trained on "
    "pairs that share only their target with a held-out one"
)

Content = dict[str, Any]


class NewerFormat(UserError):
    """A later release wrote the file, so it is not damaged and must not be replaced."""


def run(content: Content, path: Path) -> Content:
    version, data = pop_format(content, RUN, path), content["data"]
    corpora = [*data["train"], *data["valid"]]
    if version < 2:
        for corpus in corpora:
            corpus["files"] = None
        held_out = data["valid"][0]["source"]["name"].endswith(" (held out)")
        content |= {"named": None, "held_out": {"lines": None} if held_out else None}
    if content["held_out"] and content["held_out"]["lines"] is None:  # see `held_out_lines`
        content["held_out"]["lines"] = [None] * len(data["train"])
    if version < 4:
        for corpus in corpora:
            corpus |= {"weight": 1.0, "back_translated": False}
    return content | {"settings": _settings(content["settings"], path)}


def held_out_lines(stored: list[int] | None, sides: Collection[np.ndarray]) -> list[int]:
    """Format 1 stored no lines. They follow from the keys of both sides, if those are at hand."""
    if stored is not None:
        return stored
    return holdout.choose("", Keys(*sides)) if len(sides) == 2 else []


def spellings(names: list[Path], description: Content) -> Iterator[Sequence[AnyPath]]:
    """Yield a corpus's names, and then the same with what releases before 0.10 inferred."""
    yield names
    # A text's name ends in the column that was taken.
    taken = [re.findall(":([^:/]+)$", description[side]["name"]) for side in ("source", "target")]
    columns = taken if len(names) == 2 else [taken[0] + taken[1]]
    specs = list(zip(map(Spec.parse, names), columns, strict=True))
    for format in (None, "lines", "pipes", *DELIMITERS):
        yield [spec.spelt(*(spec.columns or keys), format=format) for spec, keys in specs]


def validation_sample(run_folder: Path) -> holdout.HeldOut | None:
    """Format 1 stored some validation pairs, and not where their corpus was."""
    path = run_folder / "sample.json"
    return read_json(path, lambda content: holdout.HeldOut(**content)) if path.exists() else None


def checkpoint(
    tensors: dict[str, Tensor], note: Content, rows: list[Content], path: Path
) -> tuple[dict[str, Tensor], Content]:
    """`rows` are the run's log."""
    note.setdefault("format", 1)
    if pop_format(note, RUN, path) > 1:
        return tensors, note
    update = note["update"]
    if (window := tensors.pop("updater.window", None)) is not None:
        # Its columns were the terms, of which the first release had two.
        window = torch.nn.functional.pad(window, (0, 4 - window.shape[1]))
        for column, term in enumerate(("loss", "eal_loss", "kl_loss", "link_loss")):
            tensors[f"updater.window.{term}"] = window[:, column]
    # A last validation between two regular ones was written to the log alone.
    row = next((row for row in rows if row["update"] == update), {})
    if note["reported"] < update and row.get("valid_loss") is not None:
        note["reported"], score = update, [row["valid_bleu"], -row["valid_loss"]]
        if score > (note["best_score"] or []):
            note |= {"best_update": update, "best_score": score}
        if window is not None and update % 25 == 0:
            window.zero_()
    return tensors, note


def row(content: Content, path: Path, data: DataId | None) -> Content:
    """An old hash of the data can be renewed only by the `data` that it was made from."""
    version = pop_format(content, ROW, path)
    if version < 7:
        content.pop("held_out_by", None)
        if content.pop("whole_lines", version < 3):
            content["caveat"] = _EARLY_ROW
        guided = any("link_loss" in point for point in content["curve"])
        content["reading"] = "joint" if guided else "combined"
        if data and content["data"] == _hash_until_format_6(data):
            content["data"] = fingerprint(data)
    settings = _settings(content["settings"], path)
    return content | {"settings": settings, "terms": _terms(content.get("terms"), path)}


def _hash_until_format_6(data: DataId) -> str:
    texts: list[Any] = [[corpus[:3] for corpus in kind] for kind in (data.train, data.valid)]
    uses = [(corpus.weight, corpus.back_translated) for corpus in data.train]
    if set(uses) != {(1.0, False)}:
        texts.append(uses)
    if data.subwords:
        texts.append([data.subwords])
    return fingerprint(texts, [corpus.links for corpus in data.train if corpus.links])


def terms(content: Content, path: Path) -> Content | None:
    """A comparison's terms are a part of each row, so their file has the rows' format."""
    pop_format(content, ROW, path)
    return _terms(content, path)


def _terms(content: Content | None, path: Path) -> Content | None:
    if content is None or content["settings"] is None:  # see `shared_values`
        return None
    return content | {"settings": _settings(content["settings"], path).given_values()}


def shared_values(begun: list[tuple[list[str], Settings]], warm_ups: list[Settings]) -> Content:
    """Before rows of format 6 no terms were stored, so work out what all arms share.

    `begun` has the keys that each arm sets, and its stored settings.
    """
    begun = begun or [(["train.max_updates", "train.patience"], run) for run in warm_ups[:1]]
    shared: Content = {}
    # An arm with EAL comes last, since a plain one has only the defaults of EAL's settings.
    for keys, settings in sorted(begun, key=lambda pair: pair[1].eal.enabled):
        shared |= {k: v for k, v in settings.given_values().items() if k not in keys}
    return {key: value for key, value in shared.items() if key not in ("eal.enabled", "train.seed")}


def warm_up_values(settings: Settings, record_path: Path) -> Content:
    """Return what the arms that go on from a warm-up must share with it."""
    values = settings.decisive_values()
    if read_json(record_path, lambda content: content["format"]) < 5:
        del values["train.patience"]  # it was 0, whatever the arms had
    return values


def pop_format(content: Content, newest: int, path: Path) -> int:
    version = content.pop("format")
    if version > newest:
        raise NewerFormat(
            f"{path} has format {version}, and this eal-kernels reads up to format {newest}. "
            "Upgrade eal-kernels."
        )
    return int(version)


def _settings(stored: Mapping[str, Any], path: Path) -> Settings:
    """A stored setting never takes today's default."""
    if unknown := stored.keys() - DECLARED.keys():
        raise NewerFormat(f"{path} has the unknown setting {min(unknown)}. Upgrade eal-kernels.")
    values = dict(stored)
    for key in DECLARED.keys() - stored.keys():
        before = DECLARED[key].metadata["before"]
        if before is MISSING:
            raise KeyError(key)
        if before is not None:
            values[key] = before
    return Settings.from_values(values, str(path))

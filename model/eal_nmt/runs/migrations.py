"""Brings what an earlier release stored to today's formats, in memory.

Raise a format's number whenever an earlier release could not read the result, and add its step
here. A new setting is such a change: stored settings never take a default.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eal_nmt.settings import DECLARED, Settings
from eal_nmt.system.errors import UserError

RUN, ROW, COMPARISON = 5, 6, 1
# The values under which runs of format 2 and rows of format 3 trained, which lack these settings.
_ADAM_ONE_WAY = {
    "train.optimizer": "adam",
    "train.weight_decay": 0.05,
    "train.average": 0.0,
    "train.both_ways": 0,
}
_TO_THE_END = {"train.patience": 0}  # and those for runs of format 3 and rows of format 4
# And those for runs of format 4 and rows of format 5.
_SINUSOIDS_WHOLE_BATCH = {"model.positions": "sinusoidal", "eal.share": 1.0, "eal.word": "aligned"}

Content = dict[str, Any]


class NewerFormat(UserError):
    """A later release wrote the file, so it is not damaged and must not be replaced."""


def run(content: Content, path: Path) -> Content:
    version = _format(content, RUN, path)
    if version < 2:
        data = {
            kind: [corpus | {"files": None} for corpus in corpora]
            for kind, corpora in content["data"].items()
        }
        held_out = data["valid"][0]["source"]["name"].endswith(" (held out)")
        content |= {
            "settings": _settings_of_format_1(content["settings"]),
            "data": data,
            "named": None,
            "held_out": {"by": "source", "lines": None} if held_out else None,
        }
    if version < 3:
        content["settings"] = _ADAM_ONE_WAY | content["settings"]
    if version < 4:
        content["settings"] = _TO_THE_END | content["settings"]
        for corpus in (*content["data"]["train"], *content["data"]["valid"]):
            corpus |= {"weight": 1.0, "back_translated": False}
    if version < 5:
        content["settings"] = _SINUSOIDS_WHOLE_BATCH | content["settings"]
    return content | {"settings": _stored_settings(content["settings"], path)}


def checkpoint(
    tensors: dict[str, Tensor], note: Content, rows: list[Content], path: Path
) -> tuple[dict[str, Tensor], Content]:
    """`rows` are the run's log."""
    note.setdefault("format", 1)
    note.setdefault("precisions", [])
    if _format(note, RUN, path) > 1:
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


def row(content: Content, path: Path) -> Content:
    version = _format(content, ROW, path)
    if version < 2:
        content["precisions"] = []
    if version < 3:
        content |= {"held_out_by": "source", "whole_lines": True}
    if version < 6:
        content["terms"] = {"equal": "updates", "settings": None}
    return content | {
        "settings": _row_settings(content["settings"], version, path),
        "terms": _terms(content["terms"], version, path),
    }


def terms(content: Content, path: Path) -> Content:
    """A comparison's terms are a part of each row, so their own file has the rows' format."""
    return _terms(content, _format(content, ROW, path), path)


def _terms(content: Content, version: int, path: Path) -> Content:
    values = content["settings"]
    return content | {"settings": values and _row_settings(values, version, path)}


def _row_settings(values: Content, version: int, path: Path) -> Settings:
    if version < 3:
        values = _settings_of_format_1(values)
    if version < 4:
        values = _ADAM_ONE_WAY | values
    if version < 5:
        values = _TO_THE_END | values
    if version < 6:
        values = _SINUSOIDS_WHOLE_BATCH | values
    return _stored_settings(values, path)


def comparison(content: Content, path: Path) -> Content:
    _format(content, COMPARISON, path)
    return content


def warm_up_name(values: Content) -> Content:
    """Return the settings whose hash names a comparison's shared updates, as it always did."""
    added = (_ADAM_ONE_WAY | _TO_THE_END | _SINUSOIDS_WHOLE_BATCH).items()
    return {key: value for key, value in values.items() if (key, value) not in added}


def _format(content: Content, newest: int, path: Path) -> int:
    """Take the number out of `content`."""
    version = content.pop("format")
    if version > newest:
        raise NewerFormat(
            f"{path} has format {version}, and this eal-kernels reads up to format {newest}. "
            "Upgrade eal-kernels."
        )
    return int(version)


def _settings_of_format_1(values: Content) -> Content:
    """Give the settings that the first release lacked the values under which it trained."""
    return {
        "train.update_batches": 0,
        "train.bleu_tokenizer": "auto",
        "eal.kl": 0.0,
        "joint.weight": 0.05,
        "joint.layer": max(1, values["model.decoder_layers"] - 1),
        "joint.full_context": True,
    } | values


def _stored_settings(values: Content, path: Path) -> Settings:
    if missing := DECLARED.keys() - values.keys():
        raise KeyError(min(missing))
    return Settings.from_values(values, str(path))

"""A run knows its corpora by their hashes and places, and holds none of their text."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from eal_nmt.data import cache, holdout
from eal_nmt.data.formats.corpus import Bitext, Files, Reader, paths_of
from eal_nmt.data.formats.lines import is_pipe
from eal_nmt.data.formats.text import Text
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.overlap import Keys
from eal_nmt.runs.folder import RunFolder, read_json
from eal_nmt.runs.record import Record
from eal_nmt.system.errors import UserError

Description = dict[str, Any]


def describe(bitext: Bitext, run: RunFolder) -> Description:
    sides = {"source": bitext.source, "target": bitext.target}
    sides |= {} if bitext.links is None else {"links": bitext.links}
    texts = {side: {"name": text.name, "sha256": text.digest} for side, text in sides.items()}
    names = [Path(name) for name in (bitext.files.source, bitext.files.target) if name is not None]
    files = None if any(map(is_pipe, paths_of(names))) else seen_from(run, names)
    use = {"weight": float(bitext.files.weight), "back_translated": bitext.files.back_translated}
    return texts | {"lines": bitext.source.lines, "language": bitext.language, "files": files} | use


def seen_from(run: RunFolder, files: list[Path]) -> list[str]:
    """Relative paths outlive a move of the whole project, and name nobody's home."""
    return [os.path.relpath(file.absolute(), run.path.resolve()) for file in files]


def places(run: RunFolder, description: Description) -> list[Path]:
    home = run.path.resolve()
    return [Path(os.path.normpath(home / name)) for name in description["files"] or ()]


def reopen(run: RunFolder, description: Description, reader: Reader) -> Bitext | None:
    """Return a corpus if it is still where it was, and unchanged."""
    names = places(run, description)
    if not names or any(map(is_pipe, paths_of(names))):
        return None
    try:
        bitext = reader.corpus(Files(names[0], names[1] if names[1:] else None))
    except UserError:
        return None
    return bitext if [bitext.source.digest, bitext.target.digest] == _digests(description) else None


def validation_pairs(run: RunFolder, reader: Reader) -> HeldOut | None:
    """Return the first validation set, if its text is at hand."""
    if run.old_sample_path.exists():
        return read_json(run.old_sample_path, lambda content: HeldOut(**content))
    record = run.record()
    kind = "train" if record.held_out else "valid"
    first = next(n for n, own in enumerate(record.data[kind]) if not own["back_translated"])
    bitext = reopen(run, record.data[kind][first], reader)
    if bitext is None:
        return None
    if record.held_out:
        bitext = holdout.taken(bitext, record.held_out["lines"][first])
    language = record.data["valid"][0]["language"]
    return HeldOut("", language, list(bitext.source), list(bitext.target))


def trained_sentences(run: RunFolder, at_hand: list[Bitext], reader: Reader) -> np.ndarray:
    """Return the keys of what a run and its ancestors trained on, as far as that can be known."""
    texts = {text.digest: text for bitext in at_hand for text in (bitext.source, bitext.target)}
    found, visited = [np.zeros(0, np.uint64)], set()
    while run.record_path.is_file() and run.path.resolve() not in visited:
        visited.add(run.path.resolve())
        record = run.record()
        for description in record.data["train"]:
            known = all(digest in texts for digest in _digests(description))
            if not known and (bitext := reopen(run, description, reader)):
                texts |= {text.digest: text for text in (bitext.source, bitext.target)}
        found += _trained(record, texts)
        if record.parent is None:
            break
        run = RunFolder(Path(record.parent["run"]))
    return np.concatenate(found)


def _digests(description: Description) -> list[str]:
    return [description[side]["sha256"] for side in ("source", "target")]


def _trained(record: Record, texts: dict[str, Text]) -> list[np.ndarray]:
    held = record.held_out or {"lines": [[] for _ in record.data["train"]], "by": "sentence"}
    corpora, chosen = [], []
    for place, description in enumerate(record.data["train"]):
        sides = [cache.side_keys(texts[d]) for d in _digests(description) if d in texts]
        if not sides:
            continue
        corpora.append(Keys(sides[0], sides[-1]))  # one side alone stands for both
        if held["lines"] is not None:
            chosen.append(held["lines"][place])
        else:
            chosen.append(holdout.choose("", corpora[-1]) if len(sides) == 2 else [])
    withheld = holdout.withheld(corpora, chosen, held["by"]) if corpora else []
    return [side[~out] for keys, out in zip(corpora, withheld, strict=True) for side in keys]

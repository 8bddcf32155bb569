"""A run knows its corpora by their hashes and places, and holds none of their text."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from eal_nmt.data import cache, holdout
from eal_nmt.data.formats.corpus import Bitext, Files, Reader, paths_of
from eal_nmt.data.formats.lines import is_pipe
from eal_nmt.data.holdout import HeldOut
from eal_nmt.runs import migrations
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import CorpusId, Description
from eal_nmt.system.errors import UserError


def describe(bitext: Bitext, run: RunFolder) -> Description:
    sides = {"source": bitext.source, "target": bitext.target, "links": bitext.links}
    texts = {side: {"name": t.name, "sha256": t.digest} for side, t in sides.items() if t}
    names = [Path(name) for name in (bitext.files.source, bitext.files.target) if name is not None]
    files = None if any(map(is_pipe, paths_of(names))) else seen_from(run, names)
    use = {"weight": float(bitext.files.weight), "back_translated": bitext.files.back_translated}
    return texts | {"lines": bitext.source.lines, "language": bitext.language, "files": files} | use


def seen_from(run: RunFolder, files: list[Path]) -> list[str] | None:
    """Relative paths outlive a move of the whole project, and name nobody's home."""
    return [os.path.relpath(file.absolute(), run.path.resolve()) for file in files] or None


def places(run: RunFolder, description: Description) -> list[Path]:
    home = run.path.resolve()
    return [Path(os.path.normpath(home / name)) for name in description["files"] or ()]


def reopen(run: RunFolder, description: Description, reader: Reader) -> Bitext | None:
    """Return a corpus if it is still where it was, and unchanged."""
    names = places(run, description)
    if not names or any(map(is_pipe, paths_of(names))):
        return None
    for source, *target in migrations.spellings(names, description):
        with suppress(UserError):
            bitext = reader.corpus(Files(source, target[0] if target else None))
            if (bitext.source.digest, bitext.target.digest) == CorpusId.of(description)[:2]:
                return bitext
    return None


def validation_pairs(run: RunFolder, reader: Reader) -> HeldOut | None:
    """Return the first validation set, if its text is at hand."""
    record = run.record()
    corpora = record.data["train" if record.held_out else "valid"]
    first = next(n for n, corpus in enumerate(corpora) if not corpus["back_translated"])
    bitext = reopen(run, corpora[first], reader)
    if bitext is None:
        return migrations.validation_sample(run.path)
    if record.held_out:
        bitext = holdout.taken(bitext, record.held_out[first])
    return HeldOut("", corpora[first]["language"], list(bitext.source), list(bitext.target))


def trained_sentences(run: RunFolder, at_hand: list[Bitext], reader: Reader) -> np.ndarray:
    """Return the keys of what a run and its ancestors trained on, as far as that can be known."""
    texts = {text.digest: text for bitext in at_hand for text in (bitext.source, bitext.target)}
    none = np.zeros(0, np.uint64)
    trained, visited = [none], set()
    while run.record_path.is_file() and run.path.resolve() not in visited:
        visited.add(run.path.resolve())
        record, read, held = run.record(), [], [none]
        for place, description in enumerate(record.data["train"]):
            digests = CorpusId.of(description)[:2]
            if not texts.keys() >= set(digests) and (bitext := reopen(run, description, reader)):
                texts |= {text.digest: text for text in (bitext.source, bitext.target)}
            sides = [cache.side_keys(texts[digest]) for digest in digests if digest in texts]
            read += sides
            if record.held_out:
                lines = migrations.held_out_lines(record.held_out[place], sides)
                held += [side[lines] for side in sides]
        trained += [side[~np.isin(side, np.concatenate(held))] for side in read]
        if record.parent is None:
            break
        run = RunFolder(Path(record.parent["run"]))
    return np.concatenate(trained)

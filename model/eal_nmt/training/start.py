"""From a request to a run folder that is ready to train: a new one, or the same one again."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eal_nmt.data import cache, holdout
from eal_nmt.data.batches import Batches
from eal_nmt.data.encoding import EncodedCorpus, encode
from eal_nmt.data.formats.corpus import Bitext, Reader
from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.data.holdout import HeldOut, as_sets
from eal_nmt.data.overlap import Overlap, keys_of, overlap
from eal_nmt.data.subwords import Subwords
from eal_nmt.runs import corpora, migrations
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import Lengths, Record
from eal_nmt.system.files import write_whole
from eal_nmt.system.progress import counted, say
from eal_nmt.system.tables import tsv_row
from eal_nmt.training import origins
from eal_nmt.training.evaluation import Validation
from eal_nmt.training.ranks import Ranks
from eal_nmt.training.request import Request, Texts


class Started(NamedTuple):
    run: RunFolder
    record: Record
    subwords: Subwords
    batches: Batches
    validation: Validation
    test_sets: list[HeldOut]
    seen: list[Overlap]  # on the first rank: of the validation sets, and then of the test sets


def start(request: Request, texts: Texts, reader: Reader, ranks: Ranks) -> Started:
    run, valid_texts = RunFolder(request.out), texts.valid
    # The other ranks come second, and are held to what the first has written.
    stored = run.record() if run.is_used() or not ranks.main else None
    if stored:
        settings, subwords, parent = origins.from_folder(request, stored, texts, ranks.count)
    elif request.init_from is not None:
        settings, subwords, parent = origins.from_parent(request, request.init_from, ranks.count)
    else:
        settings, subwords, parent = origins.from_scratch(request, texts.train, ranks)

    held_out = None
    withheld: Sequence[np.ndarray | None] = [None] * len(texts.train)
    if not valid_texts:
        held_out = _held_out_lines(request, texts.train, reader, stored)
        valid_texts, withheld = hold_out(texts.train, held_out)
        for corpus, lines in zip(texts.train, held_out, strict=True):
            if lines:
                say(f"no --valid: {counted(len(lines), 'pair')} of {corpus.name} will validate")
    most = settings.data.max_tokens
    train = [
        encode(text, subwords, most, out) for text, out in zip(texts.train, withheld, strict=True)
    ]
    valid = [encode(text, subwords, most) for text in valid_texts]

    data = {
        "train": [corpora.describe(bitext, run) for bitext in texts.train],
        "valid": [corpora.describe(bitext, run) for bitext in valid_texts],
    }
    record = Record(
        settings, ranks.count, request.languages(),
        stored.lengths if stored else _measure(train, request.init_from),
        subwords.digest, data, parent, stored.named if stored else request.asked.names, held_out,
    )  # fmt: skip
    # A run that resumes is written by the loop, once it is clear that it can go on.
    if ranks.main and not stored:
        run.write(record, subwords)
        _list_skipped(run.skipped_path, [*texts.train, *valid_texts], [*train, *valid])

    batches = Batches(train, settings.train.batch_tokens, settings.data.temperature)
    for text, pairs, share in zip(texts.train, train, batches.shares, strict=True):
        sampled = f", {share:.0%} of each epoch" if len(train) > 1 else ""
        say(f"{text.name}: {counted(len(pairs), 'pair')}{sampled}")
    validation = Validation(as_sets(valid_texts), valid, settings.train)
    test_sets = as_sets(texts.test)
    seen = _seen([*validation.sets, *test_sets], texts.train, train) if ranks.main else []
    return Started(run, record, subwords, batches, validation, test_sets, seen)


def hold_out(train: list[Bitext], chosen: list[list[int]]) -> tuple[list[Bitext], list[np.ndarray]]:
    """Return the `chosen` lines as validation sets, and masks of the lines that leave training."""
    valid = [holdout.taken(text, lines) for text, lines in zip(train, chosen, strict=True) if lines]
    return valid, holdout.withheld(list(map(cache.keys, train)), chosen)


def _held_out_lines(
    request: Request, train: list[Bitext], reader: Reader, stored: Record | None
) -> list[list[int]]:
    if stored and stored.held_out:
        return list(map(migrations.held_out_lines, stored.held_out, map(cache.keys, train)))
    seen = None
    if request.init_from is not None:
        seen = corpora.trained_sentences(RunFolder(request.init_from), train, reader)
    return [holdout.choose_from(corpus, cache.keys(corpus), seen) for corpus in train]


def _measure(train: list[EncodedCorpus], parent: Path | None) -> Lengths:
    lengths = [corpus.lengths() for corpus in train]
    inherited = 0 if parent is None else RunFolder(parent).record().lengths.longest_source
    return Lengths(
        max(inherited, *(int(source.max()) for source, _ in lengths)),
        max(float(target.sum() / source.sum()) for source, target in lengths),
    )


def _seen(sets: list[HeldOut], texts: list[Bitext], train: list[EncodedCorpus]) -> list[Overlap]:
    """Count what each set shares with the pairs that are trained on."""
    used = [cache.keys(text).at(pairs.lines) for text, pairs in zip(texts, train, strict=True)]
    return [overlap(keys_of(held.sources, held.references), used) for held in sets]


def _list_skipped(path: Path, texts: list[Bitext], encoded: list[EncodedCorpus]) -> None:
    rows = [
        tsv_row(text.name, number, reason)
        for text, corpus in zip(texts, encoded, strict=True)
        for reason, numbers in corpus.skipped.items()
        for number in numbers
    ]
    write_whole(path, as_bytes([tsv_row("files", "line", "reason"), *rows]))
    if rows:
        say(f"{path} lists every skipped pair")

"""From a request to a run folder that is ready to train: a new one, or the same one again."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eal_nmt.data import cache, holdout
from eal_nmt.data.encoding import EncodedCorpus, encode
from eal_nmt.data.formats.corpus import Bitext, Reader
from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.runs import corpora, migrations
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import Record
from eal_nmt.runs.trained import Lengths
from eal_nmt.system.files import write_whole
from eal_nmt.system.progress import counted, say
from eal_nmt.system.tables import tsv_row
from eal_nmt.training import origins, plan
from eal_nmt.training.ranks import Ranks
from eal_nmt.training.request import Request, Texts
from eal_nmt.training.vocabulary import new_subwords


class Started(NamedTuple):
    record: Record
    subwords: Subwords
    texts: Texts  # with the validation sets that were held out
    train: list[EncodedCorpus]
    valid: list[EncodedCorpus]


def start(request: Request, texts: Texts, reader: Reader, ranks: Ranks) -> Started:
    run = RunFolder(request.out)
    # The other ranks come second, and are held to what the first has written.
    stored = run.record() if run.is_used() or not ranks.main else None
    if stored:
        settings, parent = origins.stored_settings(request, stored, ranks.count), stored.parent
        subwords = run.subwords(stored)
        changes = _changed_texts(texts, stored, run)
        if request.subwords and adopt(request.subwords, stored.languages) != subwords.model:
            changes.append(f"its subwords are not those of {request.subwords}")
        origins.refuse_changes(run, changes)
    else:
        planned = plan.choose(request, texts.train, ranks.device, ranks.count)
        settings, parent = origins.new_settings(request, ranks.count, planned)
        subwords = new_subwords(request, settings.data, texts.train)
        if len(subwords) < settings.data.subwords and not (request.init_from or request.subwords):
            say(
                f"the training text gives only {len(subwords):,} subwords, so the vocabulary "
                f"shrinks from {settings.data.subwords:,} to that"
            )

    held_out = None
    withheld: Sequence[np.ndarray | None] = [None] * len(texts.train)
    if not texts.valid:
        held_out = _held_out_lines(request, texts.train, reader, stored)
        valid_texts, withheld = hold_out(texts.train, held_out)
        texts = texts._replace(valid=valid_texts)
        for corpus, lines in zip(texts.train, held_out, strict=True):
            if lines:
                say(f"no --valid: {counted(len(lines), 'pair')} of {corpus.name} will validate")
    most = settings.data.max_tokens
    train = [
        encode(text, subwords, most, out) for text, out in zip(texts.train, withheld, strict=True)
    ]
    valid = [encode(text, subwords, most) for text in texts.valid]

    data = {
        "train": [corpora.describe(bitext, run) for bitext in texts.train],
        "valid": [corpora.describe(bitext, run) for bitext in texts.valid],
    }
    record = Record(
        settings, ranks.count, request.languages(),
        stored.lengths if stored else _measure(train, request.init_from),
        subwords.digest, data, parent, stored.named if stored else request.asked.names(), held_out,
    )  # fmt: skip
    # A run that resumes is written by the loop, once it is clear that it can go on.
    if ranks.main and not stored:
        run.write(record, subwords)
        _list_skipped(run.skipped_path, [*texts.train, *texts.valid], [*train, *valid])
    return Started(record, subwords, texts, train, valid)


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


def _changed_texts(texts: Texts, stored: Record, run: RunFolder) -> list[str]:
    changes = []
    for kind, given in (("train", texts.train), ("valid", texts.valid)):
        described = [] if kind == "valid" and stored.held_out else stored.data[kind]
        if [bitext.language for bitext in given] != [old["language"] for old in described]:
            changes.append(f"the number or the languages of the --{kind} corpora differ")
            continue
        for bitext, old in zip(given, described, strict=True):
            new = corpora.describe(bitext, run)
            if ("links" in new) != ("links" in old):
                changes.append("only one of the two has --links")
            for key in ("weight", "back_translated"):
                if new[key] != old[key]:
                    changes.append(f"{bitext.name} had {key} {old[key]} and now has {new[key]}")
            for side in ("source", "target", "links"):
                if side in new and side in old and new[side]["sha256"] != old[side]["sha256"]:
                    changes.append(f"the text of {new[side]['name']} (--{kind}) differs")
    return changes


def _measure(train: list[EncodedCorpus], parent: Path | None) -> Lengths:
    lengths = [corpus.lengths() for corpus in train]
    inherited = 0 if parent is None else RunFolder(parent).record().lengths.longest_source
    return Lengths(
        max(inherited, *(int(source.max()) for source, _ in lengths)),
        max(float(target.sum() / source.sum()) for source, target in lengths),
    )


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

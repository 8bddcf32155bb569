"""From a request to a run folder that is ready to train: a new one, or the same one again."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eal_nmt.data import cache, holdout
from eal_nmt.data.encoding import EncodedCorpus, encode
from eal_nmt.data.formats.corpus import Bitext, Reader
from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.runs import corpora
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
        origins.refuse_changes(run, _changed_texts(texts, stored))
        if (
            request.subwords
            and adopt(request.subwords, stored.languages) != run.subwords(stored).model
        ):
            origins.refuse_changes(run, [f"its subwords are not those of {request.subwords}"])
        subwords, held_out = run.subwords(stored), stored.held_out
    else:
        planned = plan.choose(request, texts.train, ranks.device, ranks.count)
        settings, parent = origins.new_settings(request, ranks.count, planned)
        subwords = new_subwords(request, settings.data, texts.train)
        if len(subwords) < settings.data.subwords and not (request.init_from or request.subwords):
            say(
                f"the training text gives only {len(subwords):,} subwords, so the vocabulary "
                f"shrinks from {settings.data.subwords:,} to that"
            )
        held_out = None if texts.valid else _choose_held_out(request, texts.train, reader)

    withheld: list[np.ndarray] | list[None] = [None] * len(texts.train)
    if held_out:
        keys = list(map(cache.keys, texts.train))
        lines = held_out["lines"] or [holdout.choose("", own) for own in keys]
        held_out, withheld = (
            held_out | {"lines": lines},
            holdout.withheld(keys, lines, held_out["by"]),
        )
        giving = [(corpus, own) for corpus, own in zip(texts.train, lines, strict=True) if own]
        texts = texts._replace(valid=[holdout.taken(*own) for own in giving])
        for corpus, own in giving:
            say(f"no --valid: {counted(len(own), 'pair')} of {corpus.name} will validate")
    most = settings.data.max_tokens
    train = [
        encode(text, subwords, most, out) for text, out in zip(texts.train, withheld, strict=True)
    ]
    valid = [encode(text, subwords, most) for text in texts.valid]

    data = {
        kind: [corpora.describe(bitext, run) for bitext in own]
        for kind, own in (("train", texts.train), ("valid", texts.valid))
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


def _changed_texts(texts: Texts, stored: Record) -> list[str]:
    changes = []
    for kind, given in (("train", texts.train), ("valid", texts.valid)):
        described = [] if kind == "valid" and stored.held_out else stored.data[kind]
        if [bitext.language for bitext in given] != [own["language"] for own in described]:
            changes.append(f"the number or the languages of the --{kind} corpora differ")
            continue
        for bitext, own in zip(given, described, strict=True):
            if (bitext.links is not None) != ("links" in own):
                changes.append("only one of the two has --links")
            for key in ("weight", "back_translated"):
                if (now := getattr(bitext.files, key)) != own[key]:
                    changes.append(f"{bitext.name} had {key} {own[key]} and now has {now}")
            sides = {"source": bitext.source, "target": bitext.target, "links": bitext.links}
            changes += [
                f"the text of {text.name} (--{kind}) differs"
                for side, text in sides.items()
                if text and side in own and text.digest != own[side]["sha256"]
            ]
    return changes


def _choose_held_out(request: Request, train: list[Bitext], reader: Reader) -> dict[str, Any]:
    seen = None
    if request.init_from is not None:
        seen = corpora.trained_sentences(RunFolder(request.init_from), train, reader)
    lines = [holdout.choose_from(corpus, cache.keys(corpus), seen) for corpus in train]
    return {"by": request.held_out_by, "lines": lines}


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

"""From a request to a run folder that is ready to train: a new one, or the same one again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.data import cache
from eal_nmt.data.corpus import Bitext, Corpus, Files, load_corpus, sampling_shares
from eal_nmt.data.subwords import Subwords
from eal_nmt.data.text import as_bytes
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole
from eal_nmt.system.progress import printable, say
from eal_nmt.settings import Settings
from eal_nmt.training.ranks import Ranks
from eal_nmt.runs.folder import Record, RunFolder
from eal_nmt.training.updater import learning_rate
from eal_nmt.decoding.translator import Lengths


@dataclass(frozen=True)
class Request:
    """What `eal train` is asked for. `values` are settings by dotted key."""

    train: Sequence[Files]
    valid: Sequence[Files]  # with none, some of `train` is held out
    out: Path
    test: Sequence[Files] = ()
    values: Mapping[str, Any] = field(default_factory=dict)
    init_from: Path | None = None
    device: str = "auto"

    def paths(self) -> list[Path]:
        return [path for files in (*self.train, *self.valid, *self.test) for path in files.paths()]


class Started(NamedTuple):
    record: Record
    subwords: Subwords
    train: list[Corpus]
    valid: list[Corpus]


def languages_of(request: Request) -> list[str]:
    """Return the run's language tags, once all its corpora are seen to agree on them."""
    trained = {files.language for files in request.train}
    for files in (*request.train, *request.valid, *request.test):
        if files.language is None and trained != {None}:
            raise UserError(
                f"the corpus {files.source} needs its target's language after it, since other "
                "corpora have one."
            )
        if files.language not in trained:
            raise UserError(f"no training corpus has the language {files.language}.")
    return sorted(language for language in trained if language is not None)


def start(request: Request, train: list[Bitext], valid: list[Bitext], ranks: Ranks) -> Started:
    run, languages = RunFolder(request.out), languages_of(request)
    # The other ranks come second, and are held to what the first has written.
    stored = run.record() if run.is_used() or not ranks.main else None
    data = {"train": list(map(_describe, train)), "valid": list(map(_describe, valid))}
    if stored is None:
        parent = None if request.init_from is None else _inherit(request.init_from, request.values)
        settings = _for_ranks(parent["settings"] if parent else {}, request.values, ranks.count)
        subwords = _subwords_for(request, settings, train, languages)
    else:
        if run.weights_path.exists() and not run.checkpoints.updates():
            raise UserError(
                f"{run.path} holds weights but no checkpoint to resume from. To train them "
                f"further, use --init-from {run.path} and another --out."
            )
        settings = _resumed_settings(request, stored, data, ranks.count)
        subwords = run.subwords(stored)

    corpora = [load_corpus(text, subwords, settings.data.max_tokens) for text in (*train, *valid)]
    training = corpora[: len(train)]
    if stored is None:
        lengths = _measure(training)
        if request.init_from is not None:
            longest = RunFolder(request.init_from).record().lengths.longest_source
            lengths = lengths._replace(longest_source=max(longest, lengths.longest_source))
        record = Record(settings, ranks.count, languages, lengths, subwords.digest, data, parent)
    else:
        record = replace(stored, settings=settings, world_size=ranks.count)
    if ranks.main and record != stored:
        run.write(record, subwords)
        _list_skipped(run.path / "skipped.tsv", [*train, *valid], corpora)
    return Started(record, subwords, training, corpora[len(train) :])


def _for_ranks(inherited: dict[str, Any], asked: Mapping[str, Any], ranks: int) -> Settings:
    """Build the settings, with `train.update_batches` shared out among the ranks."""
    settings = Settings.from_values(inherited | {**asked})
    if not (batches := settings.train.update_batches):
        return settings
    if batches % ranks or asked.get("train.accumulate", 1) not in (1, batches // ranks):
        raise UserError(
            f"train.update_batches is {batches}, so the number of ranks ({ranks}) must divide it, "
            "and it sets train.accumulate. Change it, or set it to 0."
        )
    return replace(settings, train=replace(settings.train, accumulate=batches // ranks))


def _list_skipped(path: Path, texts: list[Bitext], corpora: list[Corpus]) -> None:
    rows = [
        f"{printable(text.name)}\t{number}\t{reason}"
        for text, corpus in zip(texts, corpora, strict=True)
        for reason, numbers in corpus.skipped.items()
        for number in numbers
    ]
    write_whole(path, as_bytes(["files\tline\treason", *rows]))
    if rows:
        say(f"{path} lists every skipped pair")


def _describe(bitext: Bitext) -> dict[str, Any]:
    sides = {"source": bitext.source, "target": bitext.target}
    sides |= {} if bitext.links is None else {"links": bitext.links}
    files = {side: {"name": text.name, "sha256": text.digest} for side, text in sides.items()}
    return files | {"lines": bitext.source.lines, "language": bitext.language}


def _measure(corpora: list[Corpus]) -> Lengths:
    lengths = [corpus.lengths() for corpus in corpora]
    return Lengths(
        max(int(source.max()) for source, _ in lengths),
        max(float(target.sum() / source.sum()) for source, target in lengths),
    )


def _inherit(path: Path, asked: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a run takes over from the one that it starts from."""
    parent = RunFolder(path)
    settings, update = parent.record().settings, parent.weights()[1]["update"]
    values = {key: value for key, value in settings.values().items() if not key.startswith("eal.")}
    # The model needs no warm-up for EAL, and the full peak rate would undo some of its training.
    rate = learning_rate(settings.train, max(update, settings.train.warmup))
    planned = asked.get("train.max_updates", settings.train.max_updates)
    warmup = max(1, min(settings.train.warmup, planned // 10))
    values |= {"eal.warmup": 0, "train.learning_rate": rate, "train.warmup": warmup}
    return {"run": str(path), "update": update, "settings": values}


def _subwords_for(
    request: Request, settings: Settings, train: list[Bitext], languages: list[str]
) -> Subwords:
    if request.init_from is not None:
        return _parents_subwords(RunFolder(request.init_from), settings, languages)
    sizes = [bitext.source.lines for bitext in train]
    shares = sampling_shares(sizes, settings.data.temperature)
    weights = [share / size for share, size in zip(shares, sizes, strict=True) for _ in range(2)]
    texts = [text for bitext in train for text in (bitext.source, bitext.target)]
    subwords = cache.learned_subwords(texts, weights, settings.data, languages)
    if len(subwords) < settings.data.subwords:
        say(
            f"the training text gives only {len(subwords):,} subwords, so the vocabulary shrinks "
            f"from {settings.data.subwords:,} to that"
        )
    return subwords


def _parents_subwords(parent: RunFolder, settings: Settings, languages: list[str]) -> Subwords:
    record = parent.record()
    theirs = record.settings.values()
    for key, value in settings.values().items():
        shapes_model = key.startswith("model.") and key != "model.dropout"
        shapes_subwords = key in ("data.subwords", "data.character_coverage")
        if (shapes_model or shapes_subwords) and value != theirs[key]:
            raise UserError(
                f"{key} is {value}, but the weights of {parent.path} were made with {theirs[key]}."
            )
    subwords = parent.subwords(record)
    if not set(languages) <= set(subwords.languages) or (subwords.languages and not languages):
        raise UserError(
            f"the corpora's language tags ({', '.join(languages) or 'none'}) must be among those "
            f"of {parent.path} ({', '.join(subwords.languages) or 'none'})."
        )
    return subwords


def _resumed_settings(
    request: Request, stored: Record, data: dict[str, list[dict[str, Any]]], world_size: int
) -> Settings:
    """Return the settings to go on with, or refuse and name all that differs."""
    old, parent = stored.settings.values(), stored.parent or {"run": None, "settings": {}}
    # These defaults were fixed when the run began: neither a longer run nor an upgrade moves them.
    kept = {key: old[key] for key in ("eal.warmup", "eal.kl")}
    settings = _for_ranks(parent["settings"] | kept, request.values, world_size)
    new = settings.values()
    allowed = new.keys() - settings.decisive_values().keys()
    if new["train.max_updates"] > old["train.max_updates"]:
        allowed.add("train.max_updates")
    # Ranks and accumulation can be traded: an update is made of the same batches.
    if new["train.accumulate"] * world_size == old["train.accumulate"] * stored.world_size:
        allowed.add("train.accumulate")
    else:
        old["the number of ranks"], new["the number of ranks"] = stored.world_size, world_size
    old["--init-from"] = parent["run"]
    new["--init-from"] = request.init_from and str(request.init_from)

    changes = [
        f"{key} was {old[key]} and is now {new[key]}"
        for key in new
        if key not in allowed and new[key] != old[key]
    ]
    for kind, corpora in data.items():
        if [c["language"] for c in corpora] != [c["language"] for c in stored.data[kind]]:
            changes.append(f"the number or the languages of the --{kind} corpora differ")
            continue
        if ("links" in corpora[0]) != ("links" in stored.data[kind][0]):
            changes.append("only one of the two has --links")
            continue
        changes += [
            f"the text of {now[side]['name']} (--{kind}) differs"
            for now, then in zip(corpora, stored.data[kind], strict=True)
            for side in ("source", "target", "links")
            if side in now and now[side]["sha256"] != then[side]["sha256"]
        ]
    if changes:
        raise UserError(
            f"{request.out} holds a run with other settings or data: {'; '.join(changes)}. "
            "Repeat its command to resume it, or choose another --out."
        )
    return settings

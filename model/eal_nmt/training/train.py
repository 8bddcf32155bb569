"""`eal train` from end to end: text in, a run folder and test scores out."""

from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import torch

from eal_kernels import backends
from eal_nmt.data import cache
from eal_nmt.data.batches import Batches
from eal_nmt.data.formats.corpus import reading
from eal_nmt.data.holdout import HeldOut, as_sets
from eal_nmt.data.overlap import Overlap, keys_of, overlap
from eal_nmt.objective import Objective
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.scores import UNRESTORED, Tested
from eal_nmt.settings import Settings
from eal_nmt.system.devices import DTYPES, choose_precision, explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, say
from eal_nmt.training.evaluation import Validation, run_tests
from eal_nmt.training.loop import Loop
from eal_nmt.training.ranks import Ranks, join_ranks
from eal_nmt.training.request import Request
from eal_nmt.training.start import Started, start
from eal_nmt.training.updater import Updater, seed_torch
from eal_nmt.transformer import Transformer
from eal_nmt.translation.sentences import split_sentences


class Finished(NamedTuple):
    device: torch.device
    tests: dict[str, Tested]  # by name; only the first rank has any


def train(request: Request) -> Finished:
    """Train, or resume, and then translate the test sets."""
    run = RunFolder(request.out)
    with ExitStack() as stack:
        ranks = stack.enter_context(join_ranks(request.device))
        if ranks.count > 1:
            request.require_files("several ranks")
        with reading() as reader:
            texts = request.read(reader)
            with ranks.main_first():
                if ranks.main:
                    stack.enter_context(run.locked())
                started = start(request, texts, reader, ranks)
                valid, test = as_sets(started.texts.valid), as_sets(started.texts.test)
                seen = _seen([*valid, *test], started) if ranks.main else []

        settings = started.record.settings
        # What is missing must not wait for the first update or validation to show.
        _require_backend(settings, ranks.device)
        for line in (line for held in (*valid, *test) for line in held.sources):
            split_sentences(line, ())
        more = "train.update_batches" if settings.train.update_batches else "train.accumulate"
        with explain_oom(
            f"Lower train.batch_tokens (now {settings.train.batch_tokens}) and raise {more} to "
            "match. A run that has begun takes a new batch size through --init-from and another "
            "--out."
        ):
            _train(request, started, Validation(valid, started.valid, settings.train), ranks)
        if not ranks.main or request.to_be_continued:
            return Finished(ranks.device, {})
        _say_best(run, valid, seen[: len(valid)])
        if test:
            say(f"note: {UNRESTORED}")
        with explain_oom("Use `eal translate` with a lower --batch-tokens."):
            return Finished(ranks.device, run_tests(run, test, seen[len(valid) :], ranks.device))


def _seen(sets: list[HeldOut], started: Started) -> list[Overlap]:
    """Count what each set shares with the pairs that are trained on."""
    corpora = list(zip(map(cache.keys, started.texts.train), started.train, strict=True))
    return [
        overlap(keys_of(held.sources, held.references), (k.at(used.lines) for k, used in corpora))
        for held in sets
    ]


def _say_best(run: RunFolder, valid: list[HeldOut], seen: list[Overlap]) -> None:
    update = run.weights_update()
    start = ", the start: no update validated better" if update == 0 else ""
    say(f"{run.weights_path} holds the best weights, from update {update}{start}")
    row = next((row for row in run.rows() if row["update"] == update), {})
    for held, shared in zip(valid, seen, strict=True):
        score = row.get(f"valid_bleu{held.name}")
        shown = "" if score is None else f"BLEU {score:.2f} by greedy search, "
        say(f"valid{held.name} {shown}overlap with the training text: {shared}")


def _require_backend(settings: Settings, device: torch.device) -> None:
    dtype = DTYPES[choose_precision(settings.train.precision, device)]
    try:
        backends.choose(settings.eal.backend, device, dtype)
    except RuntimeError as error:
        raise UserError(f"eal.backend: {error}") from error


def _describe(settings: Settings, epoch_batches: int, ranks: int) -> str:
    model, train = settings.model, settings.train
    batches = train.accumulate * ranks
    with_eal = settings.plain_updates < train.max_updates
    return (
        f"plan: {model.encoder_layers} + {model.decoder_layers} layers of width {model.width}, "
        f"dropout {model.dropout:g}, {'up to ' if train.patience else ''}"
        f"{counted(train.max_updates, 'update')} of {batches * train.batch_tokens:,} tokens "
        f"(about {train.max_updates * batches / epoch_batches:.1f} epochs), "
        + (f"EAL after {settings.plain_updates:,} of them" if with_eal else "no EAL")
    )


def _train(request: Request, started: Started, validation: Validation, ranks: Ranks) -> None:
    run, settings, subwords = RunFolder(request.out), started.record.settings, started.subwords
    seed_torch(ranks.device, settings.train.seed)
    model = Transformer(settings.model, len(subwords))
    parent = started.record.parent
    if parent is not None and not run.checkpoints.updates():
        model.load_state_dict(RunFolder(Path(parent["run"])).weights()[0])
    model.to(ranks.device)
    objective = Objective(model, settings, subwords.first_text_id)
    updater = Updater(objective, settings.train, ranks)

    texts = started.texts.train
    batches = Batches(started.train, settings.train.batch_tokens, settings.data.temperature)
    for text, corpus, share in zip(texts, started.train, batches.shares, strict=True):
        sampled = f", {share:.0%} of each epoch" if len(texts) > 1 else ""
        say(f"{text.name}: {counted(len(corpus), 'pair')}{sampled}")
    parameters = sum(parameter.numel() for parameter in model.parameters())
    say(
        f"{parameters:,} parameters, {len(subwords):,} subwords, {updater.precision} on "
        f"{ranks.device}, {counted(ranks.count, 'rank')}"
    )
    loop = Loop(run, started.record, subwords, updater, batches, validation)
    say(_describe(settings, len(loop.stream.plan), ranks.count))
    if settings.eal.enabled and settings.eal.warmup >= settings.train.max_updates:
        say(f"note: the run ends within eal.warmup ({settings.eal.warmup}), before EAL starts")
    loop.train(request.to_be_continued)

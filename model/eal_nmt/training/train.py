"""`eal train` from end to end: text in, a run folder and test scores out."""

from contextlib import ExitStack
from pathlib import Path

import torch

from eal_kernels import backends
from eal_nmt import bleu
from eal_nmt.data.formats.corpus import reading
from eal_nmt.objective import Objective
from eal_nmt.runs import scores
from eal_nmt.runs.folder import RunFolder
from eal_nmt.system.devices import DTYPES, explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, say
from eal_nmt.training.evaluation import translate_set
from eal_nmt.training.loop import Loop
from eal_nmt.training.ranks import Ranks, join_ranks
from eal_nmt.training.request import Request
from eal_nmt.training.start import Started, start
from eal_nmt.training.updater import Updater, seed_torch
from eal_nmt.transformer import Transformer


def train(request: Request) -> tuple[torch.device, dict[str, scores.Tested]]:
    """Train or resume. Return the device and, on the first rank, each test set's scores."""
    with ExitStack() as stack:
        ranks = stack.enter_context(join_ranks(request.device))
        if ranks.count > 1:
            request.require_files("several ranks")
        with reading() as reader:
            texts = request.read(reader)
            if ranks.main:
                stack.enter_context(RunFolder(request.out).locked())
            else:
                ranks.wait()  # until the first has made the folder ready
            started = start(request, texts, reader, ranks)
            if ranks.main:
                ranks.wait()
        settings = started.record.settings.train
        more = "train.update_batches" if settings.update_batches else "train.accumulate"
        with explain_oom(
            f"Lower train.batch_tokens (now {settings.batch_tokens}) and raise {more} to match. A "
            "run that has begun takes a new batch size through --init-from and another --out."
        ):
            Loop(started, _updater(started, ranks)).train(request.to_be_continued)
        if not ranks.main or request.to_be_continued:
            return ranks.device, {}
        _say_best(started)
        with explain_oom("Use `eal translate` with a lower --batch-tokens."):
            return ranks.device, _test(started, ranks.device)


def _updater(started: Started, ranks: Ranks) -> Updater:
    settings, parent, subwords = started.record.settings, started.record.parent, started.subwords
    seed_torch(ranks.device, settings.train.seed)
    model = Transformer(settings.model, len(subwords))
    if parent is not None and not started.run.checkpoints.updates():
        model.load_state_dict(RunFolder(Path(parent["run"])).weights()[0])
    objective = Objective(model.to(ranks.device), settings, subwords.first_text_id)
    updater = Updater(objective, settings.train, ranks)
    try:  # now, and not at the first update
        backends.choose(settings.eal.backend, ranks.device, DTYPES[updater.precision])
    except RuntimeError as error:
        raise UserError(f"eal.backend: {error}") from error
    parameters = sum(parameter.numel() for parameter in model.parameters())
    say(
        f"{parameters:,} parameters, {len(subwords):,} subwords, {updater.precision} on "
        f"{ranks.device}, {counted(ranks.count, 'rank')}"
    )
    return updater


def _say_best(started: Started) -> None:
    run, update = started.run, started.run.weights_update() or 0
    unbeaten = ", the start: no update validated better" if update == 0 else ""
    say(f"{run.weights_path} holds the best weights, from update {update}{unbeaten}")
    row = next((row for row in run.rows() if row["update"] == update), {})
    best = max(run.rows(), key=lambda row: row.get("valid_bleu") or 0, default={})
    if (best.get("valid_bleu") or 0) > (row.get("valid_bleu") or 0) and best["update"] < update:
        say(
            f"note: update {best['update']}, which EAL had not yet taught, had the higher BLEU "
            f"{best['valid_bleu']:.2f}. If only BLEU counts, train with --no-eal."
        )
    for held, seen in zip(started.validation.sets, started.seen, strict=False):
        score = row.get(f"valid_bleu{held.name}")
        shown = "" if score is None else f"BLEU {score:.2f} by greedy search, "
        say(f"valid{held.name} {shown}overlap with the training text: {seen}")


def _test(started: Started, device: torch.device) -> dict[str, scores.Tested]:
    """Translate with the run's best weights, and keep the translations and scores in its folder."""
    if started.test_sets:
        say(f"note: {scores.UNRESTORED}")
    trained, tests = started.run.load(device), {}
    overlaps = started.seen[len(started.validation.sets) :]
    for held, seen in zip(started.test_sets, overlaps, strict=True):
        name = f"test{held.name}"
        texts = translate_set(trained, held, f"translating {name}")
        scored = bleu.score(texts, [held.references], started.record.settings.train.bleu_tokenizer)
        tests[name] = scores.store(started.run, held, texts, scored, seen)
        say(f"the translations are in {tests[name].translations}")
    return tests

"""`eal train` from end to end: text in, a run folder and test scores out."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch

from eal_kernels import backends
from eal_nmt.data.batches import Batches
from eal_nmt.data.corpus import Bitext, scan_bitext
from eal_nmt.data.holdout import hold_out
from eal_nmt.data.text import is_pipe, require_one_stdin
from eal_nmt.system.devices import DTYPES, choose_precision, naming_exhaustion
from eal_nmt.system.errors import UserError
from eal_nmt.objective import Objective
from eal_nmt.system.progress import counted, say
from eal_nmt.decoding.bleu import Scores
from eal_nmt.settings import Settings
from eal_nmt.training.evaluation import Validation, held_out, keep_sample, run_tests
from eal_nmt.training.loop import Loop
from eal_nmt.training.ranks import Ranks, join_ranks
from eal_nmt.runs.folder import RunFolder
from eal_nmt.training.start import Request, Started, start
from eal_nmt.training.updater import Updater, seed_torch
from eal_nmt.transformer import Transformer
from eal_nmt.decoding.translator import Translator


def train(request: Request) -> dict[str, Scores]:
    """Train, or resume, and return the scores of the test sets by name."""
    run = RunFolder(request.out)
    with ExitStack() as stack:
        ranks = stack.enter_context(join_ranks(request.device))
        if ranks.count > 1 and (pipe := next(filter(is_pipe, request.paths()), None)):
            raise UserError(f"{pipe} is a pipe, which several ranks cannot all read. Use a file.")
        with tempfile.TemporaryDirectory() as scratch:
            training, valid, test = scan_request(request, Path(scratch))
            with ranks.main_first():
                if ranks.main:
                    stack.enter_context(run.locked())
                started = start(request, training, valid, ranks)
            valid_sets, test_sets = held_out(valid), held_out(test)
        if ranks.main:
            keep_sample(run, valid_sets[0])

        settings = started.record.settings
        _require_backend(settings, ranks.device)
        batches = Batches(started.train, settings.train.batch_tokens, settings.data.temperature)
        validation = Validation(valid_sets, started.valid, settings.train)
        more = "train.update_batches" if settings.train.update_batches else "train.accumulate"
        with naming_exhaustion(
            f"Lower train.batch_tokens (now {settings.train.batch_tokens}) and raise {more} to "
            "match. A run that has begun takes a new batch size through --init-from and another "
            "--out."
        ):
            _train(request, started, training, batches, validation, ranks)
        if not ranks.main:
            return {}
        say(f"{run.weights_path} holds the best weights, from update {run.weights_update()}")
        with naming_exhaustion("Use `eal translate` with a lower --batch-tokens."):
            return run_tests(run, test_sets, ranks.device)


def scan_request(request: Request, scratch: Path) -> list[list[Bitext]]:
    """Return the corpora to train, validate and test on.

    All are checked now, so that a bad test set does not come to light days later.
    """
    require_one_stdin(request.paths())
    if len({files.links is None for files in request.train}) > 1:
        raise UserError("either every training corpus has links, or none has.")
    training, valid, test = (
        [scan_bitext(files, scratch) for files in kind]
        for kind in (request.train, request.valid, request.test)
    )
    return [training, valid, test] if valid else [*hold_out(training, scratch), test]


def _require_backend(settings: Settings, device: torch.device) -> None:
    """A backend that cannot run must not wait for the first update to say so."""
    dtype = DTYPES[choose_precision(settings.train.precision, device)]
    try:
        backends.choose(settings.eal.backend, device, dtype)
    except RuntimeError as error:
        raise UserError(f"eal.backend: {error}") from error


def _train(
    request: Request,
    started: Started,
    texts: list[Bitext],
    batches: Batches,
    validation: Validation,
    ranks: Ranks,
) -> None:
    run, settings, subwords = RunFolder(request.out), started.record.settings, started.subwords
    seed_torch(settings.train.seed)
    model = Transformer(settings.model, len(subwords))
    if request.init_from is not None and not run.checkpoints.updates():
        model.load_state_dict(RunFolder(request.init_from).weights()[0])
    model.to(ranks.device)
    objective = Objective(model, settings, subwords.first_text_id)
    updater = Updater(objective, settings.train, ranks)

    for text, corpus, share in zip(texts, started.train, batches.shares, strict=True):
        sampled = f", {share:.0%} of each epoch" if len(texts) > 1 else ""
        say(f"{text.name}: {counted(len(corpus), 'pair')}{sampled}")
    parameters = sum(parameter.numel() for parameter in model.parameters())
    say(
        f"{parameters:,} parameters, {len(subwords):,} subwords, {updater.precision} on "
        f"{ranks.device}, {counted(ranks.count, 'rank')}"
    )
    if settings.eal.enabled and settings.eal.warmup >= settings.train.max_updates:
        say(f"note: the run ends within eal.warmup ({settings.eal.warmup}), before EAL starts")
    translator = Translator(model, subwords, started.record.lengths)
    Loop(run, settings, updater, translator, batches, validation).train()

"""Compares what a GPU's fast paths give with eager PyTorch, on a few rows of a real batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import eal_kernels
from eal_kernels import accuracy, reference
from eal_nmt.batch import PAD, Batch
from eal_nmt.system.devices import DTYPES
from eal_nmt.system.errors import UserError
from eal_nmt.training.optimizers import gradients_of
from eal_nmt.training.updater import Updater

_TOKENS = 256
# Of a result's norm. Rounding stays under 1% in bf16, and a wrong kernel is off by far more.
_TOLERANCE = 0.05

Results = dict[str, Tensor]


def check(updater: Updater, batch: Batch, with_eal: bool) -> None:
    """Raise on a mismatch. No weight changes, and the next update seeds its own draws."""
    rows = max(1, _TOKENS // max(batch.source.shape[1], batch.target.shape[1]))
    small = Batch(*(tensor[:rows] for tensor in batch.tensors()))
    if updater.graphs:
        updater.graphs.drop()  # those of the other kind of update, whose memory float64 may need
    _check_kernels(updater, small.to(updater.ranks.device), with_eal)
    if updater.graphs:
        _check_replay(updater, small, with_eal)


def _check_kernels(updater: Updater, batch: Batch, with_eal: bool) -> None:
    objective, dtype = updater.objective, DTYPES[updater.precision]
    model, eal = objective.model.train(), objective.eal
    with torch.no_grad(), updater.autocast():
        source, target = model.embed(batch.source), model.embed(batch.target)
        passes = [model(source, target[:, :-1], batch.source != PAD) for _ in range(1 + with_eal)]
    remedy = "--device cpu" if eal.backend == "torch" else "--set eal.backend=torch"

    def compare(name: str, run: Callable[..., Results], tensors: list[Tensor]) -> None:
        fused = run(partial(getattr(eal_kernels, name), backend=eal.backend), tensors)
        eager = run(getattr(reference, name), tensors)
        exact = run(getattr(reference, name), [tensor.double() for tensor in tensors])
        _require_close(name, fused, exact, f"Run again with {remedy}", eager)

    def run_loss(op: Callable[..., Any], tensors: list[Tensor]) -> Results:
        return accuracy.loss_results(
            op, [*tensors, None], autocast=None if dtype == torch.float32 else dtype,
            labels=batch.labels, ignore_index=PAD, label_smoothing=objective.label_smoothing,
        )  # fmt: skip

    def run_mixup(op: Callable[..., Any], tensors: list[Tensor]) -> Results:
        return accuracy.results(
            op, tensors, tensors[2], source_mask=batch.source != PAD,
            target_mask=batch.labels != PAD, ratio=0.5, gamma=0.5, pooling=eal.pooling,
        )  # fmt: skip

    loss = "two_pass_loss" if with_eal else "linear_cross_entropy"
    compare(loss, run_loss, [*(decoded.states for decoded in passes), model.embedding.weight])
    if with_eal:
        query, key = passes[0].cross_attention[eal.layer - 1 if isinstance(eal.layer, int) else 0]
        compare("align_mixup", run_mixup, [query, key, source, target[:, 1:]])


def _check_replay(updater: Updater, batch: Batch, with_eal: bool) -> None:
    def gradient(batches: list[Batch], eager: bool) -> Results:
        updater.add_gradients(0, batches, updater.settings.batch_tokens, with_eal, eager)
        parts = [part.flatten() for part in gradients_of(updater.parameters.values())]
        return {"gradient": torch.cat(parts)}

    # The graph is captured on other words, so a replay that ignores its input is caught.
    other = batch._replace(source=batch.source.flip(1), target=batch.target.flip(1))
    gradient([other, other], eager=False)
    replayed, eager = gradient([batch], eager=False), gradient([batch], eager=True)
    _require_close("a CUDA graph", replayed, eager, "Run again with --set train.cuda_graphs=false")


def _require_close(
    what: str, results: Results, exact: Results, remedy: str, eager: Results | None = None
) -> None:
    """Allow twice the error of `eager` too, for results that are mostly rounding."""
    for name, expected in exact.items():
        size = expected.norm()
        if not size.isfinite():  # the update itself deals with an overflow or a diverged model
            continue
        rounding = (eager[name] - expected).norm().nan_to_num(0.0, 0.0) if eager else 0.0
        error = (results[name] - expected).norm()
        if not error <= _TOLERANCE * size + 2 * rounding + 1e-4:
            raise UserError(
                f"on this GPU, {what} differs from eager PyTorch: its {name} is off by "
                f"{float(error / size):.0%}. {remedy}, and report the output of "
                "`python -m eal_kernels`."
            )

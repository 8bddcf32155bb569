"""One update: forward, backward and Adam, during which the host never waits for the device."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from eal_nmt.data.batches import Batch
from eal_nmt.data.subwords import END, START
from eal_nmt.devices import DTYPES, choose_precision
from eal_nmt.objective import TERMS, Objective
from eal_nmt.settings import TrainSettings
from eal_nmt.training.graphs import GraphedPass, Pass
from eal_nmt.training.ranks import Ranks

MOST_SKIPPED_IN_A_ROW = 20
_FIRST_LOSS_SCALE = 2.0**15
_UPDATES_TO_DOUBLE_SCALE = 2000


def learning_rate(settings: TrainSettings, update: int) -> float:
    """Rise linearly to the peak, then fall as the inverse square root. Updates count from 1."""
    return settings.learning_rate * min(update / settings.warmup, (settings.warmup / update) ** 0.5)


def seed_torch(seed: int, *position: int) -> None:
    """Seed from a place in the run, so that there is no random state to save or to share."""
    torch.manual_seed(
        int(np.random.SeedSequence([seed, *position]).generate_state(1, np.uint64)[0])
    )


class Updater:
    def __init__(self, objective: Objective, settings: TrainSettings, ranks: Ranks) -> None:
        self.objective, self.settings, self.ranks = objective, settings, ranks
        device = ranks.device
        self.precision = choose_precision(settings.precision, device)
        self.parameters = dict(objective.model.named_parameters())
        self.optimizer = torch.optim.Adam(
            self.parameters.values(), betas=(0.9, 0.98), eps=1e-8, fused=True
        )
        self.loss_scale = torch.tensor(_FIRST_LOSS_SCALE, device=device)
        self.finite_streak, self.skipped_streak, self.skipped = (
            torch.zeros((), dtype=torch.int64, device=device) for _ in range(3)
        )
        # Losses and tokens for each term since the last report, over all ranks.
        self.window = torch.zeros(2, len(TERMS), dtype=torch.float64, device=device)
        self._losses = torch.zeros(len(TERMS), device=device)
        self._loss_weight = torch.ones((), device=device)

        if device.type == "cuda":
            # cuDNN's attention would build a plan for each of some 200 batch shapes.
            torch.backends.cuda.enable_cudnn_sdp(False)
        self._module: nn.Module = objective
        self._pass: Pass = self._forward_backward
        if ranks.count > 1:
            self._module = DistributedDataParallel(objective, gradient_as_bucket_view=True)
            # DDP reorders its buckets after its first backward pass, which changes how sums round.
            # With that pass spent here, a resumed run adds up as an unbroken one does.
            nothing = Batch(torch.tensor([[END]]), torch.tensor([[START, END]]))
            self._forward_backward(nothing.to(device), False)
        self._graphed = device.type == "cuda" and ranks.count == 1 and settings.cuda_graphs
        if self._graphed:
            self._pass = GraphedPass(self._forward_backward)
        if settings.compile:
            objective.compile(dynamic=True)

    def autocast(self) -> torch.autocast:
        dtype = DTYPES[self.precision]
        return torch.autocast(self.ranks.device.type, dtype, enabled=dtype != torch.float32)

    def update(self, number: int, batches: Sequence[Batch], tokens: int, with_eal: bool) -> None:
        """Take one step. `batches` are this rank's; `tokens` counts the labels of all ranks."""
        self.compute_gradients(number, batches, tokens, with_eal)
        gradients = [p.grad for p in self.parameters.values() if p.grad is not None]
        scale = self._scale()
        norm = nn.utils.get_total_norm(gradients, foreach=True) / scale
        finite = norm.isfinite() & self._losses.sum().isfinite()
        if self.settings.clip_norm:
            scale = scale * (norm / self.settings.clip_norm).clamp(min=1.0)
        # Fused Adam divides by `grad_scale`, and does nothing if `found_inf`: GradScaler's way in.
        vars(self.optimizer).update(
            grad_scale=scale if isinstance(scale, Tensor) else None, found_inf=(~finite).float()
        )
        self.optimizer.param_groups[0]["lr"] = learning_rate(self.settings, number)
        self.optimizer.step()
        self._count(finite, tokens, self.objective.terms_in_use(batches[0], with_eal))

    def compute_gradients(
        self, number: int, batches: Sequence[Batch], tokens: int, with_eal: bool
    ) -> None:
        """Leave in each parameter the gradient of the loss per token, times the loss scale."""
        self.objective.train()
        # A graph adds into the very tensors that it was captured with.
        self.optimizer.zero_grad(set_to_none=not self._graphed)
        self._losses.zero_()
        # DDP averages over the ranks, where a sum is wanted.
        self._loss_weight.fill_(self.ranks.count / tokens).mul_(self._scale())
        for index, batch in enumerate(batches):
            seed_torch(self.settings.seed, number, index * self.ranks.count + self.ranks.rank)
            hold = self._module if index + 1 < len(batches) else None
            with hold.no_sync() if isinstance(hold, DistributedDataParallel) else nullcontext():
                self._pass(batch.to(self.ranks.device), with_eal)
        if self.ranks.count > 1:
            distributed.all_reduce(self._losses)

    def _forward_backward(self, batch: Batch, with_eal: bool) -> None:
        with self.autocast():
            losses = self._module(batch, with_eal)
        (losses.sum() * self._loss_weight).backward()
        self._losses += losses.detach()

    def _scale(self) -> Tensor | float:
        return self.loss_scale if self.precision == "fp16" else 1.0

    def _count(self, finite: Tensor, tokens: int, terms: list[int]) -> None:
        self.window[0] += torch.where(finite, self._losses, 0.0)
        for term in terms:
            self.window[1, term] += finite * tokens
        self.skipped += ~finite
        # A streak that has reached the limit stays, since the host looks only now and then.
        too_many = self.skipped_streak >= MOST_SKIPPED_IN_A_ROW
        self.skipped_streak.add_(1).mul_(~finite | too_many)
        if self.precision == "fp16":
            grow = self.finite_streak.add_(1).mul_(finite) >= _UPDATES_TO_DOUBLE_SCALE
            self.loss_scale *= torch.where(finite, 1.0 + grow, 0.5)
            self.finite_streak *= ~grow

    def mean_losses(self) -> dict[str, float]:
        """Return the losses per token since the window was zeroed. This waits for the device."""
        totals = zip(TERMS, *self.window.tolist(), strict=True)
        return {name: loss / tokens for name, loss, tokens in totals if tokens}

    def _counters(self) -> dict[str, Tensor]:
        names = "loss_scale", "finite_streak", "skipped_streak", "skipped", "window"
        return {f"updater.{name}": getattr(self, name) for name in names}

    def state(self) -> dict[str, Tensor]:
        """Return all that the next update depends on."""
        tensors = self._counters()
        for name, parameter in self.parameters.items():
            tensors[f"model.{name}"] = parameter.detach()
            for kind, moment in self.optimizer.state[parameter].items():
                tensors[f"adam.{kind}.{name}"] = moment
        return tensors

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor]) -> None:
        # Checkpoints of version 0.1 have the first two terms only.
        window = tensors["updater.window"]
        window = nn.functional.pad(window, (0, len(TERMS) - window.shape[1]))
        for name, counter in self._counters().items():
            counter.copy_(window if counter is self.window else tensors[name])
        for name, parameter in self.parameters.items():
            parameter.copy_(tensors[f"model.{name}"])
            self.optimizer.state[parameter] = {
                kind: tensors[f"adam.{kind}.{name}"].to(parameter.device, copy=True)
                for kind in ("step", "exp_avg", "exp_avg_sq")
            }

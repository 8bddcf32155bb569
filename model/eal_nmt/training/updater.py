"""One update: forward, backward and a step, during which the host never waits for the device."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from eal_nmt.batch import Batch
from eal_nmt.objective import TERMS, Objective
from eal_nmt.settings import TrainSettings
from eal_nmt.system.devices import DTYPES, choose_precision, first_line, no_cudnn_attention, pinned
from eal_nmt.system.errors import UserError
from eal_nmt.training.graphs import GraphedPass, Pass, has_graphs
from eal_nmt.training.optimizers import Adam, Muon, gradients_of
from eal_nmt.training.ranks import Ranks

MOST_SKIPPED_IN_A_ROW = 20
_FIRST_LOSS_SCALE = 2.0**15
_UPDATES_TO_DOUBLE_SCALE = 2000


def learning_rate(settings: TrainSettings, update: int) -> float:
    """Rise linearly to the peak, then fall as the inverse square root. Updates count from 1."""
    return settings.learning_rate * min(update / settings.warmup, (settings.warmup / update) ** 0.5)


def seed_torch(device: torch.device, seed: int, *position: int) -> None:
    """Seed from a place in the run, so that there is no random state to save or to share."""
    mixed = int(np.random.SeedSequence([seed, *position]).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(mixed)
    if device.type == "cuda":
        torch.cuda.manual_seed(mixed)  # the current GPU's alone


class Updater:
    def __init__(self, objective: Objective, settings: TrainSettings, ranks: Ranks) -> None:
        self.objective, self.settings, self.ranks = objective, settings, ranks
        device = ranks.device
        self.precision = choose_precision(settings.precision, device)
        self.parameters = dict(objective.model.named_parameters())
        ranks.copy_from_main(self.parameters.values())
        # What is validated and stored: the weights' moving average or, with none, the weights.
        self.ema = copy.deepcopy(objective).requires_grad_(False) if settings.average else objective
        matrices = {
            name: parameter
            for name, parameter in self.parameters.items()
            if settings.optimizer == "muon" and parameter.dim() == 2 and name != "embedding.weight"
        }
        self.optimizers = (
            Adam({name: p for name, p in self.parameters.items() if name not in matrices}),
            Muon(matrices, settings.weight_decay, DTYPES[self.precision]),
        )
        self.loss_scale = torch.tensor(_FIRST_LOSS_SCALE, device=device)
        self.finite_streak, self.skipped_streak, self.skipped = (
            torch.zeros((), dtype=torch.int64, device=device) for _ in range(3)
        )
        # Each term's sum and its tokens since the last report, over all ranks.
        self._window = torch.zeros(len(TERMS), 2, dtype=torch.float64, device=device)
        # All that the host tells an update besides its batches, so that it takes one copy.
        self._numbers = torch.ones(3, device=device)
        self._per_token, self._rate, self._average_share = self._numbers

        graphed = settings.cuda_graphs and has_graphs(device)
        self.graphs = GraphedPass(device) if graphed else None
        self._largest: Batch | None = None
        # A graph adds into the very tensors that it was captured with, and ranks add up one tensor.
        self._flat = graphed or ranks.cpu_group is not None
        flattened = list(self.parameters.values()) if self._flat else []
        sizes = [*(parameter.numel() for parameter in flattened), self._window.numel()]
        self._sums = torch.zeros(sum(sizes), device=device)
        *gradients, terms = self._sums.split(sizes)
        self._terms = terms.view_as(self._window)  # of one update
        for parameter, gradient in zip(flattened, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        if settings.compile:
            objective.compile(dynamic=True)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        kind, dtype = self.ranks.device.type, DTYPES[self.precision]
        with torch.autocast(kind, dtype, dtype != torch.float32), no_cudnn_attention():
            yield

    def probe_memory(self, largest: Batch, with_eal: bool) -> None:
        """Compute and drop the largest gradient, so that a lack of memory shows now.

        Otherwise it would show only when EAL starts, which may be hours into the run.
        """
        self._largest = largest
        self.compute_gradients(0, [largest], 1, with_eal)

    def drop_graphs(self) -> None:
        """Give the graphs' memory back, and run eagerly from now on."""
        if self.graphs:
            self.graphs.drop()
        self.graphs = None

    def update(self, number: int, batches: Sequence[Batch], tokens: int, with_eal: bool) -> None:
        """Take one step. `batches` are this rank's; `tokens` counts the labels of all ranks."""
        self.compute_gradients(number, batches, tokens, with_eal)
        if self.graphs:
            self.graphs.step(self._step)
        else:
            self._step()

    def compute_gradients(
        self, number: int, batches: Sequence[Batch], tokens: int, with_eal: bool
    ) -> None:
        """Leave in each parameter the gradient of the loss per token, times the loss scale."""
        self.add_gradients(number, batches, tokens, with_eal)
        self.ranks.add_up(self._sums)

    def add_gradients(
        self,
        number: int,
        batches: Sequence[Batch],
        tokens: int,
        with_eal: bool,
        eager: bool = False,
    ) -> None:
        """The same for this rank's batches alone."""
        self.objective.train()
        share = 1 / max(1.0, self.settings.average * (number + 1))
        numbers = torch.tensor([1 / tokens, learning_rate(self.settings, max(1, number)), share])
        self._numbers.copy_(pinned(numbers, self.ranks.device), non_blocking=True)
        add_passes = partial(self._add_passes, number, batches, with_eal)
        if eager or not self.graphs:
            add_passes(self._forward_backward)
            return
        try:
            if self._largest is not None:
                self.graphs.begin(self._forward_backward, self._largest, with_eal)
            add_passes(partial(self.graphs, self._forward_backward))
            self.graphs.capture_step(self._step)
            return
        except RuntimeError as error:
            failure = first_line(error)
        # Only now, since the error's traceback held on to the memory of the failed pass.
        self.ranks.note(f"going on without CUDA graphs ({failure})")
        try:
            self.drop_graphs()
            add_passes(self._forward_backward)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:  # a broken capture can leave torch unable to go on
            raise UserError(
                f"a CUDA graph failed ({failure}), and then the pass without it "
                f"({first_line(error)}). Run again with --set train.cuda_graphs=false."
            ) from error

    def _add_passes(self, number: int, batches: Sequence[Batch], with_eal: bool, run: Pass) -> None:
        if not self._flat:
            self.objective.zero_grad()
        self._sums.zero_()
        for index, batch in enumerate(batches):
            place = index * self.ranks.count + self.ranks.rank
            seed_torch(self.ranks.device, self.settings.seed, number, place)
            run(batch, with_eal)

    def _forward_backward(self, batch: Batch, with_eal: bool) -> None:
        with self.autocast():
            losses = self.objective(batch.to(self.ranks.device), with_eal)
        (losses.total * self._per_token * self._scale()).backward()
        for name, term in losses.terms.items():
            self._terms[TERMS.index(name)].add_(torch.stack([term, losses.tokens[name]]))

    @torch.no_grad()
    def _step(self) -> None:
        weights: list[Tensor] = list(self.parameters.values())
        gradients = gradients_of(weights)
        scale = self._scale()
        norm = nn.utils.get_total_norm(gradients, foreach=True) / scale
        finite = norm.isfinite() & self._terms.sum().isfinite()
        if self.settings.clip_norm:
            scale = scale * (norm / self.settings.clip_norm).clamp(min=1.0)
        for optimizer in self.optimizers:
            optimizer.step(self._rate, scale, finite)
        if self.settings.average:
            averages: list[Tensor] = list(self.ema.parameters())
            moves = torch._foreach_sub(weights, averages)
            torch._foreach_mul_(moves, self._average_share)
            torch._foreach_add_(averages, moves)
        self._count(finite)

    def _scale(self) -> Tensor | float:
        return self.loss_scale if self.precision == "fp16" else 1.0

    def _count(self, finite: Tensor) -> None:
        self._window += torch.where(finite, self._terms, 0.0)
        self.skipped += ~finite
        # A streak that has reached the limit stays, since the host looks only now and then.
        too_many = self.skipped_streak >= MOST_SKIPPED_IN_A_ROW
        self.skipped_streak.add_(1).mul_(~finite | too_many)
        if self.precision == "fp16":
            grow = self.finite_streak.add_(1).mul_(finite) >= _UPDATES_TO_DOUBLE_SCALE
            self.loss_scale *= torch.where(finite, 1.0 + grow, 0.5)
            self.finite_streak *= ~grow

    def mean_losses(self) -> dict[str, float]:
        """Return the losses per token since `forget_losses`. This waits for the device."""
        totals = zip(TERMS, self._window.tolist(), strict=True)
        return {name: loss / tokens for name, (loss, tokens) in totals if tokens}

    def forget_losses(self) -> None:
        self._window.zero_()

    def state(self) -> dict[str, Tensor]:
        """Return all that the next update depends on."""
        counters = "loss_scale", "finite_streak", "skipped_streak", "skipped"
        tensors = {f"updater.{name}": getattr(self, name) for name in counters}
        for name, sums in zip(TERMS, self._window, strict=True):
            tensors[f"updater.window.{name}"] = sums
        tensors |= self.ema.model.state_dict(prefix="model.")
        if self.settings.average:
            tensors |= self.objective.model.state_dict(prefix="latest.")
        for optimizer in self.optimizers:
            tensors |= optimizer.state()
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(tensors[name])

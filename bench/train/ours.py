"""Our trainer, our search and the op, through the entry points that `eal` itself uses."""

from dataclasses import replace
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from bench.train.worker import Unavailable, count_parameters, finite
from bench.train.workloads import BEAM, FIRST_TEXT_ID, Decoding, Training, real_labels
from eal_kernels import align_mixup, backends
from eal_nmt.decoding.scorer import ModelScorer
from eal_nmt.decoding.search import beam_search
from eal_nmt.objective import Objective
from eal_nmt.settings import TrainSettings
from eal_nmt.system.devices import DTYPES
from eal_nmt.training.graphs import GraphedPass, Pass
from eal_nmt.training.ranks import Ranks
from eal_nmt.training.updater import Updater
from eal_nmt.transformer import Transformer


class Trainer:
    def __init__(
        self, work: Training, device: torch.device, *, eal: bool, graphs: bool = True,
        default_optimizer: bool = False,
    ) -> None:  # fmt: skip
        settings = work.settings
        self.model = Transformer(settings.model, settings.data.subwords).to(device)
        self.objective = Objective(self.model, settings, FIRST_TEXT_ID)
        train = replace(settings.train, cuda_graphs=graphs and settings.train.cuda_graphs)
        if default_optimizer:
            train = replace(train, optimizer=TrainSettings.optimizer, average=TrainSettings.average)
        self.updater = Updater(self.objective, train, Ranks(device))
        largest = max(work.batches, key=lambda batch: batch.source.numel() + batch.target.numel())
        self.updater.probe_memory(largest, eal)
        self._batches = [(batch, real_labels(batch)) for batch in work.batches]
        self._eal, self._number, self._graphed = eal, 0, self.updater.graphs is not None

    def run(self) -> None:
        self.updater.forget_losses()
        for batch, tokens in self._batches:
            self._number += 1
            self.updater.update(self._number, [batch], tokens, self._eal)

    def facts(self) -> dict[str, Any]:
        losses = self.updater.mean_losses()
        if not losses:
            raise RuntimeError("no update of the last round was finite")
        if self._graphed and not self.updater.graphs:
            raise RuntimeError("its CUDA graphs failed, and it ran without them")
        facts = {name: finite(loss) for name, loss in losses.items()}
        return facts | {"parameters": count_parameters(self.model)}


class Op:
    """The op's forward and backward passes alone, on the tensors that EAL updates hand it."""

    def __init__(self, work: Training, device: torch.device, *, backend: str) -> None:
        dtype = DTYPES[work.settings.train.precision]
        if why_not := backends.why_unavailable(backend, device, dtype):
            raise Unavailable(why_not)
        trainer = Trainer(work, device, eal=True, graphs=False)
        self._backend, self._autocast = backend, trainer.updater.autocast
        self._calls: list[tuple[list[Tensor], dict[str, Any], Tensor]] = []
        with mock.patch("eal_nmt.objective.align_mixup", self._record):
            for batch in work.batches:
                with self._autocast():
                    trainer.objective(batch.to(device), True)
        self._key = work.batches[0].to(device)
        self._pass: Pass = lambda batch, with_eal: self._forward_backward()
        if device.type == "cuda" and work.settings.train.cuda_graphs:
            self._pass = partial(GraphedPass(device), self._pass)

    def _record(self, *tensors: Tensor, **options: Any) -> Tensor:
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        source = tensors[2]
        self._calls.append((leaves, options | {"backend": self._backend}, torch.randn_like(source)))
        return source

    def _forward_backward(self) -> None:
        for leaves, options, incoming in self._calls:
            with self._autocast():
                mixed = align_mixup(*leaves, **options)
            torch.autograd.grad(mixed, leaves, incoming)

    def run(self) -> None:
        self._pass(self._key, True)

    def facts(self) -> dict[str, Any]:
        if not self._calls:
            raise RuntimeError("the objective never called the op")
        return {"calls": len(self._calls)}


class Decoder:
    def __init__(self, work: Decoding, device: torch.device) -> None:
        self.model = Transformer(work.settings.model, work.settings.data.subwords).to(device).eval()
        self.translations: list[list[int]] = []
        self._work, self._device = work, device
        # With EOS among the banned ids, a translation ends only at its limit.
        self._banned = torch.arange(FIRST_TEXT_ID, device=device)

    def run(self) -> None:
        self.translations = []
        for source, lengths in self._work.batches:
            scorer = ModelScorer(self.model, source.to(self._device))
            searched = beam_search(scorer, lengths, self._banned, BEAM)
            self.translations += [hypotheses[0].ids for hypotheses in searched]

    def facts(self) -> dict[str, Any]:
        self._work.require_lengths(self.translations)
        return {"parameters": count_parameters(self.model)}

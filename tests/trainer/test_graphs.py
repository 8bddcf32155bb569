from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from eal_nmt.data.subwords import PAD
from eal_nmt.training.graphs import GraphedPass
from eal_nmt.training.ranks import Ranks
from tests.trainer.support import label_count, random_batch, small_updater

SHAPES = [[(5, 3), (2, 7)], [(4, 4)] * 3]


def with_links(batch):
    linked = (batch.labels[:, :, None] + batch.source[:, None]) % 3 == 0
    return batch._replace(links=linked & (batch.source != PAD)[:, None])


def curve(updater, guided):
    losses = []
    for number in range(1, 9):
        batches = [random_batch(SHAPES[(number + k) // 2 % 2], 2 * number + k) for k in range(2)]
        batches = list(map(with_links, batches)) if guided else batches
        updater.update(number, batches, label_count(*batches), number > 4)
        losses.extend(updater.mean_losses().values())
    return losses


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats its ops on the tensors that it saw, with no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, _types, arguments=(), options=None):
        result = op(*arguments, **options or {})
        self.calls.append((op, arguments, options or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        Tape.replays += 1
        fresh = {}
        for op, arguments, options, result in self.calls:
            given = tree_map_only(torch.Tensor, lambda t: fresh.get(id(t), t), (arguments, options))
            for old, new in zip(
                tree_leaves(result), tree_leaves(op(*given[0], **given[1])), strict=True
            ):
                fresh[id(old)] = new


@pytest.mark.parametrize("guided", [False, True])
def test_replays_read_new_batches_and_add_to_the_live_gradients(monkeypatch, guided):
    monkeypatch.setattr("eal_nmt.losses.eager_on_cpu", lambda _: False)  # the forms that a GPU runs
    graphed = small_updater(eal__ratio=1.0)

    @contextmanager
    def capture(tape, **_):
        outputs = [graphed._losses, *(p.grad for p in graphed.parameters.values())]
        before = [tensor.clone() for tensor in outputs]
        with tape:
            yield
        torch._foreach_copy_(outputs, before)  # a real capture computes nothing

    stand_ins = {"CUDAGraph": Tape, "graph": capture, "stream": nullcontext}
    for name in ("Stream", "current_stream", "graph_pool_handle", "synchronize", *stand_ins):
        monkeypatch.setattr(torch.cuda, name, stand_ins.get(name, Mock()))
    monkeypatch.setattr(Tape, "replays", 0)
    graphed._graphed, graphed._pass = True, GraphedPass(graphed._forward_backward)
    expected = curve(small_updater(eal__ratio=1.0), guided)
    assert curve(graphed, guided) == pytest.approx(expected, abs=1e-6)
    assert Tape.replays == 16 - 2 * len(SHAPES)  # each shape runs eagerly once in each phase


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
@pytest.mark.parametrize("all_terms", [False, True])
def test_cuda_graphs_change_no_loss(precision, all_terms):
    values = {"model__dropout": 0.1, "train__precision": precision, "eal__kl": float(all_terms)}
    ranks = Ranks(torch.device("cuda", 0))
    eager, graphed = (small_updater(ranks, train__cuda_graphs=on, **values) for on in (False, True))
    assert curve(graphed, all_terms) == pytest.approx(curve(eager, all_terms), abs=1e-3)

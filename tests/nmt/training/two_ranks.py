"""Run under torchrun: saves the gradient that uneven batches on two ranks reduce to."""

import sys
from unittest.mock import Mock

import pytest
import torch
from safetensors.torch import save_file

from eal_nmt.batch import Batch
from eal_nmt.training.ranks import join_ranks
from eal_nmt.training.updater import Updater
from tests.nmt.support import (
    flat_gradient,
    label_count,
    random_batch,
    small_objective,
    small_settings,
)
from tests.nmt.training.fake_gpu import FakeGpu

JOINED = random_batch([(5, 3), (2, 7), (9, 8), (1, 1), (12, 14), (3, 2), (6, 6)])
ROWS = [[slice(0, 1), slice(1, 5)], [slice(5, 6), slice(6, 7)]]  # by rank, then accumulated


def gradient(ranks, times):
    objective = small_objective(eal__ratio=1.0)
    objective.model.embedding.weight.data += ranks.rank  # the first rank's weights must prevail
    updater = Updater(objective, small_settings().train, ranks)
    batches = [Batch(JOINED.source[rows], JOINED.target[rows]) for rows in ROWS[ranks.rank]]
    for _ in range(times):
        updater.compute_gradients(1, batches, label_count(JOINED), True)
    return flat_gradient(objective)


if __name__ == "__main__":
    with join_ranks("cpu") as ranks, pytest.MonkeyPatch.context() as patch:
        gradients = {"eager": gradient(ranks, 1)}
        gpu = FakeGpu(patch)
        # The second rank captures in the first update, and the first in the second.
        gradients |= {"graphed": gradient(ranks, 3), "replays": torch.tensor(gpu.replays)}
        if ranks.rank == 1:
            patch.setattr(torch.cuda, "graph", Mock(side_effect=RuntimeError("no capture")))
        gradients["mixed"] = gradient(ranks, 2)
        save_file(gradients, f"{sys.argv[1]}/{ranks.rank}")

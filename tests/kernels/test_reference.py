"""The oracle itself, against the equations worked out with no tensor algebra."""

import math

import pytest
import torch

from eal_kernels import reference


@pytest.mark.parametrize(
    ("pooling", "logits"), [("mean", (2, -0.5)), ("max", (3, 2)), ("min", (1, -3))]
)
def test_the_reference_follows_equations_6_to_8(pooling, logits):
    # Two heads of width 4, so the scale is 1/2. The heads' logits are (1, 3) and (2, -3).
    key = torch.tensor([[1.0, 1, 0, 0], [0, 0, 0, 3]]).expand(1, 2, 2, 4)
    query = torch.tensor(
        [[[1.0, 1, 5, 5], [5, 5, 5, 2]], [[4, 0, 5, 5], [5, 5, 5, -2]], [[9, 9, 9, 9]] * 2]
    )[None]
    mixed = reference.align_mixup(
        query,
        key,
        torch.tensor([[[10.0], [20.0]]]),
        torch.tensor([[[100.0], [200.0], [900.0]]]),
        source_mask=torch.tensor([[True, False]]),
        target_mask=torch.tensor([[True, True, False]]),
        ratio=1.0,
        pooling=pooling,
    )
    first, second = map(math.exp, logits)
    aligned = (100 * first + 200 * second) / (first + second)
    assert mixed.flatten().tolist() == pytest.approx([0.9 * 10 + 0.1 * aligned, 20])


def test_the_reference_mixes_a_fifth_of_the_positions():
    torch.manual_seed(0)
    ones = torch.ones(100, 100, 1, 1)
    mixed = reference.align_mixup(ones, ones, torch.zeros(100, 100, 1), ones[..., 0])
    assert (mixed != 0).float().mean().item() == pytest.approx(0.2, abs=0.012)

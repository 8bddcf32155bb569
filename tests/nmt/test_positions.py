import math

import pytest
import torch

from eal_nmt import positions
from eal_nmt.batch import PAD
from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError
from tests.nmt.support import random_batch, small_objective

CPU = torch.device("cpu")


def test_neighbouring_dimensions_of_queries_and_keys_turn_by_their_position():
    projected = torch.randn(2, 5, 3 * 8, generator=torch.Generator().manual_seed(0))
    rotated = positions.rotate(projected, positions.rows(positions.rotations, 3, 5, 8, 2, CPU))
    expected = projected.clone()
    for place in range(5):
        for column in range(0, 16, 2):
            angle = (3 + place) * 100 ** -(column % 4 / 4)
            x, y = projected[:, place, column], projected[:, place, column + 1]
            expected[:, place, column] = x * math.cos(angle) - y * math.sin(angle)
            expected[:, place, column + 1] = x * math.sin(angle) + y * math.cos(angle)
    torch.testing.assert_close(rotated, expected)


@pytest.mark.parametrize(("kind", "is_relative"), [("rotary", True), ("sinusoidal", False)])
def test_only_distances_matter_to_a_rotary_encoder(kind, is_relative):
    model, ids = small_objective(model__positions=kind).model, random_batch([(6, 1)]).source
    shifted = torch.cat([torch.full((1, 4), PAD), ids], dim=1)
    here, later, backwards = (
        model.encode(model.embed(source), source != PAD) for source in (ids, shifted, ids.flip(1))
    )
    assert torch.allclose(here, later[:, 4:], atol=1e-5) == is_relative
    assert not torch.allclose(here, backwards.flip(1), atol=1e-2)


def test_a_table_is_built_once_and_serves_training_after_a_search():
    with torch.inference_mode():
        in_search = positions.rows(positions.rotations, 40, 1, 6, 1, CPU)
    in_training = positions.rows(positions.rotations, 0, 50, 6, 1, CPU)
    assert in_training[40].data_ptr() == in_search.data_ptr()
    projected = torch.ones(1, 50, 18, requires_grad=True)
    positions.rotate(projected, in_training).square().sum().backward()
    torch.testing.assert_close(projected.grad, 2 * projected)


def test_heads_of_an_odd_width_are_refused_with_the_way_out():
    with pytest.raises(UserError, match=r"even width, not 25.*model\.positions=sinusoidal"):
        Settings.from_values({"model.width": 100})

import numpy as np
import pytest

from eal_nmt.alignment.interface import Alignment
from eal_nmt.alignment.scores import pair_score

SOURCE = "Ein Hund sieht Anna."


def score(target):
    """The score if each word is surely linked to the one at its place."""
    pair = SOURCE.split(), target.split()
    return pair_score(pair, Alignment(set(), np.eye(*map(len, pair))))


@pytest.mark.parametrize(
    "copy",
    [SOURCE, "Ein Hund sieht Anna .", f"{SOURCE} (1)", SOURCE.upper(), "Ein Hund sieht", ""],
)
def test_a_near_copy_scores_nothing_however_well_it_is_linked(copy):
    assert score(copy) == 0


def test_a_name_on_both_sides_costs_nothing():
    assert score("A dog sees Anna.") == 1

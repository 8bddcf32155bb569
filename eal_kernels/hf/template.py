"""Tell a prompt's own text from the template that all examples share."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from torch import Tensor

from eal_kernels.hf.turns import Turn

Bigrams = frozenset[tuple[int, int]]

_EDGE = -1  # stands before and after a prompt, so that a prefix of one token is a bigram too
_LEAST_EXAMPLES = 8  # Fewer would often share a word by chance.


class Template:
    """The token bigrams that every example's prompt has, before, after or within its own text.

    They are those of the batch. A small batch is compared with the examples just before it too.
    """

    def __init__(self) -> None:
        self._examples: list[Bigrams] = []  # distinct, the newest first
        self._shared: Bigrams = frozenset()
        self._fixed = False

    @property
    def examples(self) -> int:
        """How many different examples were compared. One alone shares all of its text."""
        return len(self._examples)

    def fix(self, examples: Sequence[Bigrams]) -> None:
        """Take the template of a whole dataset, which then holds for any batch."""
        self.observe(examples)
        self._fixed = bool(examples)

    def observe(self, examples: Sequence[Bigrams]) -> None:
        if examples and not self._fixed:
            count = max(len(set(examples)), _LEAST_EXAMPLES)
            self._examples = list(dict.fromkeys([*examples, *self._examples]))[:count]
            self._shared = frozenset.intersection(*self._examples)

    def positions(self, ids: Tensor, turns: Sequence[Turn]) -> set[int]:
        """Return where the template's tokens stand in a batch."""
        tokens = ids.flatten().tolist()
        positions: set[int] = set()
        for turn in turns:
            for index, bigram in enumerate(_bigrams(tokens, turn)):
                if bigram in self._shared:
                    positions.update(turn.prompt[max(0, index - 1) : index + 1])
        return positions


def bigrams_of_examples(ids: Tensor, turns: Sequence[Turn]) -> list[Bigrams]:
    tokens = ids.flatten().tolist()
    return [
        frozenset(bigram for turn in example for bigram in _bigrams(tokens, turn))
        for _, example in groupby(turns, lambda turn: turn.example)
    ]


def _bigrams(tokens: Sequence[int], turn: Turn) -> list[tuple[int, int]]:
    return list(pairwise([_EDGE, *(tokens[position] for position in turn.prompt), _EDGE]))

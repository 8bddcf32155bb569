"""Tell a prompt's own text from the template that the examples share."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from torch import Tensor

from eal_kernels.hf.turns import Turn

Bigram = tuple[int, int]

_EDGE = -1  # stands before and after a prompt, so that a prefix of one token is a bigram too
_LEAST_PROMPTS = 8  # Fewer would often share a word by chance.
_MOST = 2 / 3  # Not all, since a few prompts may be truncated or have another system message.


class Prompt(NamedTuple):
    bigrams: frozenset[Bigram]
    is_first: bool  # of its example, and so with the system message, if there is one


class Template:
    """The token bigrams that most prompts have, before, after or within their own text.

    They are those of the batch. A small batch is compared with the prompts just before it too.
    """

    def __init__(self) -> None:
        # The latest distinct prompts that start an example, and those of later turns.
        self._firsts: list[Prompt] = []
        self._laters: list[Prompt] = []
        self._shared: set[Bigram] = set()
        self._fixed = False

    @property
    def prompts(self) -> int:
        """How many different prompts were compared. One alone shares all of its text."""
        return len(self._firsts) + len(self._laters)

    def fix(self, prompts: Sequence[Prompt]) -> None:
        """Take the template of a whole dataset, which then holds for any batch."""
        self.observe(prompts)
        self._fixed = bool(prompts)

    def observe(self, prompts: Sequence[Prompt]) -> None:
        if not self._fixed:
            self._firsts = _latest([new for new in prompts if new.is_first], self._firsts)
            self._laters = _latest([new for new in prompts if not new.is_first], self._laters)
            self._shared = _common(self._firsts) | _common(self._laters)

    def positions(self, ids: Tensor, turns: Sequence[Turn]) -> set[int]:
        """Return where the template's tokens stand in a batch."""
        tokens = ids.flatten().tolist()
        positions: set[int] = set()
        for turn in turns:
            for index, bigram in enumerate(_bigrams(tokens, turn)):
                if bigram in self._shared:
                    positions.update(turn.prompt[max(0, index - 1) : index + 1])
        return positions


def read_prompts(ids: Tensor, turns: Sequence[Turn]) -> list[Prompt]:
    tokens, examples_before = ids.flatten().tolist(), [None, *(turn.example for turn in turns)]
    return [
        Prompt(frozenset(_bigrams(tokens, turn)), is_first=turn.example != before)
        for turn, before in zip(turns, examples_before, strict=False)
    ]


def _bigrams(tokens: Sequence[int], turn: Turn) -> list[Bigram]:
    return list(pairwise([_EDGE, *(tokens[position] for position in turn.prompt), _EDGE]))


def _latest(new: Sequence[Prompt], earlier: Sequence[Prompt]) -> list[Prompt]:
    return list(dict.fromkeys([*new, *earlier]))[: max(len(set(new)), _LEAST_PROMPTS)]


def _common(prompts: Sequence[Prompt]) -> set[Bigram]:
    counts = Counter(chain.from_iterable(prompt.bigrams for prompt in prompts))
    return {bigram for bigram, count in counts.items() if count > _MOST * len(prompts)}

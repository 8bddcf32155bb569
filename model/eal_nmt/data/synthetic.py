"""A made-up language and its English, with known links: the corpus of `eal demo`.

The language puts the verb last, adjectives and articles after their noun, and postpositions where
English has prepositions, so a model has to reorder to translate it.
"""

import random
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import naming_failures, write_whole

_NOUNS = [
    "baker", "bird", "boat", "bridge", "cat", "child", "cloud", "dog", "doctor", "farmer", "fox",
    "garden", "goat", "horse", "house", "king", "lamp", "letter", "market", "mill", "queen",
    "river", "sailor", "singer", "stone", "teacher", "tower", "tree", "village", "wolf",
]  # fmt: skip
_ADJECTIVES = ["big", "brave", "dark", "green", "happy", "quiet", "red", "slow", "tall", "young"]
_VERBS = ["builds", "calls", "carries", "draws", "finds", "greets", "hears", "likes", "sees"]
_PREPOSITIONS = ["behind", "beside", "near", "under", "with"]
_ARTICLES = ["a", "the", "this", "every"]
_ADVERBS = ["never", "often", "sometimes"]


def _invent_words() -> dict[str, str]:
    english = [*_NOUNS, *_ADJECTIVES, *_VERBS, *_PREPOSITIONS, *_ARTICLES, *_ADVERBS, "because"]
    syllables = [consonant + vowel for consonant in "kmnprstvz" for vowel in "aeiou"]
    words = [first + second for first in syllables for second in syllables]
    return dict(zip(english, random.Random(0).sample(words, len(english)), strict=True))


DICTIONARY = _invent_words() | {".": "."}


class Pair(NamedTuple):
    source: str
    target: str
    links: str  # Pharaoh: source-target, from 0


class _Word:
    """One use of a word. It is the same object on both sides, which is what gives the links."""

    def __init__(self, english: str) -> None:
        self.english = english


_Phrase = tuple[list[_Word], list[_Word]]  # in the source's order, and in the target's


def _pick(rng: random.Random, words: list[str], count: int = 1) -> list[_Word]:
    return [_Word(word) for word in rng.sample(words, count)]


def _noun_phrase(rng: random.Random, nested: bool = False) -> _Phrase:
    article, noun = _pick(rng, _ARTICLES), _pick(rng, _NOUNS)
    adjectives = _pick(rng, _ADJECTIVES, rng.choice([0, 0, 1, 1, 2]))
    source, target = noun + adjectives[::-1] + article, article + adjectives + noun
    if nested or rng.random() > 0.25:
        return source, target
    place, preposition = _noun_phrase(rng, nested=True), _pick(rng, _PREPOSITIONS)
    return place[0] + preposition + source, target + preposition + place[1]


def _clause(rng: random.Random) -> _Phrase:
    subject, thing = _noun_phrase(rng), _noun_phrase(rng)
    verb, adverb = _pick(rng, _VERBS), _pick(rng, _ADVERBS, rng.choice([0, 0, 1]))
    return subject[0] + thing[0] + verb + adverb, subject[1] + adverb + verb + thing[1]


def _pair(rng: random.Random) -> Pair:
    source, target = _clause(rng)
    if rng.random() < 0.2:
        reason, because = _clause(rng), [_Word("because")]
        source, target = reason[0] + because + source, target + because + reason[1]
    stop = _Word(".")
    source, target = [*source, stop], [*target, stop]
    return Pair(
        " ".join(DICTIONARY[word.english] for word in source),
        " ".join(word.english for word in target),
        " ".join(f"{index}-{target.index(word)}" for index, word in enumerate(source)),
    )


def generate(count: int, seed: int = 0) -> list[Pair]:
    """Return distinct pairs, so that any split of them keeps the test set unseen."""
    rng = random.Random(seed)
    pairs: dict[Pair, None] = {}
    while len(pairs) < count:
        pairs[_pair(rng)] = None
    return list(pairs)


def write_corpus(folder: Path, sizes: dict[str, int]) -> None:
    """Write NAME.src, NAME.tgt and NAME.links for each named part."""
    with naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
    pairs = iter(generate(sum(sizes.values())))
    for name, size in sizes.items():
        columns = zip(*islice(pairs, size), strict=True)
        for suffix, lines in zip(("src", "tgt", "links"), columns, strict=True):
            path, content = folder / f"{name}.{suffix}", as_bytes(lines)
            if path.exists() and path.read_bytes() != content:
                raise UserError(f"{path} exists and holds other text. Choose another --out.")
            write_whole(path, content)

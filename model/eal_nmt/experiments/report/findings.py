"""What a model shows on sample text: translations, attention, and how close its embeddings are."""

import unicodedata
from collections import Counter
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch

from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.extraction import Aligned, extract_links
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.alignment.statistical import estimation
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.subwords import WORD_START, Subwords
from eal_nmt.translation.translator import SearchSettings, Translator

PAIRS = 1000
TRANSLATIONS = 8
HEAT_MAPS = 2
_MOST_DRAWN_WORDS = 25
_MOST_ALIGNED_SUBWORDS = 250
_MOST_WORD_PAIRS = 300

_Word = tuple[int, ...]


class HeatMap(NamedTuple):
    source: list[str]
    target: list[str]
    aligned: Aligned


class Findings(NamedTuple):
    translations: list[tuple[str, str, str]]  # source, reference and the model's
    reading: Reading
    heat_maps: list[HeatMap]
    aligned: dict[tuple[str, str], float]  # similarity, from the most often linked pair down
    random: list[float]  # the same words with other partners


def examine(translator: Translator, reading: Reading, sample: HeldOut) -> Findings:
    subwords = translator.subwords
    first = islice(zip(sample.sources, sample.references, strict=True), PAIRS)
    lines = [pair for pair in first if all(map(str.strip, pair))]
    shown = lines[:TRANSLATIONS]
    sources = [source for source, _ in shown]
    translated = translator.translate(sources, sample.language, SearchSettings(), lambda _: None)

    encoded = (subwords.encode(pair) for pair in lines)
    pairs = [
        (_words(source, subwords), _words(target, subwords))
        for source, target in encoded
        if source and target and max(len(source), len(target)) <= _MOST_ALIGNED_SUBWORDS
    ]
    drawn = [pair for pair in pairs if max(map(len, pair)) <= _MOST_DRAWN_WORDS][:HEAT_MAPS]
    weighed = RunAligner(translator.trained, sample.language, reading).weigh_encoded(drawn)
    aligned = [extract_links(*views, None) for views in weighed]
    heat_maps = [
        HeatMap([_text(w, subwords) for w in source], [_text(w, subwords) for w in target], found)
        for (source, target), found in zip(drawn, aligned, strict=True)
    ]
    translations = [(*pair, ours.text) for pair, ours in zip(shown, translated, strict=True)]
    return Findings(translations, reading, heat_maps, *_similarities(translator, pairs))


def _text(word: _Word, subwords: Subwords) -> str:
    return subwords.decode(list(word))


def _words(ids: list[int], subwords: Subwords) -> list[_Word]:
    """Group the subwords of raw text: punctuation stands apart, as does each Chinese subword."""

    def in_spaced_word(character: str) -> bool:
        wide = unicodedata.east_asian_width(character) == "W" and "HANGUL" not in unicodedata.name(
            character, ""
        )
        return unicodedata.category(character)[0] in "LMN" and not wide

    characters: list[list[int]] = []  # a subword, or the bytes of one character
    for index in ids:
        if characters and subwords.continues_character(index):
            characters[-1].append(index)
        else:
            characters.append([index])
    words: list[_Word] = []
    before = "."
    for own in characters:
        text, starts = subwords.decode(own), subwords.pieces[own[0]].startswith(WORD_START)
        joined = text and in_spaced_word(before[-1:] or ".") and in_spaced_word(text[0])
        if words and not starts and (joined or not before):
            words[-1] += tuple(own)
        else:
            words.append(tuple(own))
        before = text
    return words


@torch.inference_mode()
def _similarities(
    translator: Translator, pairs: list[tuple[list[_Word], list[_Word]]]
) -> tuple[dict[tuple[str, str], float], list[float]]:
    """The paper's Figure 2. A statistical aligner pairs the words, so no model picks its own."""
    subwords, embedding = translator.subwords, translator.model.embedding.weight
    lines = [
        (" ".join("+".join(map(str, w)) for w in x), " ".join("+".join(map(str, w)) for w in y))
        for x, y in pairs
    ]
    _, found = estimation.train_and_apply(lines, METHODS["diagonal"], "intersection")
    counts = Counter(
        (source[i], target[j])
        for (source, target), (links, _) in zip(pairs, found, strict=True)
        for i, j in sorted(links)
    )

    def comparable(source: _Word, target: _Word) -> bool:
        # One embedding serves both languages, so a shared subword is alike by construction.
        worded = all(any(map(str.isalpha, _text(word, subwords))) for word in (source, target))
        return worded and not set(source) & set(target)

    def similarity(source: _Word, target: _Word) -> float:
        first, second = (embedding[list(word)].mean(0) for word in (source, target))
        return (1 + float(torch.cosine_similarity(first, second, dim=0))) / 2

    linked = [pair for pair, count in counts.most_common() if count > 1 and comparable(*pair)]
    linked = linked[:_MOST_WORD_PAIRS]
    orders = (np.random.default_rng(seed).permutation(len(linked)) for seed in range(5))
    others = [(linked[i][0], linked[j][1]) for i, j in chain(*map(enumerate, orders))]
    return (
        {(_text(x, subwords), _text(y, subwords)): similarity(x, y) for x, y in linked},
        [similarity(*pair) for pair in others if pair not in counts and comparable(*pair)],
    )

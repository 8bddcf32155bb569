"""What a model shows on sample text: translations, word links, and how close its embeddings are."""

from collections import Counter
from itertools import chain, islice
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from eal_nmt.alignment.aligner import raw_words
from eal_nmt.alignment.interface import Alignment, WordPair
from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.data.holdout import HeldOut
from eal_nmt.experiments.gold_set import rough_links
from eal_nmt.runs.folder import TrainedModel
from eal_nmt.translation.options import Options
from eal_nmt.translation.pipeline import Pipeline

PAIRS = 1000
TRANSLATIONS = 8
HEAT_MAPS = 2
_MOST_DRAWN_WORDS = 25
_MOST_CHARACTERS = 1000  # of a side whose words are linked
_MOST_WORD_PAIRS = 300


class Findings(NamedTuple):
    translations: list[tuple[str, str, str]]  # source, reference and the model's
    reading: Reading
    heat_maps: list[tuple[WordPair, Alignment]]
    aligned: dict[tuple[str, str], float]  # similarity, from the most often linked pair down
    random: list[float]  # the same words with other partners

    def means(self) -> tuple[float, float]:
        return fmean(self.aligned.values()), fmean(self.random)


class Subject(NamedTuple):
    """A run, or an arm of a comparison."""

    name: str
    settings: dict[str, Any]
    curves: list[list[dict[str, Any]]]  # the log of each seed
    findings: Findings | None  # from the first seed, if its weights and some text are at hand

    def series(self, key: str) -> dict[int, list[float]]:
        """Return by update the seeds' values for a key of the log."""
        by_update: dict[int, list[float]] = {}
        for row in chain(*self.curves):
            if row.get(key) is not None:
                by_update.setdefault(row["update"], []).append(row[key])
        return by_update


def examine(trained: TrainedModel, reading: Reading, sample: HeldOut) -> Findings:
    first = islice(zip(sample.sources, sample.references, strict=True), PAIRS)
    lines = [pair for pair in first if all(map(str.strip, pair))]
    shown = lines[:TRANSLATIONS]
    pipeline = Pipeline(trained, Options(to=sample.language, restore=False))
    translated = pipeline.translate([source for source, _ in shown])
    translations = [(*pair, ours.text) for pair, ours in zip(shown, translated, strict=True)]

    short = (pair for pair in lines if max(map(len, pair)) <= _MOST_CHARACTERS)
    pairs: list[WordPair] = [pair for pair in raw_words(short) if all(pair)]
    drawn = [pair for pair in pairs if max(map(len, pair)) <= _MOST_DRAWN_WORDS][:HEAT_MAPS]
    aligner = RunAligner(trained, sample.language, reading)
    heat_maps = list(zip(drawn, aligner.align_words(drawn), strict=True))
    return Findings(translations, reading, heat_maps, *_similarities(aligner, pairs))


@torch.inference_mode()
def _similarities(
    aligner: RunAligner, pairs: list[WordPair]
) -> tuple[dict[tuple[str, str], float], list[float]]:
    """The paper's Figure 2. A statistical aligner pairs the words, so that no model picks them."""
    counts = Counter(
        (source[i], target[j])
        for (source, target), links in zip(pairs, rough_links(pairs), strict=True)
        for i, j in sorted(links)
    )
    lines, subwords = list(chain(*pairs)), dict[str, list[int]]()
    for words, (ids, spans) in zip(lines, aligner.encode(lines, False), strict=True):
        for word, span in zip(words, spans, strict=True):
            subwords.setdefault(word, ids[span.start : span.stop])

    def comparable(source: str, target: str) -> bool:
        # One embedding serves both languages, so a shared subword is alike by construction.
        have_letters = any(map(str.isalpha, source)) and any(map(str.isalpha, target))
        return have_letters and set(subwords[source]).isdisjoint(subwords[target])

    def similarity(*pair: str) -> float:
        first, second = (aligner.model.embedding.weight[subwords[word]].mean(0) for word in pair)
        return (1 + float(torch.cosine_similarity(first, second, dim=0))) / 2

    linked = [pair for pair, count in counts.most_common() if count > 1 and comparable(*pair)]
    linked = linked[:_MOST_WORD_PAIRS]
    orders = (np.random.default_rng(seed).permutation(len(linked)) for seed in range(5))
    others = [(linked[i][0], linked[j][1]) for i, j in chain(*map(enumerate, orders))]
    return (
        {pair: similarity(*pair) for pair in linked},
        [similarity(*pair) for pair in others if pair not in counts and comparable(*pair)],
    )

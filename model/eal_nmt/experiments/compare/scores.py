"""Scores many rows on one set. Its references and each row's translations are counted once."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import CHRF

from eal_nmt.bleu import bleu_metric, composed
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.overlap import Overlap
from eal_nmt.experiments.compare.languages import Languages
from eal_nmt.runs.rows import Row, pivot_key, set_key

_RESAMPLES, _SEED = 1000, 12345  # sacrebleu's, so that p is what it would print


class Scores(NamedTuple):
    bleu: float
    chrf: float
    resampled: np.ndarray  # the BLEU of each bootstrap sample
    right_language: float | None = None  # in percent of the lines, for a zero-shot direction
    pivot_bleu: float | None = None

    def p_value(self, other: "Scores") -> float:
        """Return the probability of so large a difference between equally good systems."""
        if self.bleu == other.bleu:
            return 1.0
        differences = np.abs(self.resampled - other.resampled)
        extreme = differences - differences.mean() > abs(self.bleu - other.bleu)
        return (1 + int(extreme.sum())) / (1 + _RESAMPLES)


class ScoredSet:
    def __init__(
        self, held: HeldOut, overlap: Overlap, tokenizer: str, languages: Languages | None = None
    ) -> None:
        self.held, self.overlap, self.languages = held, overlap, languages
        self.direction = languages and languages.direction(held)
        self.zero_shot = bool(self.direction and self.direction.zero_shot)
        self.pivot = self.direction.pivot if self.direction else None
        self._bleu, self._chrf = bleu_metric(held.references, tokenizer), CHRF()

    def signatures(self) -> str:
        """They are known once a row has been scored."""
        return f"BLEU: `{self._bleu.get_signature()}`. chrF: `{self._chrf.get_signature()}`."

    def in_right_language(self, lines: Sequence[str]) -> float | None:
        if not (self.languages and self.zero_shot):
            return None
        return 100 * self.languages.identify(lines).count(self.held.language) / len(lines)

    def score(self, rows: Sequence[Row]) -> list[Scores]:
        metrics, references = (self._bleu, self._chrf), [list(composed(self.held.references))]
        for metric in metrics:
            metric._ref_cache = metric._cache_references(references)
        scores = list(map(self._score, rows))
        for metric in metrics:
            metric._ref_cache = None  # tens of megabytes for each thousand lines
        return scores

    def _score(self, row: Row) -> Scores:
        lines = row.translations[set_key(self.held)]
        pivoted = row.translations.get(pivot_key(self.held, self.pivot)) if self.pivot else None
        counts = self._bleu_counts(lines)
        return Scores(
            self._bleu_of(counts.sum(0)),
            self._chrf.corpus_score(list(composed(lines)), None).score,
            np.array([self._bleu_of(sums) for sums in self._draws @ counts]),
            self.in_right_language(lines),
            self._bleu_of(self._bleu_counts(pivoted).sum(0)) if pivoted else None,
        )

    @cached_property
    def _draws(self) -> np.ndarray:
        """How often each bootstrap sample has each line."""
        lines = len(self.held.references)
        samples = np.random.default_rng(_SEED).choice(lines, (_RESAMPLES, lines))
        return np.stack([np.bincount(sample, minlength=lines) for sample in samples]).astype("u1")

    def _bleu_counts(self, lines: Sequence[str]) -> np.ndarray:
        return np.array(self._bleu._extract_corpus_statistics(list(composed(lines)), None))

    def _bleu_of(self, sums: np.ndarray) -> float:
        return float(self._bleu._compute_score_from_stats(sums.tolist()).score)

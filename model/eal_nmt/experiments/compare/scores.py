"""Scores many rows on one set."""

from collections.abc import Sequence
from typing import NamedTuple

from sacrebleu.metrics import CHRF

from eal_nmt.bleu import PairedBootstrap, Resampled, composed
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.overlap import Overlap
from eal_nmt.experiments.compare.languages import Languages
from eal_nmt.runs.rows import Row, pivot_key, set_key


class Scores(NamedTuple):
    bleu: float
    chrf: float
    resampled: Resampled
    right_language: float | None = None  # in percent of the lines, for a zero-shot direction
    pivot_bleu: float | None = None


class ScoredSet:
    def __init__(
        self, held: HeldOut, overlap: Overlap, tokenizer: str, languages: Languages | None = None
    ) -> None:
        self.held, self.overlap, self.languages = held, overlap, languages
        self.direction = languages.direction(held) if languages else None
        self.zero_shot = self.direction is not None and self.direction.zero_shot
        self.pivot = self.direction.pivot if self.direction else None
        self._bootstrap, self._chrf = PairedBootstrap(held.references, tokenizer), CHRF()

    def signatures(self) -> str:
        """They are known once a row has been scored."""
        bleu, chrf = self._bootstrap.metric.get_signature(), self._chrf.get_signature()
        return f"BLEU: `{bleu}`. chrF: `{chrf}`."

    def in_right_language(self, lines: Sequence[str]) -> float | None:
        if not (self.languages and self.zero_shot):
            return None
        return 100 * self.languages.identify(lines).count(self.held.language) / len(lines)

    def score(self, rows: Sequence[Row]) -> list[Scores]:
        self._chrf._ref_cache = self._chrf._cache_references([list(composed(self.held.references))])
        scores = list(map(self._score, rows))
        self._chrf._ref_cache = None  # tens of megabytes for each thousand lines
        return scores

    def _score(self, row: Row) -> Scores:
        lines = row.translations[set_key(self.held)]
        pivoted = row.translations.get(pivot_key(self.held, self.pivot)) if self.pivot else None
        resampled = self._bootstrap.resample(lines)
        return Scores(
            resampled.bleu,
            self._chrf.corpus_score(list(composed(lines)), None).score,
            resampled,
            self.in_right_language(lines),
            self._bootstrap.resample(pivoted).bleu if pivoted else None,
        )

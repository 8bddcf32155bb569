"""BLEU and chrF, by sacrebleu."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import regex
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric
from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp

from eal_nmt.data.formats.lines import in_chunks
from eal_nmt.system.errors import UserError

_HAN = regex.compile("[\u3400-\u9fff]")  # what the `zh` tokenizer cuts
# The other scripts with no spaces between words. Unicode's class SA has Thai and its neighbours.
_OTHER_UNSPACED = regex.compile(
    r"[\p{Line_Break=SA}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Tibetan}\p{Javanese}"
    r"\U00020000-\U0003ffff"
    r"\p{Balinese}\p{Batak}\p{Buginese}\p{Tangut}\p{Nushu}]|\p{Ethiopic}(?=\p{Ethiopic}{0,12}፡)"
)
_LINES_AT_ONCE = 200
_RESAMPLES, _SEED = 1000, 12345  # sacrebleu's, so that p is what it would print


class Scores(NamedTuple):
    bleu: float
    chrf: float
    signature: str  # BLEU's
    chrf_signature: str

    def __str__(self) -> str:
        return (
            f"BLEU {self.bleu:.2f}  {self.signature}\nchrF {self.chrf:.2f}  {self.chrf_signature}"
        )


def default_tokenizer(references: Iterable[str]) -> str:
    """Return `13a`, unless the script has no spaces and `13a` would take sentences for words."""
    han = other = size = 0
    for text in map("".join, in_chunks(references, 2**14)):
        han, other = han + len(_HAN.findall(text)), other + len(_OTHER_UNSPACED.findall(text))
        size += len(text)
    if 3 * (han + other) <= size:
        return "13a"
    return "zh" if han > 10 * other else "char"


def bleu(
    hypotheses: Iterable[str], references: Iterable[str], tokenizer: str | None = None
) -> float:
    return _measure(bleu_metric(references, tokenizer), hypotheses, [references])[0]


def score(
    hypotheses: Iterable[str], references: Sequence[Iterable[str]], tokenizer: str | None = None
) -> Scores:
    """Score against one text of references or several. Each text is read more than once."""
    value, signature = _measure(bleu_metric(references[0], tokenizer), hypotheses, references)
    chrf, chrf_signature = _measure(CHRF(), hypotheses, references)
    return Scores(value, chrf, signature, chrf_signature)


def _measure(
    metric: Metric, hypotheses: Iterable[str], references: Sequence[Iterable[str]]
) -> tuple[float, str]:
    """Sum sacrebleu's counts part by part. Its own call holds the n-grams of all lines at once."""
    rows = zip(*map(composed, (hypotheses, *references)), strict=True)
    sums: list[Any] = []
    while part := list(islice(rows, _LINES_AT_ONCE)):
        texts, *truths = map(list, zip(*part, strict=True))
        counts = metric._extract_corpus_statistics(texts, truths)
        sums = [list(map(sum, zip(*sums, *counts, strict=True)))]
        # Its tokenizers would each remember 65,536 lines.
        for kind in (type(getattr(metric, "tokenizer", None)), TokenizerRegexp):
            getattr(kind.__call__, "cache_clear", bool)()
    return metric._aggregate_and_compute(sums).score, str(metric.get_signature())


def composed(lines: Iterable[str]) -> Iterator[str]:
    """Accents may be stored composed or not, and the text is the same."""
    return (normalize("NFC", line) for line in lines)


class Resampled(NamedTuple):
    bleu: float
    samples: np.ndarray  # the BLEU of each bootstrap sample

    def p_value(self, other: "Resampled") -> float:
        """Return the probability of so large a difference between equally good systems."""
        if self.bleu == other.bleu:
            return 1.0
        differences = np.abs(self.samples - other.samples)
        extreme = differences - differences.mean() > abs(self.bleu - other.bleu)
        return (1 + int(extreme.sum())) / (1 + _RESAMPLES)


class PairedBootstrap:
    """sacrebleu's paired test, but each system is resampled once for all of its comparisons."""

    def __init__(self, references: Sequence[str], tokenizer: str | None) -> None:
        self.metric, self._references = bleu_metric(references, tokenizer), references
        lines = len(references)
        samples = np.random.default_rng(_SEED).choice(lines, (_RESAMPLES, lines))
        self._draws = np.stack([np.bincount(row, minlength=lines) for row in samples]).astype("u1")

    def resample(self, lines: Sequence[str]) -> Resampled:
        sides = list(composed(lines)), [list(composed(self._references))]
        counts = np.array(self.metric._extract_corpus_statistics(*sides))
        sums = np.vstack([counts.sum(0), self._draws @ counts]).tolist()
        whole, *samples = (self.metric._compute_score_from_stats(row).score for row in sums)
        return Resampled(whole, np.array(samples))


def bleu_metric(references: Iterable[str], tokenizer: str | None) -> BLEU:
    if tokenizer in (None, "", "auto"):
        tokenizer = default_tokenizer(references)
    if tokenizer not in BLEU.TOKENIZERS:
        raise UserError(
            f"unknown tokenizer {tokenizer!r}. Choose from {', '.join(BLEU.TOKENIZERS)}."
        )
    try:
        # `force` only silences a warning about tokenised input.
        return BLEU(tokenize=tokenizer, force=True)
    except (RuntimeError, ImportError, OSError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"sacrebleu cannot load its {tokenizer} tokenizer: {cause}") from error

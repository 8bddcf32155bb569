"""BLEU and chrF, by sacrebleu."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from unicodedata import is_normalized

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say

_HAN = re.compile("[\u3400-\u9fff]")
# Thai, Lao, Burmese, Khmer and kana: like Han, they are written with no spaces between words.
_OTHER_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff]")


class Scores(NamedTuple):
    bleu: float
    chrf: float
    signature: str  # BLEU's
    chrf_signature: str

    def __str__(self) -> str:
        return (
            f"BLEU {self.bleu:.2f}  {self.signature}\nchrF {self.chrf:.2f}  {self.chrf_signature}"
        )


def default_tokenizer(references: Sequence[str]) -> str:
    """Return `13a`, unless the script has no spaces and `13a` would take sentences for words."""
    text = "".join(references)
    han, other = len(_HAN.findall(text)), len(_OTHER_UNSPACED.findall(text))
    if 3 * (han + other) <= len(text):
        return "13a"
    return "zh" if han > 10 * other else "char"


def bleu(
    hypotheses: Sequence[str], references: Sequence[str], tokenizer: str | None = None
) -> tuple[float, str]:
    """Return BLEU and its signature."""
    metric = _bleu_metric(references, tokenizer)
    return metric.corpus_score(hypotheses, [references]).score, str(metric.get_signature())


def paired_bootstrap(
    baseline: Sequence[str], other: Sequence[str], references: Sequence[str], tokenizer: str | None
) -> float:
    """Return the chance of so large a difference in BLEU between equally good systems."""
    metrics, systems = (
        {"BLEU": _bleu_metric(references, tokenizer)},
        [("a", baseline), ("b", other)],
    )
    results: Any = PairedTest(systems, metrics, [references], "bs", n_samples=1000)()[1]
    first, second = results["BLEU"]
    # Where no sample differs, sacrebleu counts none as extreme and gives its smallest p.
    return 1.0 if first.score == second.score else float(second.p_value)


def _bleu_metric(references: Sequence[str], tokenizer: str | None) -> BLEU:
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


def score(
    hypotheses: Sequence[str], references: Sequence[str], tokenizer: str | None = None
) -> Scores:
    sides = {"translations": hypotheses, "references": references}
    decomposed = [
        n for n, lines in sides.items() if not all(is_normalized("NFC", x) for x in lines)
    ]
    if len(decomposed) == 1:
        say(
            f"note: only the {decomposed[0]} have text that is not in Unicode's NFC form, such as "
            "decomposed accents. Scoring normalises nothing, so those words cannot match."
        )
    value, signature = bleu(hypotheses, references, tokenizer)
    chrf = CHRF()
    chrf_value = chrf.corpus_score(hypotheses, [references]).score
    return Scores(value, chrf_value, signature, str(chrf.get_signature()))

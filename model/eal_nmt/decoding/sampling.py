"""Draw translations from any scorer."""

from typing import NamedTuple

import torch
from torch import Tensor

from eal_nmt.batch import BOS, EOS
from eal_nmt.decoding.scorer import Scorer
from eal_nmt.decoding.search import Hypothesis
from eal_nmt.system.devices import to_device, to_host


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 is all tokens
    top_p: float = 1.0


@torch.inference_mode()
def sample(
    scorer: Scorer,
    limits: Tensor,
    banned: Tensor,
    draws: Tensor,
    sampling: Sampling,
    length_penalty: float,
) -> list[Hypothesis]:
    """Return one translation of each of the scorer's B sentences, scored as by `beam_search`.

    `draws` [B, steps] are uniform. Each sentence has its own, so its batch has no say.
    """
    device, finished = banned.device, {}
    sentences, totals = torch.arange(len(limits)), torch.zeros(len(limits))
    tokens = torch.full((len(limits), 1), BOS)
    while len(sentences):
        length = tokens.shape[1]
        log_probs = scorer.log_probabilities(to_device(tokens[:, -1].contiguous(), device))
        allowed = log_probs.index_fill(1, banned, -torch.inf)
        if length == 1:
            allowed[:, EOS].fill_(-torch.inf)
        words = _draw(allowed, to_device(draws[sentences, length - 1], device), sampling)
        words = words.masked_fill(to_device(limits[sentences] < length, device), EOS)
        words, gained = to_host(words, log_probs.gather(1, words[:, None])[:, 0])
        totals += gained
        for row in (words == EOS).nonzero()[:, 0].tolist():
            score = float(totals[row]) / length**length_penalty
            finished[int(sentences[row])] = Hypothesis(score, tokens[row, 1:].tolist())
        left = (words != EOS).nonzero()[:, 0]
        on_device = to_device(left, device)
        scorer.select(on_device, None if len(left) == len(words) else on_device)
        sentences, totals = sentences[left], totals[left]
        tokens = torch.cat([tokens, words[:, None]], dim=1)[left]
    return [finished[sentence] for sentence in range(len(limits))]


def _draw(log_probs: Tensor, draws: Tensor, sampling: Sampling) -> Tensor:
    """Apply the temperature, top-k and top-p in that order, and pick a token for each row."""
    probs = ((log_probs - log_probs.amax(1, keepdim=True)) / sampling.temperature).exp()
    if sampling.top_k or sampling.top_p < 1:
        best = probs.topk(min(sampling.top_k or probs.shape[1], probs.shape[1])).values
        sums = best.cumsum(1)
        last = (sums < sampling.top_p * sums[:, -1:]).sum(1, keepdim=True)
        probs = probs.where(probs >= best.gather(1, last), 0.0)
    # In the vocabulary's order, since a rounding may swap two tokens' ranks.
    sums = probs.double().cumsum(1)
    return (sums <= draws[:, None] * sums[:, -1:]).sum(1).clamp(max=sums.shape[1] - 1)

"""Batched beam search over any scorer."""

from typing import NamedTuple

import torch
from torch import Tensor

from eal_nmt.batch import END, START
from eal_nmt.decoding.scorer import Scorer
from eal_nmt.system.devices import to_device, to_host

_BLOCK = 64


class Hypothesis(NamedTuple):
    score: float  # log probability / length ** length_penalty, both with the end mark
    ids: list[int]  # without the end mark


@torch.inference_mode()
def beam_search(
    scorer: Scorer,
    limits: Tensor,
    banned: Tensor,
    beam: int = 4,
    length_penalty: float = 0.6,
) -> list[list[Hypothesis]]:
    """Return up to `beam` translations of each of the scorer's B sentences, the best first.

    A translation has from 1 to `limits` [B] tokens, none of them among the `banned` ids, which lie
    on the scorer's device. Each sentence starts and stops on its own, so its batch has no say.

    The device finds each step's candidates and the host keeps the beams, so a step waits for the
    device once.
    """
    device, limits = banned.device, limits.cpu()
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    # Per sentence still in the search: its number, and the score that a translation must beat.
    sentences = torch.arange(len(limits))
    to_beat = torch.full((len(limits),), -torch.inf)
    tokens = torch.full((len(limits), 1), START)  # [B * beams, length]
    scores = torch.zeros(len(limits), 1)  # [B, beams]; one beam at first

    while len(sentences):
        length = tokens.shape[1]
        latest = to_device(tokens[:, -1].contiguous(), device)
        log_probs = scorer.log_probabilities(latest).view(*scores.shape, -1)
        end_log_probs = log_probs[:, :, END].clone()
        log_probs.index_fill_(2, banned, -torch.inf)
        if length == 1:
            log_probs[:, :, END].fill_(-torch.inf)
        at_limit = (limits < length)[:, None]
        open_scores = to_device(scores.masked_fill(at_limit, -torch.inf), device)
        # At most `beam` candidates end, so twice as many always leave a full beam.
        candidates = _best_candidates(open_scores, log_probs, 2 * beam)
        best, parents, words, end_log_probs = to_host(*candidates, end_log_probs)
        parents += torch.arange(len(scores))[:, None] * scores.shape[1]

        ends = torch.zeros_like(best, dtype=torch.bool)
        ends[:, :beam] = (words[:, :beam] == END) & best[:, :beam].isfinite()
        closing = torch.zeros(scores.numel(), dtype=torch.bool)
        closing[parents[ends]] = True
        closing = closing.view_as(scores) | at_limit
        rows = closing.nonzero()[:, 0]
        for row, sentence, score, ids in zip(
            rows.tolist(),
            sentences[rows].tolist(),
            ((scores + end_log_probs)[closing] / length**length_penalty).tolist(),
            tokens[closing.flatten(), 1:].tolist(),
            strict=True,
        ):
            if score > -torch.inf:
                kept = sorted([*finished[sentence], Hypothesis(score, ids)], reverse=True)[:beam]
                finished[sentence] = kept
                if len(kept) == beam:
                    to_beat[row] = kept[-1].score

        scores, chosen = best.masked_fill(words == END, -torch.inf).topk(min(beam, best.shape[1]))
        parents, words = parents.gather(1, chosen), words.gather(1, chosen)
        going = scores[:, 0] / length**length_penalty > to_beat
        left = None
        if not going.all():
            left = going.nonzero()[:, 0]
            sentences, to_beat, limits, scores, parents, words = (
                tensor[left] for tensor in (sentences, to_beat, limits, scores, parents, words)
            )
            left = to_device(left, device)
        tokens = torch.cat([tokens[parents.flatten()], words.reshape(-1, 1)], dim=1)
        scorer.select(to_device(parents.flatten(), device), left)
    return finished


def _best_candidates(
    scores: Tensor, log_probs: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the total score, the beam and the word [B, count] of the best continuations."""
    sentences, _, vocabulary = log_probs.shape
    # `topk` is slow on long rows. The best words lie in the blocks with the best maxima.
    size = next(size for size in range(_BLOCK, 0, -1) if vocabulary % size == 0)
    blocks, for_each_beam = log_probs.view(sentences, -1, size), vocabulary // size
    maxima = (blocks.amax(2).view(*scores.shape, -1) + scores[:, :, None]).flatten(1)
    chosen = maxima.topk(min(count, maxima.shape[1])).indices
    totals = blocks[torch.arange(sentences, device=scores.device)[:, None], chosen]
    totals = (totals + scores.gather(1, chosen // for_each_beam)[:, :, None]).flatten(1)
    best, places = totals.topk(min(count, totals.shape[1]))
    places = chosen.gather(1, places // size) * size + places % size
    return best, places // vocabulary, places % vocabulary

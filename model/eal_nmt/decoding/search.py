"""Batched beam search with a key-value cache."""

from typing import NamedTuple

import torch
from torch import Tensor

from eal_nmt.data.subwords import END, PAD, START
from eal_nmt.system.devices import to_device, to_host
from eal_nmt.transformer import Transformer

_BLOCK = 64


class Hypothesis(NamedTuple):
    score: float  # log probability / length ** length_penalty, both with the end mark
    ids: list[int]  # without the end mark


@torch.inference_mode()
def beam_search(
    model: Transformer,
    source: Tensor,
    limits: Tensor,
    banned: Tensor,
    beam: int = 4,
    length_penalty: float = 0.6,
) -> list[list[Hypothesis]]:
    """Return up to `beam` translations of each sentence of `source` [B, M], the best first.

    A translation has from 1 to `limits` [B] tokens, none of them among the `banned` ids. Each
    sentence starts and stops on its own, so its batch has no say in the result.

    The device finds each step's candidates and the host keeps the beams, so a step waits for the
    device once.
    """
    device, source_mask, limits = source.device, source != PAD, limits.cpu()
    caches = model.start_search(source, source_mask)
    finished: list[list[Hypothesis]] = [[] for _ in source]
    # Per sentence still in the search: its number, and the score that a translation must beat.
    sentences = torch.arange(len(source))
    to_beat = torch.full((len(source),), -torch.inf)
    tokens = torch.full((len(source), 1), START)  # [B * beams, length]
    scores = torch.zeros(len(source), 1)  # [B, beams]; one beam at first

    while len(sentences):
        length = tokens.shape[1]
        logits = model.step(to_device(tokens[:, -1].contiguous(), device), caches, source_mask)
        log_chances = torch.log_softmax(logits, 1, out=logits if logits.is_cpu else None)
        log_chances = log_chances.view(*scores.shape, -1)
        end_chances = log_chances[:, :, END].clone()
        log_chances.index_fill_(2, banned, -torch.inf)
        if length == 1:
            log_chances[:, :, END].fill_(-torch.inf)
        at_limit = (limits < length)[:, None]
        open_scores = to_device(scores.masked_fill(at_limit, -torch.inf), device)
        # At most `beam` candidates end, so twice as many always leave a full beam.
        candidates = _best_candidates(open_scores, log_chances, 2 * beam)
        best, parents, words, end_chances = to_host(*candidates, end_chances)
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
            ((scores + end_chances)[closing] / length**length_penalty).tolist(),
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
        if not going.all():
            left = going.nonzero()[:, 0]
            sentences, to_beat, limits, scores, parents, words = (
                tensor[left] for tensor in (sentences, to_beat, limits, scores, parents, words)
            )
            left = to_device(left, device)
            source_mask = source_mask[left]
            for cache in caches:
                cache.source = cache.source.index_select(1, left)
        tokens = torch.cat([tokens[parents.flatten()], words.reshape(-1, 1)], dim=1)
        parents = to_device(parents.flatten(), device)
        for cache in caches:
            cache.parents = parents
    return finished


def _best_candidates(
    scores: Tensor, log_chances: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the total score, the beam and the word [B, count] of the best continuations."""
    sentences, _, vocabulary = log_chances.shape
    # `topk` is slow on long rows. The best words lie in the blocks with the best maxima.
    size = next(size for size in range(_BLOCK, 0, -1) if vocabulary % size == 0)
    blocks, for_each_beam = log_chances.view(sentences, -1, size), vocabulary // size
    maxima = (blocks.amax(2).view(*scores.shape, -1) + scores[:, :, None]).flatten(1)
    chosen = maxima.topk(min(count, maxima.shape[1])).indices
    totals = blocks[torch.arange(sentences, device=scores.device)[:, None], chosen]
    totals = (totals + scores.gather(1, chosen // for_each_beam)[:, :, None]).flatten(1)
    best, places = totals.topk(min(count, totals.shape[1]))
    places = chosen.gather(1, places // size) * size + places % size
    return best, places // vocabulary, places % vocabulary

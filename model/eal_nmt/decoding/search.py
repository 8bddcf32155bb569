"""Batched beam search over any scorer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eal_nmt.batch import BOS, EOS
from eal_nmt.decoding.scorer import Scorer
from eal_nmt.system.devices import to_device, to_host

_BLOCK = 64


class Hypothesis(NamedTuple):
    score: float  # log probability / length ** length_penalty, both with EOS
    ids: list[int]  # without EOS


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
    device once. The host works in numpy, whose calls cost a fraction of torch's.
    """
    device, max_lengths = banned.device, limits.cpu().numpy()
    finished: list[list[Hypothesis]] = [[] for _ in max_lengths]
    # Per sentence still in the search: its number, and the score that a translation must beat.
    sentences = np.arange(len(max_lengths))
    to_beat = np.full(len(max_lengths), -np.inf, np.float32)
    tokens = np.full((len(max_lengths), 1), BOS)  # [B * beams, length]
    scores = np.zeros((len(max_lengths), 1), np.float32)  # [B, beams]; one beam at first

    def send(array: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(np.ascontiguousarray(array)), device)

    while True:
        length = tokens.shape[1]
        log_probs = scorer.log_probabilities(send(tokens[:, -1])).view(*scores.shape, -1)
        end_log_probs = log_probs[:, :, EOS].clone()
        log_probs.index_fill_(2, banned, -torch.inf)
        if length == 1:
            log_probs[:, :, EOS].fill_(-torch.inf)
        at_limit = (max_lengths < length)[:, None]
        open_scores = send(np.where(at_limit, np.float32(-np.inf), scores))
        # At most `beam` candidates end, so twice as many always leave a full beam.
        best, parents, words, ending = _best_candidates(
            open_scores, log_probs, 2 * beam, end_log_probs
        )
        rows = np.arange(len(scores))[:, None]
        parents += rows * scores.shape[1]

        ends = (words[:, :beam] == EOS) & np.isfinite(best[:, :beam])
        closing = np.zeros(scores.size, bool)
        closing[parents[:, :beam][ends]] = True
        closing = closing.reshape(scores.shape) | at_limit
        closed = closing.nonzero()[0]
        for row, sentence, score, ids in zip(
            closed.tolist(),
            sentences[closed].tolist(),
            ((scores + ending)[closing] / length**length_penalty).tolist(),
            tokens[closing.ravel(), 1:].tolist(),
            strict=True,
        ):
            if score > -np.inf:
                ranked = sorted([*finished[sentence], Hypothesis(score, ids)], reverse=True)[:beam]
                finished[sentence] = ranked
                if len(ranked) == beam:
                    to_beat[row] = ranked[-1].score

        best[words == EOS] = -np.inf
        chosen = torch.from_numpy(best).topk(min(beam, best.shape[1])).indices.numpy()
        scores, parents, words = (array[rows, chosen] for array in (best, parents, words))
        [left] = (scores[:, 0] / length**length_penalty > to_beat).nonzero()
        if not len(left):
            return finished
        if len(left) < len(rows):
            sentences, to_beat, max_lengths, scores, parents, words = (
                array[left] for array in (sentences, to_beat, max_lengths, scores, parents, words)
            )
        scorer.select(send(parents.ravel()), send(left) if len(left) < len(rows) else None)
        tokens = np.concatenate([tokens[parents.ravel()], words.reshape(-1, 1)], axis=1)


def _best_candidates(
    scores: Tensor, log_probs: Tensor, count: int, beside: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the total score, the beam and the word [B, count] of the best continuations.

    `beside` comes to the host in the same wait, and is returned last.
    """
    sentences, _, vocabulary = log_probs.shape
    # `topk` is slow on long rows. The best words lie in the blocks with the best maxima.
    size = next(size for size in range(_BLOCK, 0, -1) if vocabulary % size == 0)
    blocks, for_each_beam = log_probs.view(sentences, -1, size), vocabulary // size
    maxima = (blocks.amax(2).view(*scores.shape, -1) + scores[:, :, None]).flatten(1)
    chosen = maxima.topk(min(count, maxima.shape[1])).indices
    totals = blocks.gather(1, chosen[:, :, None].expand(-1, -1, size))
    totals = (totals + scores.gather(1, chosen // for_each_beam)[:, :, None]).flatten(1)
    on_device = *totals.topk(min(count, totals.shape[1])), chosen, beside
    best, places, starts, other = (tensor.numpy() for tensor in to_host(*on_device))
    places = starts[np.arange(sentences)[:, None], places // size] * size + places % size
    return best, places // vocabulary, places % vocabulary, other

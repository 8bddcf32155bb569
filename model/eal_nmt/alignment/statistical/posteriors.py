"""Where each word of a pair comes from, in one direction, given its emission probabilities.

Each function takes `probs` [emitted words, conditioning words] and `null` [emitted words], and
turns both into posteriors in place.
"""

import math

import numpy as np
from numba import njit

from eal_nmt.alignment.statistical.compiling import compiled
from eal_nmt.alignment.statistical.instructions import LANES, add_scaled, dot

# The jumps from -BACK to ON words have a weight each, and longer ones share one each way.
BAND, BACK, ON = LANES, LANES // 2 - 1, LANES // 2  # a jump by d is at d + BACK
LEFT, RIGHT, JUMPS = BAND, BAND + 1, BAND + 2
TOWARDS_THE_NEXT = np.exp(-0.5 * abs(np.arange(JUMPS) - (BACK + 1)))  # weights to start from


@compiled
def ibm_posteriors(probs: np.ndarray, null: np.ndarray, tension: float, null_prior: float) -> None:
    """IBM's Model 1, or with `tension` Model 2. A negative `null_prior` is that of any word."""
    emitted, conditioning = probs.shape
    null_prior = null_prior if null_prior >= 0 else 1 / (conditioning + 1)
    # exp(-tension * |a - b|) is the smaller of two ratios, which spares an exp for each pair.
    across = np.exp(tension * (np.arange(conditioning) + 0.5) / conditioning)
    for j in range(emitted):
        priors, total = float(conditioning), 0.0
        if tension:
            down, priors = math.exp(tension * (j + 0.5) / emitted), 0.0
            for i in range(conditioning):
                prior = min(down, across[i]) / max(down, across[i])
                probs[j, i] *= prior
                priors += prior
        for i in range(conditioning):
            total += probs[j, i]
        share = (1 - null_prior) / priors
        total = share * total + null_prior * null[j]
        for i in range(conditioning):
            probs[j, i] *= share / total
        null[j] *= null_prior / total


@compiled
def forward_backward(
    probs: np.ndarray, null: np.ndarray, moves: np.ndarray, null_prior: float
) -> None:
    """The HMM of Vogel, Ney and Tillmann (1996), where NULL keeps the place of the word before.

    Place 0 is before the conditioning words, and a last jump goes past them. `moves`
    [places, JUMPS] has the weights of the jumps from each place, and takes their counts.
    """
    emitted, conditioning = probs.shape
    end, span = conditioning + 1, conditioning + 1 + BAND
    _spread(moves)
    into = np.zeros((span, BAND), np.float32)  # the same, by the place that a jump reaches
    for place in range(end):
        for jump in range(BAND):
            into[place + jump, BAND - 1 - jump] = moves[place, jump]

    # The probability of place p before word j, given the words so far, is at [j, p + ON].
    before, scales = np.zeros((emitted + 1, span), np.float32), np.empty(emitted + 1, np.float32)
    linked = np.empty((emitted + 1, end + 1), np.float32)  # and that of linking word j to place p
    before[0, ON] = 1.0
    for j in range(emitted + 1):
        for place in range(1, end + 1):
            linked[j, place] = dot(before, j * span + place, into, (place + BACK) * BAND)
        from_left = from_right = np.float32(0)
        for place in range(end - ON):
            from_left += before[j, place + ON] * moves[place, RIGHT]
            linked[j, place + ON + 1] += from_left
        for place in range(conditioning, BACK + 1, -1):
            from_right += before[j, place + ON] * moves[place, LEFT]
            linked[j, place - BACK - 1] += from_right
        if j == emitted:
            scales[j] = linked[j, end]
            break
        total = null_prior * null[j]
        for i in range(conditioning):
            probs[j, i] *= np.float32(1 - null_prior)
            linked[j, i + 1] *= probs[j, i]
            total += linked[j, i + 1]
        scales[j], null[j] = total, null_prior * null[j] / total
        staying, scale = np.float32(null[j]), np.float32(1 / total)
        before[j + 1, ON] = before[j, ON] * staying
        for place in range(1, end):
            linked[j, place] *= scale
            before[j + 1, place + ON] = before[j, place + ON] * staying + linked[j, place]

    # `rest` has the backward probabilities, and `ahead` at [p + BACK] those of a jump to p and on.
    rest, ahead = np.zeros(end, np.float32), np.zeros(span, np.float32)
    jump_counts = np.zeros_like(moves)
    ahead[end + BACK] = 1 / scales[emitted]
    for j in range(emitted, -1, -1):
        staying = np.float32(0)
        if j < emitted:
            staying, scale, unlinked = np.float32(null[j]), np.float32(1 / scales[j]), 1.0
            for i in range(conditioning):
                ahead[i + 1 + BACK] = probs[j, i] * rest[i + 1] * scale
                probs[j, i] = linked[j, i + 1] * rest[i + 1]
                unlinked -= probs[j, i]
            ahead[end + BACK], null[j] = 0.0, max(unlinked, 0.0)
        for place in range(end):
            rest[place] = rest[place] * staying + dot(moves, place * JUMPS, ahead, place)
            add_scaled(jump_counts, place * JUMPS, before[j, place + ON], ahead, place)
        to_left = to_right = np.float32(0)
        for place in range(end - ON - 1, -1, -1):
            to_right += ahead[place + ON + 1 + BACK]
            rest[place] += moves[place, RIGHT] * to_right
            jump_counts[place, RIGHT] += before[j, place + ON] * to_right
        for place in range(BACK + 2, end):
            to_left += ahead[place - 1]
            rest[place] += moves[place, LEFT] * to_left
            jump_counts[place, LEFT] += before[j, place + ON] * to_left
    moves *= jump_counts


@njit(error_model="numpy", inline="always")
def _spread(moves: np.ndarray) -> None:
    """Turn each place's weights into the probability of each place that it can reach."""
    end = len(moves)
    for place in range(end):
        left, right = place - BACK - 1, end - place - ON  # how many places lie further off
        total = moves[place, LEFT] * (left > 0) + moves[place, RIGHT] * (right > 0)
        for jump in range(BAND):
            moves[place, jump] *= 1 <= place + jump - BACK <= end
            total += moves[place, jump]
        scale = np.float32(1 / total)
        for jump in range(JUMPS):
            moves[place, jump] *= scale
        moves[place, LEFT] /= max(left, 1)
        moves[place, RIGHT] /= max(right, 1)

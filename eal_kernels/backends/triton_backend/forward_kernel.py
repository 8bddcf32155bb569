"""The forward kernel: sample, pooled logits, softmax over N and mix, for one tile of slots."""

import triton
import triton.language as tl

from eal_kernels.backends.triton_backend.launch import Kernel
from eal_kernels.backends.triton_backend.tiles import (
    SLOTS,
    TARGETS,
    Matrix,
    SlotTile,
    Targets,
    copy_rows,
    inner_products,
    input_matrix,
    locate,
    pair_offsets,
    real_targets,
    slot_tile,
    write_sums_over_targets,
)

SCAN = tl.constexpr(128)  # positions sampled at a time


@triton.jit
def sort_rows(
    slots: tl.tensor,
    sentence: tl.tensor,
    draws: tl.tensor,
    ratio: tl.tensor,
    source_mask: tl.tensor,
    mask_strides: tl.tuple,
    sources: tl.tensor,
) -> tl.tuple:
    """Return the source row in each of `slots`, and the number of rows that the sample chose.

    Chosen rows fill the slots from the front and the others from the back, so that one pass does
    it. Every program of a sentence repeats the pass, and none waits for another.
    """
    rows = tl.zeros_like(slots)
    count = 0
    for first in range(0, sources, SCAN):
        positions = first + tl.arange(0, SCAN)
        inside = positions < sources
        chosen = inside
        if draws is not None:
            chosen &= tl.load(draws + sentence * sources + positions, inside, 1.0) < ratio
        if source_mask is not None:
            offsets = sentence * mask_strides[0] + positions.to(tl.int64) * mask_strides[1]
            chosen &= tl.load(source_mask + offsets, inside, 0) != 0
        so_far = count + tl.cumsum(chosen.to(tl.int32), 0)
        places = tl.where(chosen, so_far - 1, sources - 1 - (positions - so_far))
        arrives = (places[None, :] == slots[:, None]) & inside[None, :]
        rows += tl.sum(tl.where(arrives, positions[None, :], 0), 1)
        count = tl.max(so_far, 0)
    return rows, count


@triton.jit
def has_target(target_mask: tl.tensor, targets: Targets) -> tl.tensor:
    any_real = tl.zeros((SCAN,), tl.int32)
    for first in range(0, targets.length, SCAN):
        any_real |= real_targets(target_mask, targets, first + tl.arange(0, SCAN)).to(tl.int32)
    return tl.max(any_real, 0) > 0


@triton.jit
def save_weights(
    weights: tl.tensor,
    winners: tl.tensor,
    tile: SlotTile,
    keys: Matrix,
    queries: Matrix,
    target_mask: tl.tensor,
    targets: Targets,
    scale: tl.tensor,
    POOLING: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PRECISION: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write the tile's rows of A. The logits wait in `weights` until each row's sum is known."""
    peak = tl.full((SLOTS,), float("-inf"), tl.float32)
    total = tl.zeros((SLOTS,), tl.float32)
    for first in range(0, targets.length, TARGETS):
        positions = first + tl.arange(0, TARGETS)
        real = real_targets(target_mask, targets, positions)
        offsets, used = pair_offsets(tile, positions, targets.length)
        if POOLING == "mean":
            # The mean of the heads' dot products is one dot product over all heads.
            logits = scale * inner_products(
                keys, tile, queries, positions, real, 0,
                HEADS * HEAD_DIM, HEAD_DIM, PRECISION, DEPTH,
            )  # fmt: skip
        else:
            SIGN: tl.constexpr = 1.0 if POOLING == "max" else -1.0
            best = tl.full((SLOTS, TARGETS), float("-inf"), tl.float32)
            winner = tl.zeros((SLOTS, TARGETS), tl.int32)
            for head in range(HEADS):
                score = SIGN * scale * inner_products(
                    keys, tile, queries, positions, real, head,
                    HEAD_DIM, HEAD_DIM, PRECISION, DEPTH,
                )  # fmt: skip
                wins = (score > best) | (score != score)  # a NaN must show, as in torch.max
                best = tl.where(wins, score, best)
                winner = tl.where(wins, head, winner)
            logits = SIGN * best
            tl.store(winners + offsets, winner, used)
        logits = tl.where(real[None, :], logits, float("-inf"))
        tl.store(weights + offsets, logits, used)

        new_peak = tl.maximum(peak, tl.max(logits, 1))
        shift = tl.where(new_peak == float("-inf"), 0.0, new_peak)  # only padding so far
        total = total * tl.exp(peak - shift) + tl.sum(tl.exp(logits - shift[:, None]), 1)
        peak = new_peak

    tl.debug_barrier()  # each thread reads logits that others wrote
    for first in range(0, targets.length, TARGETS):
        offsets, used = pair_offsets(tile, first + tl.arange(0, TARGETS), targets.length)
        logits = tl.load(weights + offsets, used, float("-inf"))
        tl.store(weights + offsets, tl.exp(logits - peak[:, None]) / total[:, None], used)


@Kernel
def mix_rows(
    query: tl.tensor, key: tl.tensor, source: tl.tensor, target: tl.tensor,
    draws: tl.tensor, source_mask: tl.tensor, target_mask: tl.tensor,
    mixed: tl.tensor, weights: tl.tensor, winners: tl.tensor, order: tl.tensor,
    query_b: tl.int64, query_n: tl.int64, query_h: tl.int64, query_d: tl.int64,
    key_b: tl.int64, key_m: tl.int64, key_h: tl.int64, key_d: tl.int64,
    source_b: tl.int64, source_m: tl.int64, source_e: tl.int64,
    target_b: tl.int64, target_n: tl.int64, target_e: tl.int64,
    source_mask_b: tl.int64, source_mask_m: tl.int64,
    target_mask_b: tl.int64, target_mask_n: tl.int64,
    B: tl.int32, M: tl.int32, N: tl.int32,
    ratio: tl.float32, scale: tl.float32, gamma: tl.float32, keep: tl.float32,
    QUERY: tl.constexpr, KEY: tl.constexpr, SOURCE: tl.constexpr, TARGET: tl.constexpr,
    POOLING: tl.constexpr, HEADS: tl.constexpr, HEAD_DIM: tl.constexpr, E: tl.constexpr,
    PRECISION: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """`query_b` and its like are strides, `QUERY` and its like layouts, and `keep` is 1 - gamma."""
    sentence, index = locate(tl.program_id(0), B)
    slots = index * SLOTS + tl.arange(0, SLOTS)
    targets = Targets(sentence * target_mask_b, tl.cast(target_mask_n, tl.int64), N)
    rows, count = sort_rows(
        slots, sentence, draws, ratio, source_mask, (source_mask_b, source_mask_m), M
    )
    if target_mask is not None:
        count = tl.where(has_target(target_mask, targets), count, 0)
    tile = slot_tile(sentence, slots, rows, count, M, N)
    tl.store(order + sentence * (M + 1) + slots, rows, tile.present)
    tl.store(order + sentence * (M + 1) + M, count, index == 0)

    x = input_matrix(source, sentence, (source_b, source_m, 0, source_e), SOURCE)
    result = mixed + sentence * M * E
    if index * SLOTS < count:
        q = input_matrix(query, sentence, (query_b, query_n, query_h, query_d), QUERY)
        k = input_matrix(key, sentence, (key_b, key_m, key_h, key_d), KEY)
        y = input_matrix(target, sentence, (target_b, target_n, 0, target_e), TARGET)
        save_weights(
            weights, winners, tile, k, q, target_mask, targets, scale,
            POOLING, HEADS, HEAD_DIM, PRECISION, DEPTH,
        )  # fmt: skip
        tl.debug_barrier()  # each thread reads weights that others wrote
        write_sums_over_targets(
            result, weights, None, gamma, y, target_mask, targets, tile, x, keep,
            E, E, PRECISION, COLUMNS,
        )  # fmt: skip
    else:
        copy_rows(result, x, tile, None, E, 2 * COLUMNS)

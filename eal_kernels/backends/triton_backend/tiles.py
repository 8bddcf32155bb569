"""What the kernels share: addressing, loads and stores, and the three kinds of product.

The forward pass sorts each sentence's source rows into *slots*, the sampled rows first. A program
works on one tile: 16 slots, or 32 targets.
"""

from typing import NamedTuple

import triton
import triton.language as tl

SLOTS = tl.constexpr(16)  # the least that a matrix instruction takes
TARGETS = tl.constexpr(32)
STAGES = tl.constexpr(3)  # of the software pipeline, which loads ahead of the products

# What the host has found out about a tensor's strides. Triton would find more by itself, but then
# compile again whenever a length makes a stride 1 or a multiple of 16.
ANY_STRIDES = tl.constexpr(0)
UNIT_STRIDE = tl.constexpr(1)  # the last stride is 1
ALIGNED = tl.constexpr(2)  # and rows and heads are whole, aligned runs of VECTOR elements
VECTOR = tl.constexpr(8)


class Matrix(NamedTuple):
    """One sentence of a tensor: [length, heads, columns]. An embedding has one head."""

    start: tl.tensor
    row_stride: tl.tensor
    head_stride: tl.tensor
    column_stride: tl.tensor


class Targets(NamedTuple):
    """Where a sentence's target mask lies in its tensor, and its length N."""

    offset: tl.tensor
    stride: tl.tensor
    length: tl.tensor


class SlotTile(NamedTuple):
    rows: tl.tensor  # the source row in each slot
    present: tl.tensor  # whether the slot is below M
    sampled: tl.tensor
    pairs: tl.tensor  # where the slot's N values start in a [B, M, N] buffer


@triton.constexpr_function
def block_for(width: int, limit: int) -> int:
    """Return the power of two that covers `width`, from the 16 that `tl.dot` needs to `limit`."""
    return max(16, min(limit, 1 << (width - 1).bit_length()))


@triton.jit
def locate(program: tl.tensor, batch: tl.tensor) -> tl.tuple:
    """Return a program's sentence and tile. First tiles have the most work, so they start first."""
    return (program % batch).to(tl.int64), program // batch


@triton.jit
def input_matrix(
    pointer: tl.tensor, sentence: tl.tensor, strides: tl.tuple, LAYOUT: tl.constexpr
) -> Matrix:
    batch_stride = tl.cast(strides[0], tl.int64)
    row_stride = tl.cast(strides[1], tl.int64)
    head_stride = tl.cast(strides[2], tl.int64)
    column_stride = tl.cast(strides[3], tl.int64) if LAYOUT == ANY_STRIDES else 1
    if LAYOUT == ALIGNED:
        # This changes no value. It lets the compiler prove that 16-byte loads are aligned.
        batch_stride = batch_stride // VECTOR * VECTOR
        row_stride = row_stride // VECTOR * VECTOR
        head_stride = head_stride // VECTOR * VECTOR
    return Matrix(pointer + sentence * batch_stride, row_stride, head_stride, column_stride)


@triton.jit
def slot_tile(
    sentence: tl.tensor,
    slots: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
) -> SlotTile:
    return SlotTile(rows, slots < sources, slots < count, (sentence * sources + slots) * targets)


@triton.jit
def saved_count(order: tl.tensor, sentence: tl.tensor, sources: tl.tensor) -> tl.tensor:
    """`order` is [B, M + 1]: the row in each slot, then the number of sampled rows."""
    return tl.load(order + sentence * (sources + 1) + sources)


@triton.jit
def saved_tile(
    order: tl.tensor,
    sentence: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
) -> SlotTile:
    slots = first + tl.arange(0, SLOTS)
    rows = tl.load(order + sentence * (sources + 1) + slots, slots < sources, 0)
    return slot_tile(sentence, slots, rows, count, sources, targets)


@triton.jit
def real_targets(target_mask: tl.tensor, targets: Targets, positions: tl.tensor) -> tl.tensor:
    real = positions < targets.length
    if target_mask is not None:
        real &= tl.load(target_mask + targets.offset + positions * targets.stride, real, 0) != 0
    return real


@triton.jit
def pair_offsets(tile: SlotTile, positions: tl.tensor, targets: tl.tensor) -> tl.tuple:
    """Return the offsets of [slots, positions] in a [B, M, N] buffer, and which are in use."""
    offsets = tile.pairs[:, None] + positions[None, :]
    return offsets, tile.sampled[:, None] & (positions < targets)[None, :]


@triton.jit
def load_rows(
    matrix: Matrix,
    rows: tl.tensor,
    wanted: tl.tensor,
    head: tl.tensor,
    columns: tl.tensor,
    SPAN: tl.constexpr,
    HEAD_DIM: tl.constexpr,
) -> tl.tensor:
    """Load columns of one head, or of all heads end to end if SPAN is not HEAD_DIM.

    Rows that are not wanted are not read, and come back as zeros.
    """
    if SPAN == HEAD_DIM:
        across = head * matrix.head_stride + columns * matrix.column_stride
    else:
        across = columns // HEAD_DIM * matrix.head_stride
        across += columns % HEAD_DIM * matrix.column_stride
    pointers = (matrix.start + rows * matrix.row_stride)[:, None] + across[None, :]
    return tl.load(pointers, wanted[:, None] & (columns < SPAN)[None, :], 0.0)


@triton.jit
def store_rows(
    result: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    wanted: tl.tensor,
    columns: tl.tensor,
    SPAN: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Store into a contiguous [rows, WIDTH]."""
    pointers = (result + rows.to(tl.int64) * WIDTH)[:, None] + columns[None, :]
    tl.store(pointers, values, wanted[:, None] & (columns < SPAN)[None, :])


@triton.jit
def operand(values: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    if PRECISION == "fp16":
        rounded = values.to(tl.float16)
    elif PRECISION == "bf16":
        rounded = values.to(tl.bfloat16)
    elif PRECISION == "tf32" and values.dtype == tl.float32:
        # The matrix unit would cut the low bits off, which shrinks every product. Round instead,
        # but not a NaN, whose bits would carry into the sign.
        bits = (values.to(tl.uint32, bitcast=True) + 0x1000) >> 13 << 13
        rounded = tl.where(values == values, bits.to(tl.float32, bitcast=True), values)
    else:
        rounded = values.to(tl.float32)
    return rounded


@triton.jit
def add_product(
    total: tl.tensor, left: tl.tensor, right: tl.tensor, PRECISION: tl.constexpr
) -> tl.tensor:
    UNIT: tl.constexpr = "tf32" if PRECISION == "tf32" else "ieee"
    return tl.dot(operand(left, PRECISION), operand(right, PRECISION), total, input_precision=UNIT)


@triton.jit
def inner_products(
    by_source: Matrix,
    tile: SlotTile,
    by_target: Matrix,
    positions: tl.tensor,
    real: tl.tensor,
    head: tl.tensor,
    SPAN: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PRECISION: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """Return [slots, positions]: each sampled row times each real target's row."""
    BLOCK: tl.constexpr = block_for(SPAN, DEPTH)
    total = tl.zeros((SLOTS, TARGETS), tl.float32)
    for start in range(0, SPAN, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        left = load_rows(by_source, tile.rows, tile.sampled, head, columns, SPAN, HEAD_DIM)
        right = load_rows(by_target, positions, real, head, columns, SPAN, HEAD_DIM)
        total = add_product(total, left, tl.trans(right), PRECISION)
    return total


@triton.jit
def load_factors(
    factors: tl.tensor,
    winners: tl.tensor,
    head: tl.tensor,
    tile: SlotTile,
    positions: tl.tensor,
    targets: tl.tensor,
) -> tl.tensor:
    """Load [slots, positions] of `factors`; with `winners`, only where `head` won."""
    offsets, used = pair_offsets(tile, positions, targets)
    values = tl.load(factors + offsets, used, 0.0)
    if winners is not None:
        values = tl.where(tl.load(winners + offsets, used, 0) == head, values, 0.0)
    return values


@triton.jit
def column_block(block: tl.tensor, SPAN: tl.constexpr, BLOCK: tl.constexpr) -> tl.tuple:
    """Return the head and the columns of a block, counted across all spans of a row."""
    PER_SPAN: tl.constexpr = (SPAN + BLOCK - 1) // BLOCK
    return block // PER_SPAN, block % PER_SPAN * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def write_sums_over_targets(
    result: tl.tensor,
    factors: tl.tensor,
    winners: tl.tensor,
    scale: tl.tensor,
    by_target: Matrix,
    target_mask: tl.tensor,
    targets: Targets,
    tile: SlotTile,
    base: Matrix,
    keep: tl.tensor,
    WIDTH: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    PRECISION: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Write keep * base + scale * sum over n of factors[slot, n] * by_target[n] to sampled rows.

    The tile's other rows get `base` as it is. With no `base`, take it as zeros.
    """
    SPAN: tl.constexpr = WIDTH if winners is None else HEAD_DIM
    BLOCK: tl.constexpr = block_for(SPAN, COLUMNS)
    terms = tl.maximum(tl.cdiv(targets.length, TARGETS), 1)
    total = tl.zeros((SLOTS, BLOCK), tl.float32)
    # Only an innermost loop is pipelined, and a sum mostly has one term: so one loop does both.
    for step in tl.range(WIDTH // SPAN * tl.cdiv(SPAN, BLOCK) * terms, num_stages=STAGES):
        head, columns = column_block(step // terms, SPAN, BLOCK)
        positions = step % terms * TARGETS + tl.arange(0, TARGETS)
        last = step % terms == terms - 1
        real = real_targets(target_mask, targets, positions)
        right = load_rows(by_target, positions, real, head, columns, SPAN, HEAD_DIM)
        left = load_factors(factors, winners, head, tile, positions, targets.length)
        if base is not None:
            # In the interpreter `vector & scalar` gives integers, which Triton 3.9 refuses.
            wanted = tl.where(last, tile.present, False)
            plain = load_rows(base, tile.rows, wanted, head, columns, SPAN, HEAD_DIM)
        total = add_product(total, left, right, PRECISION)
        if last:
            if base is None:
                values = tl.where(tile.sampled[:, None], total * scale, 0.0)
            else:
                blend = (plain.to(tl.float32) * keep + total * scale).to(plain.dtype)
                values = tl.where(tile.sampled[:, None], blend, plain)
            store_rows(result + head * SPAN, values, tile.rows, tile.present, columns, SPAN, WIDTH)
            total = tl.zeros_like(total)


@triton.jit
def copy_rows(
    result: tl.tensor,
    matrix: Matrix,
    tile: SlotTile,
    factor: tl.tensor,
    WIDTH: tl.constexpr,
    COPY: tl.constexpr,
) -> None:
    """Copy a tile's rows. With a `factor`, the sampled ones are multiplied by it."""
    BLOCK: tl.constexpr = block_for(WIDTH, COPY)
    for start in range(0, WIDTH, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = load_rows(matrix, tile.rows, tile.present, 0, columns, WIDTH, WIDTH)
        if factor is not None:
            scaled = (values.to(tl.float32) * factor).to(values.dtype)
            values = tl.where(tile.sampled[:, None], scaled, values)
        store_rows(result, values, tile.rows, tile.present, columns, WIDTH, WIDTH)

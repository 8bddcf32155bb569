"""The torch backend's three products, over all source rows or over only the sampled ones.

A tensor "of rows" is [B, M, ...] for `AllRows` and [S, ...] for `SampledRows`. One "of pairs" is of
rows with a last axis of N. Values that belong to no real pair, NaN included, reach no result.
"""

import functools
import warnings

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from eal_kernels import logits
from eal_kernels.backends.torch_backend import pages
from eal_kernels.logits import without_padding

# Dense products win past a share of sampled rows: about 0.8 at 30 tokens, and 0.35 at 300.
_DENSE_SHARE = 0.5


class AllRows:
    """Computes every row and discards the unsampled, so the host never waits for a device."""

    def __init__(self, sampled: Tensor, target_mask: Tensor) -> None:
        self._sampled = sampled
        self._target_mask = target_mask
        self.real_pairs = sampled[:, :, None] & target_mask[:, None]

    def room(self, buffer: Tensor) -> Tensor:
        """Return the part of a contiguous [B, M, N] that can hold a tensor of pairs."""
        return buffer

    def take(self, tensor: Tensor) -> Tensor:
        """Copy the rows out of a [B, M, ...]."""
        return without_padding(tensor, self._sampled)

    def merge(self, rows: Tensor, rest: Tensor) -> Tensor:
        """Return a contiguous copy of `rest` [B, M, E] with its sampled rows from `rows`."""
        merged = rest.new_empty(rest.shape)
        return torch.where(self._sampled[:, :, None], rows.to(rest.dtype), rest, out=merged)

    def spread(self, rows: Tensor) -> Tensor:
        """Return a contiguous [B, M, ...] with 0 in the unsampled rows."""
        return without_padding(rows, self._sampled).contiguous()

    def dots(self, rows: Tensor, targets: Tensor) -> Tensor:
        """Multiply each row with its sentence's `targets` [B, N, D]. Only real pairs are valid."""
        return logits.batched_dots(rows, targets)

    def sum_targets(self, weights: Tensor, targets: Tensor) -> Tensor:
        """Sum `targets` [B, N, D] into each row, by weights that are 0 outside the real pairs."""
        return weights.bmm(without_padding(targets, self._target_mask))

    def sum_rows(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Sum the rows into each target, by such weights. The result is [B, N, D]."""
        return weights.mT.bmm(rows)


class SampledRows:
    """Computes only the real pairs, as a sparse [S, B * N] matrix. The methods are `AllRows`'s.

    Padding each sentence's rows for `bmm` would double the work. Embedding bags are torch's fastest
    sparse products on a CPU, and they write each result once.
    """

    def __init__(self, sampled: Tensor, target_mask: Tensor) -> None:
        self._source_shape, self._target_shape = sampled.shape, target_mask.shape
        sources, targets = sampled.shape[1], target_mask.shape[1]
        self._rows = sampled.flatten().nonzero()[:, 0]
        sentences = self._rows // sources
        self.real_pairs = target_mask.index_select(0, sentences)
        self._pairs = self.real_pairs.flatten().nonzero()[:, 0]
        columns = sentences[:, None] * targets + torch.arange(targets, device=sampled.device)
        self._columns = _pick(columns, self._pairs)
        self._row_starts = _starts(self.real_pairs.sum(dim=1))

    def room(self, buffer: Tensor) -> Tensor:
        return buffer.flatten(0, 1)[: len(self._rows)]

    def take(self, tensor: Tensor) -> Tensor:
        return tensor.flatten(0, 1).index_select(0, self._rows)

    def merge(self, rows: Tensor, rest: Tensor) -> Tensor:
        merged = pages.empty(rest, *rest.shape).copy_(rest)
        merged.flatten(0, 1).index_copy_(0, self._rows, rows.to(rest.dtype))
        return merged

    def spread(self, rows: Tensor) -> Tensor:
        spread = pages.empty(rows, *self._source_shape, *rows.shape[1:]).zero_()
        spread.flatten(0, 1).index_copy_(0, self._rows, rows)
        return spread

    def dots(self, rows: Tensor, targets: Tensor) -> Tensor:
        _spend_beta_warning()
        pattern = torch.sparse_csr_tensor(
            self._row_starts,
            self._columns,
            rows.new_zeros(len(self._pairs)),
            (len(rows), self._target_shape.numel()),
            device=rows.device,
            check_invariants=False,
        )
        dots = torch.sparse.sampled_addmm(pattern, rows, targets.flatten(0, 1).T).values()
        return rows.new_zeros(self.real_pairs.shape).masked_scatter_(self.real_pairs, dots)

    def sum_targets(self, weights: Tensor, targets: Tensor) -> Tensor:
        table = targets.flatten(0, 1)
        return _bags(table, self._columns, self._row_starts, _pick(weights, self._pairs))

    def sum_rows(self, weights: Tensor, rows: Tensor) -> Tensor:
        pairs, pair_rows, column_starts = self._transposed
        sums = _bags(rows, pair_rows, column_starts, _pick(weights, pairs))
        return sums.unflatten(0, self._target_shape)

    @functools.cached_property
    def _transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        pairs = _pick(self._pairs, self._columns.argsort(stable=True))
        counts = self._columns.bincount(minlength=self._target_shape.numel())
        return pairs, pairs // self._target_shape[1], _starts(counts)


def select_rows(sampled: Tensor, target_mask: Tensor) -> AllRows | SampledRows:
    if sampled.device.type == "cpu" and int(sampled.sum()) <= _DENSE_SHARE * sampled.numel():
        return SampledRows(sampled, target_mask)
    return AllRows(sampled, target_mask)


def _pick(tensor: Tensor, indices: Tensor) -> Tensor:
    return tensor.flatten().index_select(0, indices)


def _starts(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(dim=0)])


def _bags(table: Tensor, indices: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    # A table that is strided, or that requires a gradient, takes a slower path.
    table = table.detach().contiguous()
    bags, row_bytes = len(starts) - 1, table.shape[1] * table.itemsize
    if bags * row_bytes < pages.LARGE_BYTES or bags == 1:
        return embedding_bag(
            indices, table, starts, mode="sum", per_sample_weights=weights, include_last_offset=True
        )
    # The bags would make their own result on small pages, so they make it in parts.
    sums, step = pages.empty(table, bags, table.shape[1]), -(-pages.LARGE_BYTES // 8 // row_bytes)
    for first in range(0, bags, step):
        bounds = starts[first : first + step + 1]
        pairs = slice(int(bounds[0]), int(bounds[-1]))
        sums[first : first + step] = _bags(
            table, indices[pairs], bounds - bounds[0], weights[pairs]
        )
    return sums


@functools.cache
def _spend_beta_warning() -> None:
    """Torch warns of its first CSR tensor, which the op's caller can do nothing about."""
    with warnings.catch_warnings(action="ignore"):
        first = torch.zeros(1, 1, device="cpu").to_sparse_csr()
        # Torch 2.11 has another warning for the first one that is built from its indices.
        parts = first.crow_indices(), first.col_indices(), first.values()
        torch.sparse_csr_tensor(*parts, first.shape, device="cpu", check_invariants=False)

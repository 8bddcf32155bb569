"""How many sentences a trained model is given at once.

A CPU is fastest on batches that fit its caches. On a GPU, the host takes as long to launch a small
batch as a large one, so a batch is as large as a share of the memory allows.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from eal_nmt.data.batches import by_length
from eal_nmt.transformer import Transformer

CPU_BATCH_TOKENS = 2048
# More would not keep a GPU any busier. Its attention kernels take at most 65,535 rows.
_MOST_BEAMS, _MOST_TOKENS = 2**13, 2**15
# Arrays of the vocabulary's size for each beam, in fp32. A top-p draw sorts and sums in 64 bits.
_SEARCH_ARRAYS, _SAMPLING_ARRAYS, _ENSEMBLE_ARRAYS = 3, 16, 2

Result = TypeVar("Result")


def search_batches(
    models: Sequence[Transformer],
    lengths: Sequence[int],
    limits: Sequence[int],
    beam: int,
    sampling: bool = False,
) -> Iterator[list[int]]:
    """Group sources of these `lengths`, whose translations have at most `limits` tokens."""
    device = models[0].embedding.weight.device
    if device.type != "cuda" or not lengths:
        return by_length(lengths, CPU_BATCH_TOKENS)
    budget, beam = _budget(device), 1 if sampling else beam
    arrays = _SAMPLING_ARRAYS if sampling else _SEARCH_ARRAYS
    if len(models) > 1:
        arrays += _ENSEMBLE_ARRAYS
    logits = 4 * arrays * models[0].embedding.num_embeddings
    sizes = list(zip(lengths, limits, strict=True))
    costs = {
        size: max(
            beam * logits + sum(_search_bytes(model, *size, beam) for model in models),
            beam * budget // _MOST_BEAMS + 1,
        )
        for size in set(sizes)
    }
    # The length breaks ties, so that a batch holds like lengths where the beams bound it too.
    return by_length([costs[size] + size[0] for size in sizes], budget)


def forward_batches(
    model: Transformer, lengths: Sequence[int], with_logits: bool = False
) -> Iterator[list[int]]:
    """Group pairs for one pass with no gradients. A pair's length is that of its longer side."""
    device, settings = model.embedding.weight.device, model.settings
    longest = max(lengths, default=0)
    if device.type != "cuda" or len(lengths) * longest <= CPU_BATCH_TOKENS:
        return by_length(lengths, CPU_BATCH_TOKENS)
    # Each layer's queries, keys and values of the cross-attention are kept.
    values = _activations(model, longest) + 3 * settings.decoder_layers * settings.width
    if with_logits:
        values += 3 * model.embedding.num_embeddings
    return by_length(lengths, min(_MOST_TOKENS, _budget(device) // (4 * values)))


def halving(work: Callable[[list[int]], list[Result]], batch: list[int]) -> list[Result]:
    """Work on a batch, or on its halves if a GPU that others use too has no room for it."""
    try:
        return work(batch)
    except torch.OutOfMemoryError:
        if len(batch) == 1:
            raise
    # Only here has the traceback let go of the failed attempt's tensors.
    half = len(batch) // 2
    return halving(work, batch[:half]) + halving(work, batch[half:])


def _budget(device: torch.device) -> int:
    """Return the bytes that a batch may take: on a GPU that is half free, always the same."""
    free, total = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(total // 4, (free + cached) // 2)


def _search_bytes(model: Transformer, length: int, limit: int, beam: int) -> int:
    """Bound what a model holds for one sentence, if its translation runs to the limit."""
    settings = model.settings
    # A cache is copied layer by layer, so one layer's is held twice.
    cached = 2 * settings.width * (settings.decoder_layers + 1)
    values = length * (cached + _activations(model, length))
    values += beam * ((1 << limit.bit_length()) * cached + _activations(model, limit))
    return values * model.embedding.weight.element_size()


def _activations(model: Transformer, length: int) -> int:
    """Bound the values that a layer holds for a token, also where attention is not fused."""
    settings = model.settings
    return settings.ffn_width + 12 * settings.width + 3 * settings.heads * length

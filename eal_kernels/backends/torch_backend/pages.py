"""Large results on a CPU, where faulting their pages in costs more than computing them."""

import ctypes
import mmap

from torch import Tensor

# glibc takes a block of this size from the system each time, whatever it has kept.
LARGE_BYTES = 32 * 2**20


def empty(like: Tensor, *shape: int) -> Tensor:
    """Return `like.new_empty(shape)`, and on Linux ask for huge pages if it is large."""
    tensor = like.new_empty(shape)
    if tensor.nbytes >= LARGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start, size = tensor.data_ptr() + skipped, tensor.nbytes - skipped - mmap.PAGESIZE
        # It is only advice, so a refusal does no harm.
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
    return tensor

"""Lays a chunk of logits out as `eal_loss_call` of csrc/eal_kernels.h."""

import struct

from torch import Tensor

from eal_kernels.backends.cuda_backend import library
from eal_kernels.backends.interface import LossOptions

_CALL = struct.Struct("8q 4d 4P")


def loss_rows(
    logits: Tensor,
    labels: Tensor,
    terms: Tensor,
    factors: Tensor | None,
    options: LossOptions,
    entries: int,
) -> None:
    call = _CALL.pack(
        *logits.shape, entries, library.DTYPES[logits.dtype], options.ignore_index,
        *((0, 0) if factors is None else factors.stride()),
        options.on_label, options.on_each, options.kl / 2, options.softcap or 0.0,
        logits.data_ptr(), labels.data_ptr(), terms.data_ptr(),
        0 if factors is None else factors.data_ptr(),
    )  # fmt: skip
    library.launch("eal_loss_rows", call, logits.get_device())

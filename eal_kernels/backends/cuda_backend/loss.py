"""Lays a chunk of logits out as `eal_loss_call` of csrc/eal_kernels.h."""

import struct

from torch import Tensor

from eal_kernels.backends.cuda_backend import library
from eal_kernels.backends.interface import LossOptions

_CALL = struct.Struct("7q 3d 4P")


def loss_rows(
    logits: Tensor,
    labels: Tensor,
    summary: Tensor,
    scale: Tensor | None,
    options: LossOptions,
    entries: int,
    first_entry: int | None = None,
) -> None:
    call = _CALL.pack(
        *logits.shape, entries, library.DTYPES[logits.dtype],
        first_entry is not None, first_entry or 0,
        options.on_label, options.on_each, options.kl / 2,
        logits.data_ptr(), labels.data_ptr(), summary.data_ptr(),
        0 if scale is None else scale.data_ptr(),
    )  # fmt: skip
    library.launch("eal_loss_rows", call, logits.get_device())

"""The loss's row step in plain torch, a few rows at a time, so that its temporaries are small."""

import math

import torch
from torch import Tensor

from eal_kernels.backends.interface import LossOptions

# Logits in a step. On a CPU they stay in the shared cache; elsewhere launches count for more.
_ON_CPU, _ELSEWHERE = 2**20, 2**22
_LOG2_E = math.log2(math.e)


def loss_rows(
    logits: Tensor,
    labels: Tensor,
    summary: Tensor,
    scale: Tensor | None,
    options: LossOptions,
    entries: int,
    first_entry: int | None = None,
) -> None:
    logits = logits[:, :, :entries]
    rows, passes, _ = logits.shape
    step = min(rows, max(1, (_ON_CPU if logits.is_cpu else _ELSEWHERE) // (passes * entries)))
    paired = passes == 2
    buffer, weighted_buffer, gap_buffer = (
        summary.new_empty(step, count, entries) for count in (passes, 2 * paired, int(paired))
    )
    signs = 1 - 2 * torch.arange(passes, device=logits.device)[:, None]  # of each pass's gap
    places = (labels - (first_entry or 0))[:, None, None].expand(rows, passes, 1)
    inside = (places >= 0) & (places < entries)
    places = places.clamp(0, entries - 1)
    real = (labels >= 0)[:, None, None]
    factors = real.to(summary.dtype) if scale is None else real * scale
    on_label, on_each = inside * factors * -options.on_label, factors * options.on_each
    top, total, mean_gap, loss = summary.split(1, dim=2)
    sweep, half_kl = first_entry is None, options.kl / 2
    if sweep:
        expected = summary.new_zeros(rows, passes, 1)  # the logit, under the smoothed label
        mean_gap.zero_()

    for start in range(0, rows, step):
        part = slice(start, start + step)
        own = buffer[: rows - start].copy_(logits[part])
        if sweep:
            torch.amax(own, 2, keepdim=True, out=top[part])
        own.sub_(top[part])
        if sweep:
            torch.mul(own.gather(2, places[part]), options.on_label, out=expected[part])
            if options.on_each:  # or a logit of -inf would give NaN
                expected[part].add_(own.sum(2, keepdim=True), alpha=options.on_each)
        if paired:
            gap = torch.sub(own[:, :1], own[:, 1:], out=gap_buffer[: len(own)])
        own.mul_(_LOG2_E).exp2_()  # `exp` goes to MKL, which is five times slower on AMD
        if sweep:
            torch.sum(own, 2, keepdim=True, out=total[part])
        if paired:
            weighted = torch.mul(own, gap, out=weighted_buffer[: len(own)])
            if sweep:
                torch.div(weighted.sum(2, keepdim=True) * signs, total[part], out=mean_gap[part])
        if scale is None:
            continue
        share = factors[part] / total[part]
        if paired:
            gradient = weighted.mul_(share * signs * half_kl)
            gradient.addcmul_(own, share * (1 + half_kl * (1 - mean_gap[part])))
            gradient[:, 0].addcmul_(own[:, 1], share[:, 1], value=-half_kl)
            gradient[:, 1].addcmul_(own[:, 0], share[:, 0], value=-half_kl)
        else:
            gradient = own.mul_(share)
        if options.on_each:
            gradient.sub_(on_each[part])
        logits[part] = gradient.scatter_add_(2, places[part], on_label[part])

    if sweep:
        loss.copy_((total.log() - expected).where(real, 0.0))
        mean_gap.masked_fill_(~real, 0.0)

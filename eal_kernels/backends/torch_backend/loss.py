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
    terms: Tensor,
    factors: Tensor | None,
    options: LossOptions,
    entries: int,
) -> None:
    logits = logits[:, :, :entries]
    rows, passes, _ = logits.shape
    step = min(rows, max(1, (_ON_CPU if logits.is_cpu else _ELSEWHERE) // (passes * entries)))
    paired, softcap = passes == 2, options.softcap
    buffer, tanh_buffer, weighted_buffer, gap_buffer = (
        terms.new_empty(step, count, entries)
        for count in (passes, passes if softcap else 0, 2 if paired else 0, 1 if paired else 0)
    )
    unit = softcap or 1.0  # of the buffers' logits, which saves a multiplication by the cap
    signs = torch.linspace(unit, -unit, 2, dtype=terms.dtype, device=terms.device)[:, None]
    ignored = (labels == options.ignore_index)[:, None]
    places = labels.clamp(0, entries - 1)[:, None]
    stray = (places != labels[:, None]) & ~ignored
    places = places[:, None].expand(rows, passes, 1)
    # `expected` is the logit under the smoothed label, less the largest.
    total, mean_gap, expected = terms.new_empty(3, rows, passes, 1)
    if factors is not None:
        factors = factors.masked_fill(ignored, 0.0).masked_fill_(stray, torch.nan)[:, :, None]
        on_loss, pull = factors[:, :passes], factors[:, passes:] * (options.kl / 2)
        on_label, on_each = on_loss * -options.on_label, on_loss * options.on_each

    for start in range(0, rows, step):
        part, size = slice(start, start + step), min(step, rows - start)
        values = (tanh_buffer if softcap else buffer)[:size].copy_(logits[part])
        if softcap:
            _tanh_(values, softcap, scratch=buffer[:size])
        shifted = torch.sub(values, values.amax(2, keepdim=True), out=buffer[:size])
        torch.mul(shifted.gather(2, places[part]), options.on_label, out=expected[part])
        if options.on_each:  # or a logit of -inf would give NaN
            expected[part].add_(shifted.sum(2, keepdim=True), alpha=options.on_each)
        if paired:
            gap = torch.sub(shifted[:, :1], shifted[:, 1:], out=gap_buffer[:size])
            gap.nan_to_num_(0.0, 0.0, 0.0)
        # `exp` goes to MKL, which is five times slower on AMD.
        exps = shifted.mul_(unit * _LOG2_E).exp2_()
        torch.sum(exps, 2, keepdim=True, out=total[part])
        if paired:
            weighted = torch.mul(exps, gap, out=weighted_buffer[:size])
            torch.div(weighted.sum(2, keepdim=True) * signs, total[part], out=mean_gap[part])
        if factors is None:
            continue
        if paired:
            share = pull[part] / total[part]
            gradient = weighted.mul_(share * signs)
            gradient.addcmul_(exps, on_loss[part] / total[part] + share * (1 - mean_gap[part]))
            gradient[:, 0].addcmul_(exps[:, 1], share[:, 1], value=-1)
            gradient[:, 1].addcmul_(exps[:, 0], share[:, 0], value=-1)
        else:
            gradient = exps.mul_(on_loss[part] / total[part])
        if options.on_each:
            gradient.sub_(on_each[part])
        gradient.scatter_add_(2, places[part], on_label[part])
        if softcap:
            torch.ops.aten.tanh_backward(gradient, values, grad_input=gradient)
        logits[part] = gradient

    terms[:, :passes] = (total.log() - unit * expected)[:, :, 0]
    if paired:
        terms[:, 2] = mean_gap.mean((1, 2))
    terms.masked_fill_(ignored, 0.0).masked_fill_(stray, torch.nan)


def _tanh_(values: Tensor, softcap: float, scratch: Tensor) -> None:
    """Replace the values by tanh(values / softcap).

    On a CPU torch's tanh goes to MKL, which on AMD takes twice as long as these nine divisions.
    They find coth of an eighth of the argument by its continued fraction, and double that three
    times. Terms of one sign are added throughout, so nothing cancels.
    """
    if not values.is_cpu or values.dtype != torch.float32:
        values.mul_(1 / softcap).tanh_()
        return
    one = values.new_ones(())
    values.clamp_(-9 * softcap, 9 * softcap)  # beyond this, tanh is 1 in fp32
    coth = inverse = torch.div(one * (8 * softcap), values, out=values)
    for odd in (7, 5, 3, 1):
        coth = torch.addcdiv(inverse, one, coth, value=1 / (odd * (odd + 2)), out=scratch)
    for times in (1, 2, 4):  # from times * coth(u) to 2 * times * coth(2u)
        torch.addcdiv(coth, one, coth, value=times**2, out=coth)
    torch.div(one * 8, coth, out=values)

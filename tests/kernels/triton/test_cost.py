"""Launches and memory traffic, counted in the interpreter."""

import pytest
import torch

from tests.kernels.cases import TENSORS, Shape, sampled_rows


@pytest.mark.parametrize(
    ("needed", "count", "programs", "touched"),
    [
        ("", 1, 0, ""),
        ("source", 2, 2, "d_source"),
        ("target", 2, 2, "d_target"),
        ("source target", 2, 4, "d_source d_target"),
        ("query", 3, 4, "d_query d_logits key target"),
        ("key", 3, 4, "d_key d_logits query target"),
        (" ".join(TENSORS), 3, 10, "d_query d_key d_source d_target d_logits query key target"),
    ],
)
def test_a_gradient_not_asked_for_costs_no_launch_program_or_read(
    interpreted, launches, needed, count, programs, touched
):
    interpreted.check(interpreted.case(), [name in needed for name in TENSORS])
    backward = launches[1:]
    assert len(launches) == count
    assert sum(launch.programs for launch in backward) == programs
    always = {"grad", "order", "weights", "target_mask"}
    assert {name for launch in backward for name in launch.touched} - always == set(touched.split())


@pytest.mark.parametrize(
    ("dtypes", "pooling"),
    [("bf16+fp32", "mean"), ("bf16+fp32", "max"), ("fp16", "mean"), ("fp32", "mean")],
)
def test_traffic_at_the_headline_shape_is_near_the_least(interpreted, launches, dtypes, pooling):
    """Every sentence costs alike, so 16 stand for the batch. `pytest -s` prints the figures."""
    shape = Shape(batch=16, sources=30, targets=30, heads=8, head_width=64, width=512)
    whole = torch.ones(16, 30, dtype=torch.bool)  # padding would go unread, and flatter the count
    case = interpreted.case(
        dtypes, shape=shape, ratio=0.2, pooling=pooling, source_mask=whole, target_mask=whole
    )
    interpreted.run(case)

    q, k, x, y = (tensor.nbytes for tensor in case.tensors)
    each_way = q + y + case.key[sampled_rows(case)].nbytes
    least_forward = x + each_way + x
    least_backward = case.grad.nbytes + each_way + (q + k + x + y)
    forward, *rest = (launch.loaded + launch.stored for launch in launches)
    backward, least = sum(rest), least_forward + least_backward
    print(
        f"\n{dtypes}, {pooling}: forward {forward / least_forward:.3f}, "
        f"backward {backward / least_backward:.3f}, both {(forward + backward) / least:.3f} "
        f"of the least, {least / whole.numel():,.0f} bytes a token"
    )
    assert least_forward <= forward <= 1.5 * least_forward
    assert least_backward <= backward <= 1.5 * least_backward

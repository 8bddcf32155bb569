"""Which rows are mixed, and that nothing else reaches a result."""

import pytest
import torch

from tests.kernels.cases import POOLINGS, Shape, assert_same, bits, nan_filled_buffers, sampled_rows


def test_fresh_buffers_are_filled_with_nan_in_these_tests(backend):
    with nan_filled_buffers():
        assert backend.case().query.new_empty(4).isnan().all()


@pytest.mark.parametrize("dtypes", ["fp32", "bf16", "fp16+fp32"])
def test_unsampled_rows_are_returned_bit_for_bit(backend, dtypes):
    case = backend.case(dtypes)
    unsampled = ~sampled_rows(case)
    odd = torch.tensor([-0.0, torch.inf, -torch.inf, torch.nan, 1e-39, 1 + 2**-20]).to(case.source)
    case.source[unsampled, : len(odd)] = odd
    case.grad[unsampled, : len(odd)] = odd
    actual = backend.run(case)
    assert_same(bits(actual["mixed"])[unsampled], bits(case.source)[unsampled])
    assert_same(actual["grad_source"][unsampled, 4:], case.grad[unsampled, 4:])
    for name in ("grad_query", "grad_key", "grad_target"):
        assert actual[name].isfinite().all()


@pytest.mark.parametrize("ratio", [0.2, 0.9])
def test_one_seed_selects_the_same_rows_on_every_backend(backend, ratio):
    case = backend.case(shape=Shape(3, 40), ratio=ratio)
    assert_same((backend.forward(case) != case.source).any(dim=2), sampled_rows(case))


def test_the_draw_follows_the_devices_seed_or_the_generator(backend):
    case = backend.case(shape=Shape(sources=30))
    torch.manual_seed(0)
    first, second = (backend(*case.tensors, **case.options) for _ in range(2))
    assert not torch.equal(first, second)
    assert_same(backend.forward(case), first)


def test_ratio_one_draws_nothing_and_mixes_all_of_the_source_mask(backend):
    case = backend.case(ratio=1.0)
    generator = torch.Generator(backend.device).manual_seed(0)
    state = generator.get_state()
    mixed = backend(*case.tensors, **case.options, generator=generator)
    assert_same(generator.get_state(), state)
    assert_same((mixed != case.source).any(dim=2), case.options["source_mask"])


@pytest.mark.parametrize("cause", ["ratio", "source_mask", "target_mask"])
def test_with_no_row_sampled_the_op_is_the_identity(backend, cause):
    case = backend.case(pooling="max" if cause == "source_mask" else "mean")
    nothing = 0.0 if cause == "ratio" else torch.zeros_like(case.options[cause])
    assert_is_identity(backend, case.but(**{cause: nothing}))


@pytest.mark.parametrize("size", ["batch", "sources", "targets", "width"])
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_with_a_size_of_zero_the_op_is_the_identity(backend, size, pooling):
    assert_is_identity(backend, backend.case(shape=Shape(**{size: 0}), pooling=pooling))


def assert_is_identity(backend, case):
    expected = {
        "mixed": case.source,
        "grad_query": torch.zeros_like(case.query),
        "grad_key": torch.zeros_like(case.key),
        "grad_source": case.grad,
        "grad_target": torch.zeros_like(case.target),
    }
    actual = backend.run(case)
    assert_same(actual, expected)
    assert not actual["mixed"].is_set_to(case.source)


@pytest.mark.parametrize("pooling", ["mean", "min"])
def test_a_sentence_with_no_target_is_left_alone(backend, pooling):
    case = backend.case(shape=Shape(batch=3), ratio=1.0, pooling=pooling)
    case.options["target_mask"][1] = False
    actual = backend.check(case)
    assert_same(actual["mixed"][1], case.source[1])
    assert_same(actual["grad_source"][1], case.grad[1])


@pytest.mark.parametrize("pooling", POOLINGS)
def test_padded_and_unsampled_gradients_are_exactly_zero(backend, pooling):
    case = backend.case(shape=Shape(3, 20, 40), pooling=pooling)
    actual = backend.run(case)
    padding = ~case.options["target_mask"]
    assert not actual["grad_query"][padding].any()
    assert not actual["grad_target"][padding].any()
    assert not actual["grad_key"][~sampled_rows(case)].any()


@pytest.mark.parametrize(
    ("dtypes", "pooling", "junk"),
    [("fp32", "mean", torch.nan), ("fp16+fp32", "max", torch.nan), ("bf16", "mean", torch.inf)],
)
def test_junk_in_padding_and_unsampled_keys_reaches_no_result(backend, dtypes, pooling, junk):
    case = backend.case(dtypes, shape=Shape(batch=3), pooling=pooling)
    case.options["target_mask"][2] = False
    clean = backend.run(case)
    padding = ~case.options["target_mask"]
    case.query[padding] = case.target[padding] = case.key[~sampled_rows(case)] = junk
    assert_same(backend.run(case), clean)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_nan_in_a_real_token_shows_in_its_own_sentence_only(backend, pooling):
    # Loss scaling relies on seeing it, so pooling must not drop the head that holds it.
    case = backend.case(ratio=1.0, pooling=pooling)
    case.query[0, 3, 1, 0] = torch.nan
    actual = backend.run(case)
    assert actual["mixed"][0].isnan().all()
    assert all(result[1].isfinite().all() for result in actual.values())


def test_masks_may_have_holes_and_left_padding(backend):
    case = backend.case(shape=Shape(2, 40, 140), ratio=1.0)
    case.options["source_mask"][:, ::3] = False
    case.options["target_mask"][0, :131] = False
    case.options["target_mask"][1, 1::2] = False
    backend.check(case)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8])
def test_integer_masks_mean_the_same_as_bool_ones(backend, dtype):
    case = backend.case()
    masks = {name: case.options[name].to(dtype) * 2 for name in ("source_mask", "target_mask")}
    assert_same(backend.forward(case.but(**masks)), backend.forward(case))

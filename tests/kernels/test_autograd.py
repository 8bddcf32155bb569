"""The op inside the rest of PyTorch: autocast, checkpointing, grad modes and CUDA graphs."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from eal_kernels import accuracy
from tests.kernels.cases import GPU, Shape, assert_matches_reference, assert_same


@pytest.mark.parametrize("dtypes", ["fp32", "fp16+fp32", "bf16+fp32"])
def test_autocast_changes_no_result(backend, dtypes):
    case = backend.case(dtypes)
    with torch.autocast(backend.device.type, torch.float16):
        actual = backend.run(case)
    assert_same(actual, backend.check(case))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_op_runs_with_gradients_off(backend, mode):
    case = backend.case(ratio=1.0)
    leaves = case.leaves()
    with mode():
        mixed = backend(*leaves, **case.options)
    assert not mixed.requires_grad
    assert_matches_reference({"mixed": mixed}, case)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_gradients_equal_plain_ones(backend, reentrant):
    case = backend.case()
    leaves = case.leaves()
    torch.manual_seed(0)
    mixed = checkpoint(lambda *t: backend(*t, **case.options), *leaves, use_reentrant=reentrant)
    mixed.backward(case.grad)
    assert_same([mixed, *(leaf.grad for leaf in leaves)], list(backend.run(case).values()))


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_repeated_backward_passes_are_bit_equal(backend, pooling):
    shape = Shape(64, 100, 90, 8, 16, 128) if GPU else Shape(sources=40)
    case = backend.case("fp16+fp32", shape=shape, pooling=pooling)
    leaves = case.leaves()
    mixed = backend(*leaves, **case.options)
    first = torch.autograd.grad(mixed, leaves, case.grad, retain_graph=True)
    for _ in range(10 if GPU else 1):
        assert_same(torch.autograd.grad(mixed, leaves, case.grad, retain_graph=True), first)


def test_calls_in_flight_share_no_state(backend):
    cases = [backend.case(seed=seed, ratio=1.0, gamma=gamma) for seed, gamma in [(1, 0.3), (2, 1)]]
    inputs = [case.leaves() for case in cases]
    outputs = [backend(*leaves, **case.options) for case, leaves in zip(cases, inputs, strict=True)]
    for case, leaves, mixed in zip(cases, inputs, outputs, strict=True):
        gradients = torch.autograd.grad(mixed, leaves, case.grad)
        assert_matches_reference(dict(zip(accuracy.GRADIENTS, gradients, strict=True)), case)


@pytest.mark.parametrize(("ratio", "pooling"), [(0.6, "mean"), (1.0, "max")])
def test_inputs_and_the_incoming_gradient_are_unchanged(backend, ratio, pooling):
    case = backend.case(shape=Shape(batch=3), ratio=ratio, pooling=pooling)
    case.options["target_mask"][1] = False
    before = case.map(torch.clone)
    backend.run(case)
    for name in ("source_mask", "target_mask"):
        assert_same(case.options[name], before.options[name])
    assert_same((*case.tensors, case.grad), (*before.tensors, before.grad))


def test_the_result_may_be_changed_in_place(backend):
    case = backend.case()

    def doubled(*tensors, **options):
        return backend(*tensors, **options).mul_(2)

    actual = accuracy.results(doubled, case.tensors, case.grad, **case.options)
    assert_matches_reference({name: result / 2 for name, result in actual.items()}, case)


def test_changing_an_input_before_the_backward_pass_raises(backend):
    case = backend.case()
    mixed = backend(*case.leaves(), **case.options)
    case.target.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        mixed.sum().backward()


def test_a_second_derivative_is_refused(backend):
    case = backend.case()
    leaves = case.leaves()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(backend(*leaves).sum(), leaves, create_graph=True)


@pytest.mark.skipif(not GPU, reason="CUDA graphs need a GPU")
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_each_replay_of_a_graph_draws_anew_and_is_right(backend, pooling):
    if backend.device.type != "cuda":
        pytest.skip("the tensors are on the CPU")
    case = backend.case("fp16+fp32", shape=Shape(4, 30, 28), pooling=pooling)

    def step():
        leaves = case.leaves()
        mixed = backend(*leaves, **case.options)
        gradients = torch.autograd.grad(mixed, leaves, case.grad)
        return {"mixed": mixed.detach(), **dict(zip(accuracy.GRADIENTS, gradients, strict=True))}

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = step()

    selections = []
    for _ in range(2):
        case.query.normal_()
        graph.replay()
        selections.append((actual["mixed"] != case.source).any(dim=2))
        assert_matches_reference(actual, case.but(ratio=1.0, source_mask=selections[-1]))
    assert not torch.equal(*selections)

"""The op under torch.compile."""

import subprocess
import sys

import pytest
import torch

from eal_kernels import accuracy, align_mixup
from eal_kernels import mixup_ops as ops
from tests.kernels.cases import Shape, assert_matches_reference, assert_same, make_case


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def run(function, case, needs=accuracy.ALL):
    """Like `Backend.run`, but with the device's own generator, which a graph can hold."""

    def seeded(*tensors, generator, **options):
        torch.manual_seed(generator.initial_seed())
        return function(*tensors, **options)

    return accuracy.results(seeded, case.tensors, case.grad, needs, **case.options)


@pytest.mark.parametrize(("dtypes", "pooling"), [("fp16+fp32", "mean"), ("fp32", "max")])
def test_one_whole_graph_serves_every_length(backend, dtypes, pooling):
    compiled = torch.compile(align_mixup, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape, stance in (Shape(3, 9, 11), "default"), (Shape(4, 18, 7), "fail_on_recompile"):
        case = backend.case(dtypes, shape=shape, pooling=pooling)
        with torch.compiler.set_stance(stance):
            actual = run(compiled, case.but(backend=backend.name))
        assert_matches_reference(actual, case)


def test_inductor_is_right_with_strided_inputs_made_in_the_graph(backend):
    def layer(query, key, source, target, **options):
        key = torch.stack([key * 3, key * 2], dim=2)[:, :, 1]
        query = (query.transpose(1, 2) / 2).contiguous().transpose(1, 2)
        target = (target.transpose(0, 1) * 2).contiguous().transpose(0, 1) / 2
        return align_mixup(query, key, source, target, **options, backend=backend.name)

    # Inductor draws in its own way, so the selection is read from the result.
    case = backend.case(shape=Shape(sources=30))
    actual = run(torch.compile(layer, fullgraph=True), case)
    selection = (actual["mixed"] != case.source).any(dim=2)
    assert 0 < selection.sum() < case.options["source_mask"].sum()
    assert not selection[~case.options["source_mask"]].any()
    assert_matches_reference(actual, case.but(ratio=1.0, source_mask=selection))


@pytest.mark.parametrize(("pooling", "needed"), [("mean", "qkxy"), ("min", "ky")])
def test_the_registered_ops_pass_opcheck(backend, pooling, needed, monkeypatch):
    # opcheck compares whole outputs, and a backend may leave parts of `saved` unwritten.
    allocate = ops.allocate_saved
    monkeypatch.setattr(
        ops, "allocate_saved", lambda *args: ops.Saved(*(t.zero_() for t in allocate(*args)))
    )
    case = backend.case("fp16+fp32", shape=Shape(2, 5, 6))
    needs = [name in needed for name in "qkxy"]
    leaves = [leaf.requires_grad_(n) for leaf, n in zip(case.leaves(), needs, strict=True)]
    draws = torch.linspace(0, 1, 10, device=backend.device).view(2, 5)
    masks = case.options["source_mask"], case.options["target_mask"]
    settings = 0.8, 0.7, None, pooling, backend.name
    torch.library.opcheck(ops.forward_op, (*leaves, draws, *masks, *settings))

    _, *saved = ops.forward_op(*case.tensors, draws, *masks, *settings)
    arguments = case.grad, case.query, case.key, case.target, masks[1], saved, needs, *settings
    torch.library.opcheck(ops.backward_op, arguments, test_utils=("test_schema", "test_faketensor"))


def test_a_graph_asks_only_for_the_gradients_that_it_needs(monkeypatch):
    asked = []
    backward_op = ops.backward_op
    monkeypatch.setattr(ops, "backward_op", lambda *a: asked.append(a[6]) or backward_op(*a))
    needs = (False, False, True, True)
    case = make_case()
    actual = run(torch.compile(align_mixup, backend="aot_eager", fullgraph=True), case, needs)
    assert_matches_reference(actual, case)
    assert set(asked) == {needs}


def test_two_calls_in_one_graph_draw_apart():
    def twice(*tensors):
        return align_mixup(*tensors, ratio=0.5), align_mixup(*tensors, ratio=0.5)

    first, second = torch.compile(twice, backend="aot_eager", fullgraph=True)(*make_case().leaves())
    assert not torch.equal(first, second)


def test_a_graph_takes_integer_options_and_masks_and_an_empty_target():
    case = make_case(shape=Shape(targets=0), ratio=1, gamma=1, scale=2)
    case = case.but(source_mask=case.options["source_mask"].long())
    actual = run(torch.compile(align_mixup, backend="aot_eager", fullgraph=True), case)
    assert_same((actual["mixed"], actual["grad_source"]), (case.source, case.grad))


def test_a_generator_breaks_the_graph_but_stays_right():
    case = make_case()
    compiled = torch.compile(align_mixup, backend="aot_eager")
    actual = accuracy.results(compiled, case.tensors, case.grad, **case.options)
    assert_matches_reference(actual, case)


FIRST_USE = """
import eal_kernels, torch

def step(states, weight):
    return eal_kernels.linear_cross_entropy(states, weight, torch.zeros(3, dtype=torch.long))

tensors = torch.randn(3, 4), torch.randn(5, 4)
assert torch.compile(step, fullgraph=True, backend="eager")(*tensors) == step(*tensors)
"""


def test_an_op_may_be_loaded_first_by_the_compiler():
    done = subprocess.run([sys.executable, "-c", FIRST_USE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

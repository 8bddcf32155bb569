"""The losses among the rest of PyTorch: layouts, autograd, checkpointing, compilers and graphs."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from eal_kernels import accuracy, loss_ops, reference, two_pass_loss
from tests.kernels.cases import GPU, assert_same
from tests.kernels.loss.cases import assert_matches_reference, make_case


def spaced(tensor):
    """Every other element, from an odd offset, among values that spoil the result if read."""
    filler = torch.nan if tensor.is_floating_point() else 2**40
    return tensor.new_full((*tensor.shape, 2), filler)[..., 1].copy_(tensor)


def reversed_axes(tensor):
    axes = list(range(tensor.ndim))[::-1]
    return tensor.permute(axes).contiguous().permute(axes)


def broadcast(tensor):
    return tensor[..., :1].expand_as(tensor)


@pytest.mark.parametrize(
    ("layout", "dtypes", "passes"),
    [
        (spaced, "fp32", 2),
        (spaced, "bf16", 1),
        (reversed_axes, "fp16+fp32", 2),
        (broadcast, "fp32", 1),
    ],
)
def test_any_layout_is_right(backend, layout, dtypes, passes):
    case = backend.case(dtypes, passes).map(layout)
    backend.check(case.but(bias=case.bias.contiguous()) if layout is broadcast else case)


def test_states_with_a_last_axis_in_the_middle_of_memory_are_right():
    case = make_case(tokens=(2, 3, 2))
    case = case.but(states=[s.to(memory_format=torch.channels_last) for s in case.states])
    assert_matches_reference(accuracy.loss_results(case.op, case.tensors, **case.options), case)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int8], ids=str)
def test_labels_may_be_narrow_integers(backend, dtype):
    case = backend.case()
    assert_same(backend.run(case.but(labels=case.labels.to(dtype))), backend.run(case))


@pytest.mark.parametrize(
    "frozen", ["weight", "weight bias", "first second", "second bias", "first second weight bias"]
)
def test_frozen_inputs_leave_the_other_results_as_they_were(backend, frozen):
    case, names = backend.case("fp16+fp32"), [f"grad_{name}" for name in frozen.split()]
    expected = {name: value for name, value in backend.run(case).items() if name not in names}
    assert_same(backend.run(case.but(frozen=names)), expected)


def test_a_tied_weight_gets_both_of_its_gradients(backend):
    case = backend.case()

    def gradient(op, **options):
        weight = case.weight.clone().requires_grad_()
        states = [s + weight[case.labels.clamp(min=0)] for s in case.states]
        op(*states, weight, case.labels, **options).total.backward()
        return weight.grad

    actual = gradient(two_pass_loss, backend=backend.name)
    torch.testing.assert_close(actual, gradient(reference.two_pass_loss))


def test_the_total_is_the_sum_of_its_terms():
    case = make_case()
    losses = two_pass_loss(*case.states, case.weight, case.labels)
    assert losses.total == losses.first + losses.second + 2 * losses.divergence


@pytest.mark.parametrize("dtypes", ["fp32", "bf16"])
def test_results_repeat_bit_for_bit_and_inputs_are_unchanged(backend, dtypes, large_weight):
    case = backend.case(dtypes)
    before = case.map(torch.clone)
    assert_same(backend.run(case), backend.run(case))
    assert_same([*case.tensors, case.labels], [*before.tensors, before.labels])


def test_a_retained_graph_gives_its_gradients_again(backend):
    case = backend.case()
    leaves = [tensor.requires_grad_() for tensor in case.tensors]
    total = two_pass_loss(*leaves[:3], case.labels, bias=case.bias, backend=backend.name).total
    doubled = torch.autograd.grad(total * 2, leaves, retain_graph=True)
    last = torch.autograd.grad(total * 4, leaves)
    assert_same([gradient * 2 for gradient in doubled], list(last))


@pytest.mark.parametrize(
    "options",
    [{"passes": 1}, {"passes": 1, "reduction": "none"}, {"grad": {"total": 1.0, "first": 2.0}}],
    ids=str,
)
def test_the_losses_may_be_divided_in_place(options):
    case = make_case(**options)

    def halved(*tensors, **options):
        losses = case.op(*tensors, **options)
        for loss in [losses] if torch.is_tensor(losses) else losses:
            loss.div_(2)
        return losses

    actual = accuracy.loss_results(halved, case.tensors, **case.options)
    assert_matches_reference({name: result * 2 for name, result in actual.items()}, case)


def test_a_second_derivative_is_refused():
    case = make_case()
    total = two_pass_loss(*case.states, case.weight.requires_grad_(), case.labels).total
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(total, case.weight, create_graph=True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_gradients_equal_plain_ones(backend, reentrant):
    case = backend.case("autocast-fp16")

    def total(*tensors):
        return two_pass_loss(*tensors, case.labels, backend=backend.name).total

    def gradients(run):
        leaves = [tensor.clone().requires_grad_() for tensor in case.tensors[:3]]
        with torch.autocast(backend.device.type, torch.float16):
            loss = run(*leaves)
        (loss * 3).backward()
        return [leaf.grad for leaf in leaves]

    actual = gradients(lambda *leaves: checkpoint(total, *leaves, use_reentrant=reentrant))
    assert_same(actual, gradients(total))


@pytest.mark.parametrize(("dtypes", "passes"), [("autocast-fp16", 2), ("fp32", 1), ("bf16", 2)])
def test_one_whole_graph_serves_every_length(backend, dtypes, passes, large_weight):
    torch.compiler.reset()
    op = backend.case(dtypes, passes).op
    compiled = torch.compile(op, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens, stance in ((2, 3), "default"), ((3, 4), "fail_on_recompile"):
        with torch.compiler.set_stance(stance):
            backend.check(backend.case(dtypes, passes, tokens=tokens), compiled)


def test_inductor_is_right_with_strided_inputs_made_in_the_graph(backend):
    def layer(first, second, weight, **options):
        weight = (weight.T * 2).contiguous().T / 2
        return two_pass_loss(reversed_axes(first * 2) / 2, second, weight, **options)

    torch.compiler.reset()
    backend.check(backend.case("autocast-fp16"), torch.compile(layer, fullgraph=True))


@pytest.mark.parametrize("needs", [[True, True, True], [True, False, False]], ids=str)
def test_the_registered_op_passes_opcheck(backend, needs):
    case = backend.case("fp16", tokens=(3,))
    inputs = torch.stack(case.states, dim=1), case.weight, case.bias
    inputs = [t.requires_grad_(needed) for t, needed in zip(inputs, needs, strict=True)]
    settings = torch.float16, 0.1, 2.0, None, -100, backend.name
    torch.library.opcheck(loss_ops.forward_op, (*inputs, case.labels, None, needs, *settings))


@pytest.mark.skipif(not GPU, reason="CUDA graphs need a GPU")
@pytest.mark.parametrize(
    ("dtypes", "grad"), [("autocast-fp16", 0.75), ("fp16", {"total": 1.0, "divergence": 5.0})]
)
def test_each_replay_of_a_graph_is_right(backend, dtypes, grad, small_chunks):
    case = backend.case(dtypes, grad=grad, token_weights=torch.rand(2, 3, device=backend.device))

    def step():
        return accuracy.loss_results(case.op, case.tensors, backend=backend.name, **case.options)

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):  # a wait for the device would raise here
        actual = step()
    for _ in range(2):
        case.states[0].normal_()
        case.labels.copy_(case.labels.roll(1))
        graph.replay()
        assert_matches_reference(actual, case)

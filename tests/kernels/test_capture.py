import contextlib

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from eal_kernels import CaptureError, align_mixup, capture_attention

B, M, N, HEADS, WIDTH = 3, 5, 4, 2, 8


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, target, source):
        query = self.q(target)
        query *= 0.5  # in place, as fairseq does
        return (query @ self.k(source).mT).softmax(-1) @ source

    def capture(self, **options):
        return capture_attention(self.q, self.k, **{"heads": HEADS} | options)


class Multihead(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, dropout=0.3, batch_first=True)

    def forward(self, target, source):
        return self.attention(target, source, source)[0]

    def capture(self, **options):
        return capture_attention(self.attention, **options)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[Attention, Multihead])
def model(request):
    model = request.param()
    yield model
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


@pytest.fixture
def inputs():
    return torch.randn(B, N, WIDTH, requires_grad=True), torch.randn(B, M, WIDTH)


def weights_of(seen):
    return (torch.einsum("bnhd,bmhd->bhnm", seen.query, seen.key) / 2).softmax(-1)


@pytest.mark.parametrize("layout", ["batch first", "time first", "no batch"])
@pytest.mark.parametrize("keywords", [0, 2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"bias": False}, {"kdim": 6, "vdim": 6}, {"add_bias_kv": True, "add_zero_attn": True}],
    ids=str,
)
def test_multihead_attentions_own_weights_are_reproduced(layout, keywords, options):
    layer = nn.MultiheadAttention(WIDTH, HEADS, batch_first=layout == "batch first", **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.5)
    target, source = torch.randn(B, N, WIDTH), torch.randn(B, M, layer.kdim)
    arrange = {"time first": lambda x: x.transpose(0, 1), "no batch": lambda x: x[0]}
    values = [arrange.get(layout, lambda x: x)(x) for x in (target, source, source.flip(2))]
    named = list(zip(("query", "key", "value"), values, strict=True))[3 - keywords :]
    with capture_attention(layer) as seen:
        _, stock = layer(*values[: 3 - keywords], **dict(named), average_attn_weights=False)
    stock = stock[..., :M] / stock[..., :M].sum(-1, keepdim=True)
    torch.testing.assert_close(weights_of(seen), stock[None] if layout == "no batch" else stock)


def test_multihead_keys_keep_the_bias_that_its_own_softmax_ignores(inputs):
    model = Multihead()
    nn.init.normal_(model.attention.in_proj_bias)
    with model.capture() as seen:
        model(inputs[0], torch.zeros(B, M, WIDTH))
    assert torch.equal(seen.key[0, 0].flatten(), model.attention.in_proj_bias[WIDTH : 2 * WIDTH])


@pytest.mark.parametrize("batch_first", [True, False])
def test_projections_come_back_as_they_were_made_and_batch_first(inputs, batch_first):
    model, (target, source) = Attention(), inputs
    with model.capture(batch_first=batch_first) as seen:
        if batch_first:
            model(target, source)
        else:
            model.q(target.transpose(0, 1)), model.k(source.transpose(0, 1))
    torch.testing.assert_close(seen.query, model.q(target).view(B, N, HEADS, -1))
    torch.testing.assert_close(seen.key, model.k(source).view(B, M, HEADS, -1))


def test_capturing_changes_no_result(model, inputs):
    outputs = []
    for block in (contextlib.nullcontext(), model.capture()):
        torch.manual_seed(1)
        with block:
            outputs.append(model(*inputs))
    assert torch.equal(*outputs)


def test_autocast_inside_the_model_gives_its_dtype(model, inputs):
    with model.capture() as seen, torch.autocast("cpu", torch.bfloat16):
        model(*inputs)
    assert (seen.query.dtype, seen.key.dtype) == (torch.bfloat16, torch.bfloat16)


def test_checkpointing_gives_the_same_gradients_through_the_alignment(model, inputs):
    def gradients(run, **options):
        torch.manual_seed(1)
        with model.capture(**options) as seen:
            first = run(*inputs)
        mixed = align_mixup(seen.query, seen.key, inputs[1], inputs[0], ratio=0.6, gamma=0.5)
        loss = (first + run(inputs[0], mixed)).square().sum()
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])

    plain = gradients(model)
    torch.testing.assert_close(
        gradients(lambda *x: checkpoint(model, *x, use_reentrant=False)), plain
    )
    assert not torch.allclose(gradients(model, detach=True), plain, atol=1e-3)


def test_reentrant_checkpointing_is_refused_unless_detaching_is_meant(model, inputs):
    with pytest.raises(CaptureError, match="use_reentrant=False"), model.capture():
        checkpoint(model, *inputs, use_reentrant=True)
    with model.capture(detach=True) as seen:
        checkpoint(model, *inputs, use_reentrant=True)
    assert (seen.query.requires_grad, seen.key.requires_grad) == (False, False)


def test_a_projection_that_detaches_its_output_is_refused(inputs):
    model = Attention()
    detaching = model.k.register_forward_hook(lambda _, __, output: output.detach())
    with detaching, pytest.raises(CaptureError, match="detached"), model.capture():
        model(*inputs)


def test_evaluation_and_frozen_models_need_no_gradient(model, inputs):
    with torch.no_grad(), model.capture() as evaluated:
        model(*inputs)
    with model.requires_grad_(False).capture() as frozen:
        model(inputs[0].detach(), inputs[1])
    assert torch.equal(evaluated.query, frozen.query)


def test_a_layer_that_did_not_run_is_reported(model, inputs):
    with pytest.raises(CaptureError, match="did not run"), model.capture():
        type(model)()(*inputs)


def test_two_passes_in_one_block_are_reported(model, inputs):
    with pytest.raises(CaptureError, match=r"ran 2 times.*stepwise"), model.capture():
        model(model(*inputs), inputs[1])


def test_the_models_own_error_comes_through_and_leaves_no_result(model, inputs):
    with pytest.raises(RuntimeError, match="shape"), model.capture() as seen:
        model(inputs[0], inputs[1][:2, :, :3].reshape(7, 7))
    with pytest.raises(CaptureError, match="below the block"):
        _ = seen.query


def test_steps_are_joined_into_the_queries_of_one_call(model, inputs):
    target, source = inputs
    with model.capture() as whole:
        model(target, source)
    with model.capture(stepwise=True) as steps:
        _ = [model(step, source) for step in target.split(1, dim=1)]
    torch.testing.assert_close((steps.query, steps.key), (whole.query, whole.key))


def test_steps_may_have_no_length_axis_and_keys_made_once(inputs):
    model, (target, source) = Attention(), inputs
    with model.capture(stepwise=True) as seen:
        _ = model.k(source), [model.q(step) for step in target.unbind(1)]
    torch.testing.assert_close(seen.query.flatten(2), model.q(target))


def test_steps_that_are_not_one_batch_position_by_position_are_refused(model, inputs):
    target, source = inputs
    with pytest.raises(CaptureError, match="keys changed"), model.capture(stepwise=True):
        _ = [model(target[:, :1], keys) for keys in (source, source + 1)]
    with pytest.raises(CaptureError, match="one target position"), model.capture(stepwise=True):
        _ = [model(target[:, :length], source) for length in (1, 2)]


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"heads": 3}, (B, N, WIDTH), "3 equal heads"),
        ({}, (B, WIDTH), "3 dimensions"),
        ({}, (N, B, WIDTH), "batch_first"),
    ],
)
def test_projections_of_the_wrong_shape_are_named(inputs, options, shape, message):
    model = Attention()
    with pytest.raises(CaptureError, match=message), model.capture(**options):
        _ = model.q(torch.randn(shape)), model.k(inputs[1])


def test_arguments_that_describe_no_attention_are_refused():
    pair, multihead = Attention(), Multihead().attention
    for arguments, options, error, message in [
        ((pair,), {}, TypeError, "key projection"),
        ((pair.q, pair.k.weight), {"heads": 1}, TypeError, "Parameter"),
        ((pair.q, pair.q), {"heads": 1}, ValueError, "two modules"),
        ((pair.q, pair.k), {}, ValueError, "heads"),
        ((multihead,), {"heads": 2}, ValueError, "alone"),
    ]:
        with pytest.raises(error, match=message), capture_attention(*arguments, **options):
            pass


def test_keys_with_fewer_heads_are_shared_among_the_queries_heads():
    query, key = nn.Linear(8, 24), nn.Linear(8, 8)
    with capture_attention(query, key, heads=6) as seen:
        queries, keys = query(torch.randn(2, 3, 8)), key(torch.randn(2, 5, 8))
    by_head = [side.unflatten(2, (-1, 4)).transpose(1, 2) for side in (queries, keys)]
    values = torch.eye(5).expand(2, 2, 5, 5)
    stock = nn.functional.scaled_dot_product_attention(*by_head, values, enable_gqa=True)
    logits = torch.einsum("bnhd,bmhd->bhnm", seen.query, seen.key) * seen.scale
    torch.testing.assert_close(logits.softmax(-1), stock)

"""The loss of a decoder-only model, and what is captured from one."""

import sys

import peft
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy, kl_div

from eal_kernels import CaptureError, capture_attention
from eal_kernels.hf import EalConfig, eal_loss
from eal_kernels.hf.families import LANGUAGE_MODELS, cross_attentions
from tests.kernels.hf.language_models import (
    AFTER,
    BEFORE,
    example,
    examples,
    language_model,
    mixed_pairs,
    pad,
    sentence_pairs,
)
from tests.kernels.hf.support import EOS, gradient

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
STRONG, NO_CHANGE = EalConfig(ratio=1.0, gamma=0.5), EalConfig(ratio=1.0, gamma=0.0)
FOUR = ["llama", "qwen3", "gemma3_text", "gpt2"]


def batch_for(family, side="right"):
    batch = pad(examples(4), side)
    if family == "gemma3":
        batch["token_type_ids"] = torch.zeros_like(batch["input_ids"])
    return batch


def assert_twice_the_stock_loss(model, batch, **options):
    loss, stock = eal_loss(model, batch, eal=NO_CHANGE, **options), model(**batch).loss
    torch.testing.assert_close(loss, 2 * stock, rtol=1e-6, atol=0)
    ours, theirs = gradient(model, loss), gradient(model, stock)
    assert (ours - 2 * theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize(("attention", "side"), [("eager", "left"), ("sdpa", "right")])
@pytest.mark.parametrize("family", LANGUAGE_MODELS)
def test_with_gamma_0_the_fused_loss_is_twice_the_models_own(family, attention, side, caplog):
    assert_twice_the_stock_loss(language_model(family, attention), batch_for(family, side))
    assert "EAL: the loss is fused" in caplog.text


@pytest.mark.parametrize("family", ["cohere", "granite", "mixtral"])
def test_a_model_that_scales_its_logits_or_adds_to_its_loss_keeps_that(family, caplog):
    model = language_model(family, **{"logits_scaling": 3.0} if family == "granite" else {})
    assert_twice_the_stock_loss(model, batch_for(family))
    assert f"not fused, since a {family} model may scale" in caplog.text


@pytest.mark.parametrize(
    ("family", "attention", "changes"),
    [
        *((family, kind, {}) for family in LANGUAGE_MODELS for kind in ("eager", "sdpa")),
        ("gpt2", "eager", {"scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_what_is_captured_rebuilds_the_models_own_attention(family, attention, changes):
    model, batch = language_model(family, attention, **changes), batch_for(family)
    # sdpa returns no weights, and only its first layer has the same inputs as an eager twin's.
    layer = 2 if attention == "eager" else 1
    with capture_attention(cross_attentions(model, layer)[0]) as seen:
        logits = model(**batch).logits
    assert torch.equal(logits, model(**batch).logits)
    scores = torch.einsum("bnhd,bmhd->bhnm", seen.query, seen.key) * seen.scale
    if cap := getattr(model.config, "attn_logit_softcapping", None):
        scores = cap * (scores / cap).tanh()
    real = batch["attention_mask"].bool()
    allowed = (real[:, None] & torch.ones_like(scores[0, 0], dtype=torch.bool).tril())[:, None]
    rebuilt = scores.masked_fill(~allowed, -torch.inf).softmax(3)
    twin = language_model(family, "eager", **changes)
    stock = twin(**batch, output_attentions=True).attentions[layer - 1]
    assert (rebuilt - stock).transpose(1, 2)[real].abs().max() < 1e-5


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_capture_leaves_transformers_as_it_was_and_sees_only_its_layer(attention):
    model, other = language_model("llama", attention), language_model("llama", attention)
    batch, scope = batch_for("llama"), vars(sys.modules[type(model).__module__])
    before = dict(scope)
    first, second = cross_attentions(model, "average")[:2]
    with capture_attention(first) as lower, capture_attention(second) as upper:
        other(**batch)
        model(**batch)
    assert not torch.allclose(lower.query, upper.query)
    with pytest.raises(IndexError), capture_attention(first):
        model(batch["input_ids"] + 1000)
    assert all(scope[name] is value for name, value in before.items())


def test_projections_that_are_rotated_afterwards_are_refused():
    model = language_model("llama")
    [layer] = cross_attentions(model, 1)
    with (
        pytest.raises(CaptureError, match=r"rotates or normalises.*Pass that layer itself"),
        capture_attention(layer.q_proj, layer.k_proj, heads=4),
    ):
        model(**batch_for("llama"))
    with pytest.raises(CaptureError, match="reorder_and_upcast_attn"):
        eal_loss(language_model("gpt2", "eager", reorder_and_upcast_attn=True), batch_for("gpt2"))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("family", FOUR)
def test_loss_and_gradient_are_the_methods_for_each_example_alone(family, fused):
    model, total, count = language_model(family), 0.0, 0
    for source, target in sentence_pairs(4):
        ids = torch.tensor([example(source, target)["input_ids"]])
        words = slice(len(BEFORE), len(BEFORE) + len(source))
        answer = words.stop + len(AFTER)
        with capture_attention(cross_attentions(model, 2)[0]) as seen:
            first = model(ids).logits[0, answer - 1 : -1]
        # The position before a token predicts it, so the query there is that token's.
        query, key = seen.query[0, answer - 1 : -1], seen.key[0, words]
        weights = (torch.einsum("mhd,nhd->mn", key, query) * seen.scale / 4).softmax(1)
        embedded = model.get_input_embeddings()(ids)[0]
        mixed = embedded.clone()
        mixed[words] = 0.5 * embedded[words] + 0.5 * weights @ embedded[answer:]
        second = model(inputs_embeds=mixed[None]).logits[0, answer - 1 : -1]
        assert (second - first).abs().max() > 1e-2
        for one, other in (first, second), (second, first):
            total += cross_entropy(one, ids[0, answer:], reduction="sum", label_smoothing=0.1)
            both = one.log_softmax(1), other.log_softmax(1)
            total += STRONG.kl / 2 * kl_div(*both, reduction="sum", log_target=True)
        count += len(target) + 1
    loss = eal_loss(model, pad(examples(4)), eal=STRONG, label_smoothing=0.1, fused_loss=fused)
    torch.testing.assert_close(loss, total / count)
    ours, expected = gradient(model, loss), gradient(model, total / count)
    assert (ours - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("layout", ["left", "packed", "two packed rows", "shifted"])
@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_padding_and_packing_change_nothing(family, layout):
    model, rows = language_model(family), examples(4)
    expected = eal_loss(model, pad(rows), eal=STRONG)
    pack = transformers.DataCollatorWithFlattening()
    if layout == "left":
        batch = pad(rows, "left")
    elif layout == "packed":
        batch = pack(rows)
    elif layout == "two packed rows":
        batch = {name: value.repeat(2, 1) for name, value in pack(rows).items()}
    else:
        batch = pad(rows)
        batch["shift_labels"] = batch["labels"].roll(-1, 1)
    loss = eal_loss(model, batch, eal=STRONG)
    torch.testing.assert_close(loss, expected)
    ours, expected = gradient(model, loss), gradient(model, expected)
    assert (ours - expected).norm() < 1e-4 * expected.norm()


def test_a_prompt_is_mixed_only_with_the_answer_that_follows_it(mixes):
    model = language_model("llama")
    system, question = {"before": [*BEFORE, 7, 7]}, {"before": [3, 4, 5]}
    turns = [example([8, 9], [10], **system), example([11], [12, 13], **question)]
    others = [example([14], [15], **system), example([16, 17], [18], **question)]
    chats = [{name: a[name] + b[name] for name in a} for a, b in (turns, others)]
    unanswered = {"input_ids": [*BEFORE, 30, 31], "labels": [-100] * 5}
    batch = transformers.DataCollatorWithFlattening()([chats[0], unanswered, chats[1]])
    eal_loss(model, batch, eal=STRONG)
    assert mixed_pairs(model, mixes[0]) == [
        ([8, 9], [10, EOS]), ([11], [12, 13, EOS]), ([14], [15, EOS]), ([16, 17], [18, EOS]),
    ]  # fmt: skip


@pytest.mark.parametrize("family", FOUR)
def test_lora_is_fused_and_checkpointing_gives_the_same_gradients(family, caplog):
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    config.init_lora_weights, config.fan_in_fan_out = False, family == "gpt2"
    model, batch = peft.get_peft_model(language_model(family), config), batch_for(family, "left")
    assert_twice_the_stock_loss(model, batch)
    assert "EAL: the loss is fused" in caplog.text
    expected = gradient(model, eal_loss(model, batch, eal=STRONG))
    model.gradient_checkpointing_enable({"use_reentrant": False})
    torch.testing.assert_close(gradient(model, eal_loss(model, batch, eal=STRONG)), expected)
    model.gradient_checkpointing_enable({"use_reentrant": True})
    with pytest.raises(CaptureError, match="use_reentrant=False"):
        eal_loss(model, batch)


@pytest.mark.parametrize("family", FOUR)
def test_half_precision_stays_near_fp32(family):
    model, batch = language_model(family), batch_for(family)
    exact = eal_loss(model, batch, eal=STRONG)
    with torch.autocast("cpu", torch.bfloat16):
        autocast = eal_loss(model, batch, eal=STRONG)
    assert gradient(model, autocast).isfinite().all()
    for loss in autocast, eal_loss(model.bfloat16(), batch, eal=STRONG):
        assert 0 < abs(loss - exact) < 0.03 * exact


def test_a_models_own_loss_function_is_kept():
    model = language_model("llama")
    stock = model.loss_function
    model.loss_function = lambda *args, **kwargs: 10 * stock(*args, **kwargs)
    assert_twice_the_stock_loss(model, batch_for("llama"))


def test_a_chat_is_mixed_up_to_its_eos_even_where_eos_is_taken_for_padding(mixes):
    model, pairs = language_model("llama"), sentence_pairs(3)
    rows = [example(*pair, after=[EOS, 6, 7]) for pair in pairs]
    batch = pad([{name: [*ids, 6] for name, ids in row.items()} for row in rows])
    batch["attention_mask"] &= batch["input_ids"] != EOS
    eal_loss(model, batch, eal=STRONG)
    assert mixed_pairs(model, mixes[0]) == [(source, [*target, EOS]) for source, target in pairs]


def test_a_batch_with_no_label_has_loss_0():
    model, batch = language_model("llama"), pad(examples(2))
    model.get_input_embeddings().register_forward_hook(lambda *call: call[2] / call[2].max())
    batch["labels"][:] = -100
    loss = eal_loss(model, batch)
    assert loss == 0
    assert not gradient(model, loss).any()


def test_what_has_no_source_to_mix_is_refused_with_the_way_out():
    model, batch = language_model("llama"), pad(examples(2), "left")
    every_label = batch["input_ids"].where(batch["attention_mask"].bool(), -100)
    with pytest.raises(ValueError, match=r"no prompt.*label -100"):
        eal_loss(model, batch | {"labels": every_label})
    with pytest.raises(ValueError, match="shaped like its input_ids"):
        eal_loss(model, batch | {"labels": batch["labels"][:, -3:]})
    tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    with pytest.raises(ValueError, match="use LoRA in place of prompt tuning"):
        eal_loss(peft.get_peft_model(model, tuning), batch)
    with pytest.raises(TypeError, match="LlamaModel is not a model that"):
        eal_loss(model.model, batch)

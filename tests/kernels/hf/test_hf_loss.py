import copy
import importlib
import json
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch.nn.functional import kl_div

from eal_kernels import CaptureError, align_mixup, alignment_weights, capture_attention, reference
from eal_kernels.hf import EalConfig, eal_loss
from eal_kernels.hf.families import cross_attentions
from tests.kernels.cases import assert_same
from tests.kernels.hf.support import (
    ALL_FAMILIES,
    FAMILIES,
    PAD,
    collate,
    gradient,
    pairs,
    small_model,
)

pytestmark = pytest.mark.filterwarnings("ignore:this model has no dropout")
STRONG = EalConfig(ratio=1.0, gamma=0.5)


@pytest.fixture
def batch():
    return collate(pairs(4))


@pytest.mark.parametrize(("attention", "side"), [("eager", "left"), ("sdpa", "right")])
@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_with_gamma_0_the_loss_and_gradient_are_twice_the_models_own(family, attention, side):
    model, batch = small_model(family), collate(pairs(4), side)
    if model._supports_sdpa:
        model.set_attn_implementation(attention)
    loss, stock = eal_loss(model, batch, eal=EalConfig(ratio=1.0, gamma=0.0)), model(**batch).loss
    torch.testing.assert_close(loss, 2 * stock, rtol=1e-6, atol=0)
    ours, theirs = gradient(model, loss), gradient(model, stock)
    assert (ours - 2 * theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize("layer", [None, 3])
@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_queries_keys_and_scale_reproduce_the_models_own_attention(family, layer, batch, mixes):
    model = small_model(family)
    eal_loss(model, batch, eal=EalConfig(layer=layer))
    [((query, key, _, _), _)] = mixes
    logits = torch.einsum("bnhd,bmhd->bhnm", query, key) * query.shape[3] ** -0.5
    weights = logits.masked_fill(batch["input_ids"][:, None, None] == PAD, -torch.inf).softmax(-1)
    stock = model(**batch, output_attentions=True).cross_attentions[(layer or 2) - 1]
    torch.testing.assert_close(weights, stock)


@pytest.mark.parametrize("shared_module", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradient_are_the_methods(family, shared_module, batch, mixes):
    model = small_model(family)
    if shared_module:
        model.get_decoder().embed_tokens = model.get_encoder().embed_tokens
    loss = eal_loss(model, batch, eal=STRONG)
    [((query, key, _, _), options)] = mixes
    table = model.get_input_embeddings().weight * (1 if family == "t5" else 4)
    mixed = reference.align_mixup(
        query, key, table[batch["input_ids"]], table[batch["labels"].clamp(min=0)],
        source_mask=options["source_mask"], target_mask=options["target_mask"],
        ratio=1.0, gamma=0.5,
    )  # fmt: skip
    second = model(
        inputs_embeds=mixed, attention_mask=batch["attention_mask"], labels=batch["labels"]
    )
    first = model(**batch)
    assert (second.logits - first.logits).abs().max() > 1e-2
    p, q = (out.logits[batch["labels"] != -100].log_softmax(1) for out in (first, second))
    both = sum(kl_div(*order, reduction="batchmean", log_target=True) for order in ((p, q), (q, p)))
    expected = first.loss + second.loss + STRONG.kl * both / 2
    torch.testing.assert_close(loss, expected)
    weight = model.get_input_embeddings().weight
    [ours], [papers] = (
        torch.autograd.grad(total, weight, retain_graph=True) for total in (loss, expected)
    )
    torch.testing.assert_close(ours[PAD + 1 :], papers[PAD + 1 :])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_checkpointing_gives_the_same_gradients_or_says_why_not(family, batch):
    model = small_model(family, **{"dropout_rate" if family == "t5" else "dropout": 0.1})

    def gradients(reentrant, detach):
        trained = copy.deepcopy(model)
        if reentrant is not None:
            trained.gradient_checkpointing_enable({"use_reentrant": reentrant})
        torch.manual_seed(1)
        settings = EalConfig(ratio=0.5, gamma=0.5, detach=detach)
        return gradient(trained, eal_loss(trained, batch, eal=settings))

    flowing, held = gradients(None, False), gradients(None, True)
    assert not torch.allclose(flowing, held, atol=1e-4)
    torch.testing.assert_close(gradients(False, False), flowing)
    torch.testing.assert_close(gradients(True, True), held)
    with pytest.raises(CaptureError, match="use_reentrant=False"):
        gradients(True, False)


@pytest.mark.parametrize("table", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("autocast", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["marian", "t5"])
def test_mixed_precision_stays_near_fp32(family, autocast, table, batch):
    model = small_model(family)
    exact = eal_loss(model, batch, eal=STRONG)
    model.get_encoder().embed_tokens.to(table)
    with torch.autocast("cpu", autocast):
        loss = eal_loss(model, batch, eal=STRONG)
    assert 0 < abs(loss - exact) < 0.02 * exact
    assert gradient(model, loss).isfinite().all()


@pytest.mark.parametrize("family", FAMILIES)
def test_bf16_weights_stay_near_fp32(family, batch):
    model = small_model(family)
    exact = eal_loss(model, batch, eal=STRONG)
    assert 0 < abs(eal_loss(model.bfloat16(), batch, eal=STRONG) - exact) < 0.02 * exact


def test_each_setting_reaches_the_op_and_the_ratio_is_the_share_of_words(mixes):
    model, settings = small_model("bart"), {"pooling": "max", "backend": "torch", "gamma": 0.3}
    for ratio in (1.0, 0.4):
        eal_loss(model, collate(pairs(200)), eal=EalConfig(ratio=ratio, **settings))
    (_, every), (_, some) = mixes
    assert {name: some[name] for name in settings} == settings
    assert not (some["source_mask"] & ~every["source_mask"]).any()
    assert some["source_mask"].sum() / every["source_mask"].sum() == pytest.approx(0.4, abs=0.06)


def test_the_average_mixes_the_same_rows_by_every_layer(batch, mixes):
    model, embedded = small_model("t5"), []
    model.get_encoder().dropout.register_forward_pre_hook(lambda _, given: embedded.append(*given))
    eal_loss(model, batch, eal=EalConfig(layer="average", ratio=0.5, gamma=1.0))
    assert len({float(query.detach().sum()) for (query, *_), _ in mixes}) == 3
    assert all(
        torch.equal(options["source_mask"], mixes[0][1]["source_mask"]) for _, options in mixes
    )
    each = [align_mixup(*tensors, **options) for tensors, options in mixes]
    torch.testing.assert_close(embedded[2], sum(each) / 3)


@pytest.mark.filterwarnings("ignore:decoder_layerdrop")
def test_the_average_is_of_the_layers_that_layerdrop_spares(batch, mixes):
    model = small_model("m2m_100", decoder_layerdrop=0.4)
    for _ in range(10):
        eal_loss(model, batch, eal=EalConfig(layer="average"))
    assert 10 < len(mixes) < 30


def test_a_batchs_own_mask_keeps_tokens_from_mixing(batch, mixes):
    model, given = small_model("t5"), torch.ones_like(batch["input_ids"])
    given[0, :2] = given[1, :3] = 0
    for inputs in (batch, batch | {"source_mask": given}):
        eal_loss(model, inputs, eal=STRONG)
    free, masked = (options["source_mask"] for _, options in mixes)
    assert torch.equal(masked, free & given.bool())
    assert masked.sum() < free.sum()
    with pytest.raises(ValueError, match="source_mask must be"):
        eal_loss(model, batch | {"source_mask": given[:, 1:]})
    with pytest.warns(UserWarning, match="prefix_length=50 leaves no token"):
        eal_loss(model, batch, eal=EalConfig(prefix_length=50))


@pytest.mark.parametrize("family", ["marian", "t5"])
def test_a_model_with_no_dropout_is_told_so(family, batch):
    with pytest.warns(UserWarning, match="no dropout"):
        eal_loss(small_model(family), batch)
    with warnings.catch_warnings(action="error", category=UserWarning):
        eal_loss(small_model(family), batch, eal=EalConfig(kl=0.0))
        eal_loss(
            small_model(family, **{"dropout_rate" if family == "t5" else "dropout": 0.1}), batch
        )


def test_a_loaded_marian_is_saved_as_it_was_trained(batch, tmp_path):
    small_model("marian").save_pretrained(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    eal_loss(model, batch).backward()
    torch.optim.SGD(model.parameters(), lr=1.0).step()
    model.save_pretrained(tmp_path / "after")
    saved = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "after")
    assert torch.equal(saved(**batch).logits, model(**batch).logits)
    eal_loss(saved.requires_grad_(False), batch)  # as under a LoRA
    saved.save_pretrained(tmp_path / "again")
    again = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "again")
    assert torch.equal(again(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize("by_projections", [False, True])
@pytest.mark.parametrize("family", ["t5", "bart"])
def test_a_known_layers_scale_outlives_a_slice_and_a_cast(family, by_projections, batch):
    model = small_model(family)
    [layer] = cross_attentions(model, 2)
    projections = (layer.q, layer.k) if family == "t5" else (layer.q_proj, layer.k_proj)
    capturing = (
        capture_attention(*projections, heads=2) if by_projections else capture_attention(layer)
    )
    with capturing as seen:
        outputs = model(**batch, output_attentions=True)
    query, key = (side.detach()[:, :, :1].double() for side in (seen.query, seen.key))
    # With the sides swapped, one head's alignment is the model's own attention.
    weights = alignment_weights(key, query, target_mask=batch["input_ids"] != PAD)
    torch.testing.assert_close(weights.float(), outputs.cross_attentions[1][:, 0])
    tensors = seen.query, seen.key
    assert_same(alignment_weights(*tensors, scale=seen.scale), alignment_weights(*tensors))
    if family == "t5":
        with pytest.raises(ValueError, match=r"^scale=1.0 would count twice"):
            alignment_weights(*tensors, scale=1.0)
    assert not torch.nn.modules.module._global_forward_pre_hooks


def test_accumulated_smoothed_losses_add_up_to_one_batchs(batch):
    model, options = small_model("pegasus"), {"eal": STRONG, "label_smoothing": 0.1}
    count = int((batch["labels"] != -100).sum())
    parts = [
        eal_loss(model, collate(rows), num_items_in_batch=count, **options)
        for rows in (pairs(4)[:1], pairs(4)[1:])
    ]
    torch.testing.assert_close(sum(parts), eal_loss(model, batch, **options))
    assert abs(sum(parts) - eal_loss(model, batch, eal=STRONG)) > 1e-3


def test_a_batch_with_no_label_has_loss_0(batch):
    batch["labels"][:] = -100
    assert eal_loss(small_model("t5"), batch) == 0


def test_layerdrop_spares_the_aligned_layer_alone_and_says_so(batch, mixes):
    model, first_passes = small_model("m2m_100", decoder_layerdrop=0.5), []
    model.get_decoder().register_forward_hook(lambda *_: first_passes.append(len(mixes)))
    with pytest.warns(UserWarning, match="decoder_layerdrop=0.5 skipped"):
        losses = [eal_loss(model, batch, eal=STRONG).item() for _ in range(12)]
    assert len(mixes) == 12 < len(first_passes) - 12
    assert len(set(losses)) > 4


@pytest.mark.filterwarnings("ignore:decoder_layerdrop")
def test_a_layer_that_is_always_dropped_is_an_error(batch):
    with pytest.raises(CaptureError, match="did not run"):
        eal_loss(small_model("m2m_100", decoder_layerdrop=1.0), batch)


def test_the_model_and_the_batch_are_left_as_they_were(batch):
    model, before = small_model("mbart"), copy.deepcopy(batch)
    eal_loss(model, batch)
    with pytest.raises(IndexError):
        eal_loss(model, batch | {"input_ids": batch["input_ids"] + 1000})
    torch.testing.assert_close(batch, before)
    assert "forward" not in vars(model)
    assert not any(module._forward_hooks for module in model.modules())


def test_an_unknown_architecture_is_pointed_to_the_general_way(batch):
    bart = small_model("bart").config
    for model in (
        torch.nn.Linear(1, 1),
        small_model("blenderbot"),
        transformers.BartModel(bart),
        transformers.BartForCausalLM(bart),
    ):
        with pytest.raises(TypeError, match=f"{type(model).__name__} is not.*capture_attention"):
            eal_loss(model, batch)


def test_a_t5_saved_like_madlad_has_its_own_embeddings_or_is_refused(batch, tmp_path):
    original = small_model("t5")
    weights = {name: weight.clone() for name, weight in original.state_dict().items()}
    del weights["shared.weight"], weights["encoder.embed_tokens.weight"]
    weights["lm_head.weight"].normal_()
    save_file(weights, tmp_path / "model.safetensors")
    config = original.config.to_dict() | {"tie_word_embeddings": False}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    if torch.equal(model.encoder.embed_tokens.weight, original.shared.weight):
        assert eal_loss(model, batch).isfinite()
        model.encoder.embed_tokens.weight = model.lm_head.weight  # as other releases load it
    with pytest.raises(ValueError, match=r"MADLAD.*upgrade transformers"):
        eal_loss(model, batch)


def test_what_cannot_work_is_refused_by_name(batch):
    model = small_model("marian")
    for change in ({"labels": None}, {"input_ids": [[4]]}, {"inputs_embeds": torch.ones(1)}):
        with pytest.raises(ValueError, match=next(iter(change))):
            eal_loss(model, batch | change)
    with pytest.raises(ValueError, match="layer is 4, but the decoder has 3"):
        eal_loss(model, batch, eal=EalConfig(layer=4))
    with pytest.raises(TypeError, match="DistributedDataParallel"):
        eal_loss(torch.nn.DataParallel(model), batch)
    wrong = {"ratio": 2, "gamma": -1, "layer": 0, "pooling": "sum", "prefix_length": 1.5}
    for name, value in (wrong | {"backend": "tpu", "kl": -1}).items():
        with pytest.raises(ValueError, match=name):
            EalConfig(**{name: value})


def test_transformers_is_optional_and_its_absence_is_explained():
    code = "import sys, eal_kernels; assert 'transformers' not in sys.modules\n"
    code += "sys.modules['transformers'] = None; import eal_kernels.hf"
    root = Path(__file__).parents[3]
    outcome = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert "needs transformers. Install eal-kernels[hf]" in outcome.stderr.splitlines()[-1]


def test_a_transformers_before_5_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.6")
    with pytest.raises(ImportError, match=r"5 or newer, not 4\.57\.6"):
        importlib.reload(sys.modules["eal_kernels.hf"])

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

from eal_kernels import CaptureError, reference
from eal_kernels.hf import EalConfig, eal_loss
from tests.kernels.hf.support import FAMILIES, PAD, collate, gradient, pairs, small_model

STRONG = EalConfig(ratio=1.0, gamma=0.5)


@pytest.fixture
def batch():
    return collate(pairs(4))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", FAMILIES)
def test_with_gamma_0_each_pass_has_the_models_own_loss(family, attention, side):
    model, batch = small_model(family), collate(pairs(4), side)
    model.set_attn_implementation(attention)
    loss = eal_loss(model, batch, eal=EalConfig(ratio=1.0, gamma=0.0))
    torch.testing.assert_close(loss, 2 * model(**batch).loss, rtol=1e-6, atol=0)


@pytest.mark.parametrize("layer", [None, 3])
@pytest.mark.parametrize("family", FAMILIES)
def test_queries_keys_and_scale_reproduce_the_models_own_attention(family, layer, batch, mixes):
    model = small_model(family)
    eal_loss(model, batch, eal=EalConfig(layer=layer))
    [((query, key, _, _), options)] = mixes
    logits = torch.einsum("bnhd,bmhd->bhnm", query, key) * options["scale"]
    weights = logits.masked_fill(batch["input_ids"][:, None, None] == PAD, -torch.inf).softmax(-1)
    own = model(**batch, output_attentions=True).cross_attentions[(layer or 2) - 1]
    torch.testing.assert_close(weights, own)


@pytest.mark.parametrize("shared_module", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradient_are_the_papers(family, shared_module, batch, mixes):
    model = small_model(family)
    if shared_module:
        model.get_decoder().embed_tokens = model.get_encoder().embed_tokens
    loss = eal_loss(model, batch, eal=STRONG)
    [((query, key, _, _), options)] = mixes
    table = model.get_input_embeddings().weight * (1 if family == "t5" else 4)
    mixed = reference.align_mixup(
        query, key, table[batch["input_ids"]], table[batch["labels"].clamp(min=0)],
        source_mask=options["source_mask"], target_mask=options["target_mask"],
        ratio=1.0, gamma=0.5, scale=options["scale"],
    )  # fmt: skip
    second = model(
        inputs_embeds=mixed, attention_mask=batch["attention_mask"], labels=batch["labels"]
    )
    first = model(**batch)
    assert abs(second.loss - first.loss) > 1e-3
    torch.testing.assert_close(loss, first.loss + second.loss)
    weight = model.get_input_embeddings().weight
    [ours], [papers] = (
        torch.autograd.grad(total, weight, retain_graph=True)
        for total in (loss, first.loss + second.loss)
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


def test_the_defaults_are_the_papers_and_each_setting_reaches_the_op(batch, mixes):
    model, settings = small_model("bart"), {"pooling": "max", "backend": "torch"}
    eal_loss(model, batch)
    eal_loss(model, batch, eal=EalConfig(ratio=0.4, gamma=0.3, **settings))
    assert {k: mixes[0][1][k] for k in ("ratio", "gamma")} == {"ratio": 0.2, "gamma": 0.1}
    assert {k: mixes[1][1][k] for k in settings} == settings
    assert (mixes[1][1]["ratio"], mixes[1][1]["gamma"]) == (0.4, 0.3)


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
    model.lm_head.register_forward_hook(lambda *_: first_passes.append(len(mixes)))
    with pytest.warns(UserWarning, match="decoder_layerdrop=0.5 skipped"):
        losses = [eal_loss(model, batch, eal=STRONG).item() for _ in range(12)]
    assert len(mixes) == 12 < len(first_passes) - 12
    assert len(set(losses)) > 4


@pytest.mark.filterwarnings("ignore:decoder_layerdrop")
def test_a_layer_that_is_always_dropped_is_an_error(batch):
    with pytest.raises(CaptureError, match="did not run"):
        eal_loss(small_model("m2m_100", decoder_layerdrop=1.0), batch)


def test_the_model_and_the_batch_are_left_as_they_were(batch):
    model, kept = small_model("mbart"), copy.deepcopy(batch)
    eal_loss(model, batch)
    with pytest.raises(IndexError):
        eal_loss(model, batch | {"input_ids": batch["input_ids"] + 1000})
    torch.testing.assert_close(batch, kept)
    assert "forward" not in vars(model)
    assert not any(module._forward_hooks for module in model.modules())


@pytest.mark.full
def test_a_model_that_was_compiled_during_the_warm_up_is_still_mixed(batch):
    model = small_model("marian")
    compiled = torch.compile(model, backend="eager")
    compiled(**batch)
    assert eal_loss(compiled, batch, eal=STRONG) == eal_loss(model, batch, eal=STRONG)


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
    for name, value in (wrong | {"backend": "tpu"}).items():
        with pytest.raises(ValueError, match=name):
            EalConfig(**{name: value})


def test_transformers_is_optional_and_its_absence_is_explained():
    code = "import sys, eal_kernels; assert 'transformers' not in sys.modules\n"
    code += "sys.modules['transformers'] = None; import eal_kernels.hf"
    root = Path(__file__).parents[3]
    outcome = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert "needs transformers. Install eal-kernels[hf]" in outcome.stderr.splitlines()[-1]

"""When the fused loss serves, and that the plain one keeps all that a model does to its loss."""

import peft
import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer, eal_loss
from tests.kernels.hf.support import (
    ALL_FAMILIES,
    VOCABULARY,
    change_from_training,
    collate,
    gradient,
    make_trainer,
    pairs,
    small_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:this model has no dropout")
STRONG, BATCH = EalConfig(ratio=1.0, gamma=0.5), collate(pairs(8))


class Logits(TorchDispatchMode):
    """Notes whether a tensor of the shape of the batch's logits is made."""

    made = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        self.made |= getattr(result, "shape", None) == (*BATCH["labels"].shape, VOCABULARY)
        return result


def scored(model, **options):
    with Logits() as logits:
        loss = eal_loss(model, BATCH, eal=STRONG, **options)
    return logits.made, loss, gradient(model, loss)


def with_lora(model, targets="all-linear", kind=peft.LoraConfig, **options):
    config = kind(task_type="SEQ_2_SEQ_LM", target_modules=targets, **options)
    model = peft.get_peft_model(model, config)
    for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
        torch.nn.init.normal_(weight, std=0.1)
    return model


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_a_stock_model_makes_no_logits_and_has_the_plain_heads_results(family):
    model = small_model(family)
    made, *fused = scored(model, label_smoothing=0.1)
    assert not made
    made, *plain = scored(model, label_smoothing=0.1, fused_loss=False)
    assert made
    torch.testing.assert_close(fused[0], plain[0])
    assert (fused[1] - plain[1]).norm() < 1e-4 * plain[1].norm()


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("options", [{"eal": False}, {"eal_warmup": 1}])
def test_the_trainer_makes_no_logits_in_its_warm_up_or_with_eal_off(options, bf16, tmp_path):
    model = small_model("marian")
    trainer = make_trainer(EalSeq2SeqTrainer, model, tmp_path, options, max_steps=2, bf16=bf16)
    with Logits() as logits:
        trainer.train()
    assert not logits.made
    with Logits() as logits:
        trainer.evaluate(pairs(8))
    assert logits.made


class Penalised(transformers.MarianMTModel):
    def forward(self, input_ids, attention_mask, labels=None, **kwargs):
        outputs = super().forward(input_ids, attention_mask, labels=labels, **kwargs)
        outputs.loss = outputs.loss + 100 + outputs.logits.square().mean()
        return outputs


def penalise(_, __, outputs):
    outputs.loss = outputs.loss + 100 + outputs.logits.square().mean()


class Around(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **inputs):
        penalise(None, None, outputs := self.model(**inputs))
        return outputs


@pytest.mark.parametrize("way", ["subclass", "hook", "wrapper", "patched forward"])
def test_a_models_own_terms_are_in_both_passes(way):
    model = small_model("marian")
    if way == "subclass":
        model.__class__ = Penalised
    elif way == "hook":
        model.register_forward_hook(penalise)
    elif way == "wrapper":
        model = Around(model)
    else:
        model.forward = Around(model.forward).forward
    loss, stock = eal_loss(model, BATCH, eal=EalConfig(gamma=0.0)), model(**BATCH).loss
    assert stock > 100
    torch.testing.assert_close(loss, 2 * stock)
    torch.testing.assert_close(gradient(model, loss), 2 * gradient(model, stock))
    assert eal_loss(model, BATCH | {"labels": torch.full_like(BATCH["labels"], -100)}) == 0


def test_a_model_may_return_a_tuple_or_ban_a_token():
    model = small_model("marian")
    model.final_logits_bias[0, 3] = -torch.inf
    fused = eal_loss(model, BATCH, eal=STRONG)
    model.register_forward_hook(lambda _, __, outputs: (outputs.loss, outputs.logits))
    assert fused.isfinite()
    torch.testing.assert_close(eal_loss(model, BATCH, eal=STRONG), fused)


def test_a_models_own_terms_are_logged_in_the_warm_up_and_after(tmp_path):
    model = small_model("marian")
    model.__class__ = Penalised
    options, stock = {"eal": EalConfig(gamma=0.0), "eal_warmup": 1}, model(**BATCH).loss.item()
    trainer = make_trainer(
        EalSeq2SeqTrainer, model, tmp_path, options, max_steps=2, learning_rate=0
    )
    trainer.train()
    logged = [row["loss"] for row in trainer.state.log_history[:2]]
    assert logged == pytest.approx([stock, 2 * stock], rel=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("family", ["m2m_100", "t5"])
@pytest.mark.parametrize("kind", ["layers", "head", "whole head", "adalora"])
def test_lora_trains_as_its_own_loss_would_and_is_fused_unless_it_touches_that(kind, family):
    query = "q" if family == "t5" else "q_proj"
    options = {
        "layers": {},
        "head": {"targets": [query, "lm_head"]},
        "whole head": {"targets": [query], "modules_to_save": ["lm_head"]},
        "adalora": {"targets": [query], "kind": peft.AdaLoraConfig, "total_step": 9},
    }[kind]
    model = with_lora(small_model(family), **options)
    assert scored(model)[0] == (kind != "layers")
    loss, stock = eal_loss(model, BATCH, eal=EalConfig(gamma=0.0)), model(**BATCH).loss
    torch.testing.assert_close(loss, 2 * stock)
    torch.testing.assert_close(gradient(model, loss), 2 * gradient(model, stock))


def test_lora_trains_under_gradient_checkpointing(tmp_path):
    model = with_lora(small_model("m2m_100"))
    before, (_, _, expected) = [p.clone() for p in model.parameters()], scored(model)
    model.zero_grad()
    options = {"eal": STRONG}
    make_trainer(EalSeq2SeqTrainer, model, tmp_path, options, gradient_checkpointing=True).train()
    changes = [(old - new).flatten() for old, new in zip(before, model.parameters(), strict=True)]
    torch.testing.assert_close(torch.cat(changes), expected)


def test_prompt_tuning_is_refused_before_any_update_but_may_train_a_baseline(tmp_path):
    config = peft.PromptTuningConfig(task_type="SEQ_2_SEQ_LM", num_virtual_tokens=3)
    config.num_transformer_submodules = 1
    model = peft.get_peft_model(small_model("t5"), config)
    trainer = make_trainer(EalSeq2SeqTrainer, model, tmp_path, max_steps=8)
    with pytest.raises(ValueError, match=r"(?s)prompt tuning.*trial EAL step"):
        trainer.train()
    assert trainer.state.global_step == 0
    assert make_trainer(EalSeq2SeqTrainer, model, tmp_path, {"eal": False}).train().global_step == 1


def test_the_adapter_says_once_whether_the_loss_is_fused_and_why_not(caplog):
    def said(**options):
        caplog.clear()
        made = scored(model, **options)[0]
        return made, [r.getMessage() for r in caplog.records if r.name == "eal_kernels.hf"]

    model = small_model("marian")
    assert said() == (False, ["EAL: the loss is fused, so the model makes no logits."])
    assert said() == (False, [])
    assert said(fused_loss=False) == (
        True,
        ["EAL: the loss is not fused, since fused_loss is False."],
    )
    model.register_forward_hook(lambda *_: None)
    made, [message] = said()
    assert made
    assert "since a hook on MarianMTModel may need the logits. fused_loss=True" in message
    assert said(fused_loss=True) == (False, [])


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_a_fused_loss_that_cannot_run_is_refused_and_not_replaced(tmp_path):
    with pytest.raises(ValueError, match=r"fused_loss=True cannot.*output layer is adapted"):
        scored(with_lora(small_model("t5"), ["q", "lm_head"]), fused_loss=True)
    options = {"fused_loss": True, "eal": False, "compute_loss_func": lambda *_, **__: 0}
    with pytest.raises(ValueError, match=r"fused_loss=True cannot.*needs the model's outputs"):
        make_trainer(EalSeq2SeqTrainer, small_model("t5"), tmp_path, options).train()
    with pytest.raises(TypeError, match="fused_loss must be"):
        scored(small_model("t5"), fused_loss="no")


@pytest.mark.parametrize("size", [VOCABULARY + 21, VOCABULARY + 1])
@pytest.mark.parametrize("family", ["marian", "bart", "t5"])
def test_a_model_with_resized_embeddings_trains_as_in_the_stock_trainer(family, size, tmp_path):
    model = small_model(family)
    model.resize_token_embeddings(size)
    stock = model(**BATCH).loss
    torch.testing.assert_close(eal_loss(model, BATCH, eal=EalConfig(gamma=0.0)), 2 * stock)
    expected = gradient(model, stock)
    trainer = make_trainer(EalSeq2SeqTrainer, model, tmp_path, {"eal": False})
    torch.testing.assert_close(change_from_training(trainer), expected)

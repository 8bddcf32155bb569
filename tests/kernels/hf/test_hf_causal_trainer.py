"""`EalTrainer` on a language model, alone and with TRL's `SFTTrainer`."""

import functools

import datasets
import peft
import pytest
import torch
import transformers
import trl

from eal_kernels.hf import EalConfig, EalTrainer, eal_loss
from tests.kernels.hf.language_models import (
    AFTER,
    BEFORE,
    examples,
    language_model,
    mixed_pairs,
    pad,
    sentence_pairs,
    word_tokenizer,
)
from tests.kernels.hf.support import (
    ONE_UPDATE,
    change_from_training,
    flat,
    gradient,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
STRONG = EalConfig(ratio=1.0, gamma=0.5)
SPLIT = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 3}


class EalSFTTrainer(EalTrainer, trl.SFTTrainer):
    pass


def expected_change(model):
    return gradient(model, eal_loss(model, pad(examples(8)), eal=STRONG))


@pytest.fixture
def trainer(tmp_path):
    def make(model, kind=EalTrainer, options=None, **arguments):
        settings = transformers.TrainingArguments(tmp_path, **ONE_UPDATE | arguments)
        return kind(model, settings, pad, examples(8), examples(4), **options or {})

    return make


@pytest.fixture
def sft(tmp_path):
    tokenizer = word_tokenizer()

    def text(ids):
        return "".join(f"{word} " for word in tokenizer.convert_ids_to_tokens(ids))

    texts = [
        {"prompt": text([*BEFORE, *source, *AFTER]), "completion": text(target)}
        for source, target in sentence_pairs(8)
    ]

    def make(model, rows=texts, options=None, kind=EalSFTTrainer, **arguments):
        dataset = datasets.Dataset.from_list(rows)
        settings = trl.SFTConfig(str(tmp_path), **ONE_UPDATE | {"bf16": False} | arguments)
        options = {"eal": STRONG} if options is None else options
        return kind(model, settings, None, dataset, dataset, tokenizer, **options)

    return make


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2", "gpt2"])
def test_an_accumulated_checkpointed_update_is_one_big_batchs(family, trainer):
    options = {"eal": STRONG}
    made = trainer(language_model(family), options=options, gradient_checkpointing=True, **SPLIT)
    torch.testing.assert_close(change_from_training(made), expected_change(language_model(family)))


def test_labels_are_counted_also_for_a_model_that_takes_no_count(trainer):
    made = trainer(language_model("gemma4"), options={"eal": STRONG}, **SPLIT)
    made.model_accepts_loss_kwargs = False  # as some releases of transformers set it
    expected = expected_change(language_model("gemma4"))
    assert (change_from_training(made) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("fused", [True, False])
def test_with_eal_off_training_and_evaluation_are_the_parents(fused, smoothing, trainer):
    arguments = {"max_steps": 2, "learning_rate": 0.1, "label_smoothing_factor": smoothing}
    parent = trainer(language_model("gemma2"), transformers.Trainer, **arguments)
    options = {"eal": False, "fused_loss": fused}
    ours = trainer(language_model("gemma2"), options=options, **arguments)
    torch.testing.assert_close(change_from_training(ours), change_from_training(parent))
    assert ours.evaluate()["eval_loss"] == pytest.approx(parent.evaluate()["eval_loss"])


def test_a_resumed_run_of_single_examples_mixes_the_same_tokens(trainer, tmp_path):
    arguments = {"max_steps": 4, "learning_rate": 0.1, "per_device_train_batch_size": 1}
    arguments |= {"save_strategy": "steps", "save_steps": 2}
    whole = trainer(language_model("llama"), options={"eal": STRONG}, **arguments)
    whole.train()
    resumed = trainer(language_model("llama"), **arguments)
    resumed.train(str(tmp_path / "checkpoint-2"))
    assert torch.equal(flat(resumed.model.parameters()), flat(whole.model.parameters()))


@pytest.mark.parametrize(
    "arguments",
    [
        SPLIT | {"gradient_checkpointing_kwargs": {"selective": True}},
        {"packing": True, "max_length": 32},
        {"padding_free": True, "max_length": None, "pad_to_multiple_of": 16},
    ],
)
def test_trls_trainer_takes_the_same_fused_step_padded_or_packed(arguments, sft, caplog):
    made = sft(language_model("llama"), **arguments)
    change = change_from_training(made)
    assert "EAL: the loss is fused" in caplog.text
    torch.testing.assert_close(change, expected_change(language_model("llama")))
    row, words = made.state.log_history[0], sum(len(source) for source, _ in sentence_pairs(8))
    assert row["mixed_share"] == pytest.approx(words / (words + 8 * len(BEFORE + AFTER)))
    stock = made.model(**pad(examples(8))).loss.item()
    assert made.evaluate()["eval_loss"] == pytest.approx(stock, rel=1e-4)


def test_trls_lora_trains_in_bf16_with_the_fused_loss(sft, caplog, mixes):
    options = {"eal": STRONG, "peft_config": peft.LoraConfig(task_type="CAUSAL_LM")}
    assert change_from_training(sft(language_model("qwen3"), options=options, bf16=True)).any()
    assert "EAL: the loss is fused" in caplog.text
    assert mixes[-1][1]["source_mask"].any()


def test_trls_router_loss_is_kept(sft):
    def change(**options):
        return change_from_training(
            sft(language_model("mixtral", output_router_logits=False), **options)
        )

    expected = change(options={}, kind=trl.SFTTrainer)
    torch.testing.assert_close(change(options={"eal": False}), expected)


@pytest.mark.parametrize(
    "arguments", [{"max_length": 9}, {"padding_free": True, "max_length": None}]
)
def test_trl_hands_on_each_examples_source_mask(arguments, sft, mixes):
    model, rows = language_model("llama"), examples(3)
    for row in rows:
        row["source_mask"] = [index == len(BEFORE) for index in range(len(row["input_ids"]))]
    sft(model, rows, learning_rate=0.0, **arguments).train()
    firsts = sorted(source[:1] for source, _ in sentence_pairs(3))
    assert sorted(source for source, _ in mixed_pairs(model, mixes[-1])) == firsts


def test_trl_does_not_hide_a_forward_that_was_replaced(sft, caplog):
    model = language_model("llama")
    stock = model.forward
    model.forward = functools.wraps(stock)(lambda **inputs: stock(**inputs))
    sft(model).train()
    assert "not fused, since the forward of LlamaForCausalLM was replaced" in caplog.text


def test_an_order_of_bases_that_would_drop_a_loss_is_refused(sft, trainer):
    backwards = type("Both", (trl.SFTTrainer, EalTrainer), {})
    with pytest.raises(TypeError, match="does not reach EAL's"):
        sft(language_model("llama"), options={}, kind=backwards).train()
    mine = type("Mine", (transformers.Trainer,), {"compute_loss": None})
    with pytest.raises(TypeError, match="would replace that of Mine"):
        trainer(language_model("llama"), type("Both", (EalTrainer, mine), {}))


def test_what_trl_would_drop_or_cannot_mix_is_refused_before_any_update(sft):
    with pytest.raises(ValueError, match='loss_type cannot be "dft"'):
        sft(language_model("llama"), loss_type="dft")
    with pytest.raises(ValueError, match="router_aux_loss_coef in the model's config"):
        sft(language_model("mixtral"), router_aux_loss_coef=0.0)
    masked = [row | {"source_mask": [1] * len(row["labels"])} for row in examples(3)]
    with pytest.raises(ValueError, match="packing drops the dataset's source_mask"):
        sft(language_model("llama"), masked, packing=True)
    made = sft(language_model("llama"), [{"text": "4 5 6"}, {"text": "7 8"}], max_steps=8)
    with pytest.raises(ValueError, match=r"no prompt.*`prompt` and `completion`"):
        made.train()
    assert made.state.global_step == 0

import os
import random
import socket
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import (
    AutoModelForSeq2SeqLM,
    EarlyStoppingCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer, eal_loss
from tests.kernels.hf import two_ranks
from tests.kernels.hf.support import (
    FAMILIES,
    change_from_training,
    collate,
    flat,
    gradient,
    make_trainer,
    pairs,
    small_model,
)

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:this model has no dropout")
STRONG = {"eal": EalConfig(ratio=1.0, gamma=0.5)}


@pytest.fixture
def trainer(tmp_path):
    def make(family="marian", options=STRONG, kind=EalSeq2SeqTrainer, **arguments):
        return make_trainer(kind, small_model(family), tmp_path, options, **arguments)

    return make


@pytest.mark.parametrize("family", FAMILIES)
def test_an_accumulated_checkpointed_smoothed_update_is_one_big_batchs(family, trainer):
    model = small_model(family)
    expected = gradient(model, eal_loss(model, collate(pairs(8)), label_smoothing=0.1, **STRONG))
    split = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 3}
    made = trainer(family, label_smoothing_factor=0.1, gradient_checkpointing=True, **split)
    torch.testing.assert_close(change_from_training(made), expected)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_warm_up_is_the_parents_training(trainer, smoothing):
    arguments = {"max_steps": 2, "learning_rate": 0.1, "label_smoothing_factor": smoothing}
    parent = trainer(options={}, kind=Seq2SeqTrainer, **arguments)
    ours = trainer(options={"eal_warmup": 2}, **arguments)
    parent.data_collator = lambda rows: with_decoder_inputs(parent.model, collate(rows))
    with pytest.warns(UserWarning, match="EAL never starts"):
        change = change_from_training(ours)
    torch.testing.assert_close(change, change_from_training(parent))


def with_decoder_inputs(model, batch):
    return batch | {
        "decoder_input_ids": model.prepare_decoder_input_ids_from_labels(batch["labels"])
    }


@pytest.mark.parametrize(("warmup", "plain"), [(None, 2), (0, 0), (5, 5)])
def test_eal_starts_after_the_warm_up_and_shows_in_the_log(trainer, warmup, plain, mixes):
    options = {"eal": EalConfig(gamma=0.0), "eal_warmup": warmup}
    made = trainer(options=options, max_steps=8, learning_rate=0.01)
    made.train()
    rows = made.state.log_history[:8]
    assert len(mixes) == 1 + 8 - plain  # and the trial
    assert ["eal_loss" in row for row in rows] == [False] * plain + [True] * (8 - plain)
    assert [2 * row["eal_loss"] for row in rows[plain:]] == pytest.approx(
        [row["loss"] for row in rows[plain:]], abs=1e-3
    )


def test_each_term_and_the_share_of_mixed_tokens_are_logged(trainer):
    made = trainer(per_device_train_batch_size=4, gradient_accumulation_steps=2)
    batch = collate(pairs(8))
    stock = made.model(**batch).loss.item()
    made.train()
    row, tokens = made.state.log_history[0], int(batch["attention_mask"].sum())
    assert row["first_loss"] == pytest.approx(stock)
    assert row["kl_loss"] > 0.01
    assert row["first_loss"] + row["eal_loss"] + row["kl_loss"] == pytest.approx(row["loss"], 1e-4)
    # With no tokenizer, the first token may be a tag. The last is EOS.
    assert row["mixed_share"] == pytest.approx((tokens - 2 * 8) / tokens)


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_with_eal_off_an_update_is_the_models_own(family, trainer, mixes):
    model = small_model(family)
    expected = gradient(model, model(**collate(pairs(8))).loss)
    split = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*EAL")
        change = change_from_training(trainer(family, {"eal": False}, **split))
    torch.testing.assert_close(change, expected)
    assert not mixes


def test_a_resumed_run_has_its_checkpoints_settings(trainer, tmp_path):
    arguments = {"max_steps": 4, "learning_rate": 0.1, "save_strategy": "steps", "save_steps": 1}
    options = {"eal": EalConfig(gamma=0.7, ratio=0.5, prefix_length=2), "eal_warmup": 2}
    whole, resumed = trainer(options=options, **arguments), trainer(options={}, **arguments)
    whole.train()
    first = tmp_path / "checkpoint-1"
    resumed.train(resume_from_checkpoint=str(first))
    torch.testing.assert_close(flat(resumed.model.parameters()), flat(whole.model.parameters()))

    other = trainer(**arguments | {"max_steps": 5})
    with pytest.warns(UserWarning, match=r"was trained with eal=.*gamma=0\.7"):
        other.train(resume_from_checkpoint=True)
    assert (other.eal, other.eal_warmup) == (STRONG["eal"], 2)
    for content in ("{", '{"format": 2}'):
        (first / "eal.json").write_text(content)
        with pytest.raises(ValueError, match=r"eal\.json cannot be read"):
            resumed.train(resume_from_checkpoint=str(first))
    (first / "eal.json").unlink()
    with pytest.warns(UserWarning, match="holds no EAL settings"):
        trainer(**arguments).train(resume_from_checkpoint=str(first))


def test_the_trial_step_leaves_no_trace(tmp_path, monkeypatch, mixes):
    def trained():
        model = small_model("bart", dropout=0.3)
        model.register_buffer("calls", torch.zeros(()))
        model.get_decoder().register_forward_hook(lambda *_: count(model))
        make_trainer(EalSeq2SeqTrainer, model, tmp_path, max_steps=4, learning_rate=0.1).train()
        return flat([*model.parameters(), model.calls]), torch.rand(1), random.random()

    def count(model):
        model.calls += random.random()

    tried = trained()
    monkeypatch.setattr("eal_kernels.hf.trial.try_step", lambda *_: None)
    torch.testing.assert_close(tried, trained(), rtol=0, atol=0)
    assert len(mixes) == 1 + 2 * 3


def test_a_prefix_that_leaves_nothing_to_mix_is_named_at_the_start_and_shows_in_the_log(trainer):
    made = trainer(
        options={"eal": EalConfig(prefix_length=50, gamma=np.float32(1))}, save_strategy="epoch"
    )
    with pytest.warns(UserWarning, match="prefix_length=50 leaves no token"):
        made.train()
    assert made.state.log_history[0]["mixed_share"] == 0


def test_bf16_gives_the_op_half_queries_and_fp32_embeddings(trainer, mixes):
    exact = change_from_training(trainer())
    change = change_from_training(trainer(bf16=True))
    assert [tensor.dtype for tensor in mixes[-1][0]] == [torch.bfloat16] * 2 + [torch.float32] * 2
    assert (change - exact).norm() < 0.1 * exact.norm()


def test_a_subclass_that_asks_for_outputs_gets_those_of_the_plain_source(trainer):
    made, batch = trainer(), collate(pairs(4))
    _, outputs = made.compute_loss(made.model, batch, return_outputs=True)
    assert torch.equal(outputs.logits, made.model(**batch).logits)


def test_a_loss_function_of_ones_own_scores_both_passes(trainer):
    def tripled(outputs, labels, num_items_in_batch):
        total = torch.nn.functional.cross_entropy(outputs.logits.mT, labels, reduction="sum")
        return 3 * total / num_items_in_batch

    options = {"eal": EalConfig(ratio=1.0, gamma=0.5, kl=0.0)}
    change = change_from_training(trainer(options=options | {"compute_loss_func": tripled}))
    torch.testing.assert_close(change, 3 * change_from_training(trainer(options=options)))


@pytest.mark.parametrize("family", FAMILIES)
def test_evaluation_generation_and_saving_are_the_parents(family, trainer, tmp_path, mixes):
    ours = trainer(family, learning_rate=0.1, predict_with_generate=True)
    ours.train()
    parent = Seq2SeqTrainer(small_model(family), ours.args, collate, eval_dataset=pairs(4))
    parent.model.load_state_dict(ours.model.state_dict())
    results = []
    for name, made in (("ours", ours), ("parent", parent)):
        written = made.predict(pairs(4), max_length=5).predictions.tolist()
        made.save_model(tmp_path / name)
        saved = {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}
        saved["training_args.bin"] = None
        weights = load_file(tmp_path / name / "model.safetensors").items()
        saved["model.safetensors"] = {k: v.tolist() for k, v in weights if "positions" not in k}
        results.append((made.evaluate()["eval_loss"], written, saved))
    assert results[0] == results[1]
    assert len(mixes) == 2


def test_m2m100_is_evaluated_under_label_smoothing(trainer):
    made, batch = trainer("m2m_100", label_smoothing_factor=0.1), collate(pairs(4))
    logits = made.model(**batch).logits.mT
    expected = torch.nn.functional.cross_entropy(logits, batch["labels"], label_smoothing=0.1)
    assert made.evaluate()["eval_loss"] == pytest.approx(expected.item())


@pytest.mark.parametrize("on_model", [False, True])
@pytest.mark.parametrize(
    ("options", "reentrant"),
    [
        (None, False),
        ({"use_reentrant": False}, False),
        ({"use_reentrant": True}, True),
        ({"preserve_rng_state": True}, True),
    ],
)
def test_checkpointing_is_refused_at_once_or_trains(options, reentrant, on_model, tmp_path):
    model = small_model("marian")
    arguments = {"gradient_checkpointing": True, "gradient_checkpointing_kwargs": options}
    if on_model:
        model.gradient_checkpointing_enable(options)
    make = partial(
        make_trainer, EalSeq2SeqTrainer, model, tmp_path, **{} if on_model else arguments
    )
    if reentrant:
        with pytest.raises(ValueError, match="use_reentrant to False"):
            make()
    else:
        assert change_from_training(make()).any()


@pytest.mark.parametrize(("stops", "loads"), [(True, False), (False, True), (False, False)])
def test_weights_from_the_warm_up_do_not_pass_for_eals(trainer, stops, loads, recwarn):
    every = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
    made = trainer(
        options={"callbacks": [EarlyStoppingCallback()] * stops},
        max_steps=8, learning_rate=0.0, metric_for_best_model="loss",
        load_best_model_at_end=loads, **every,
    )  # fmt: skip
    made.train()
    assert made.state.global_step == (2 if stops else 8)
    assert any("never trained with EAL" in str(w.message) for w in recwarn) == (stops or loads)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_saved_model_is_the_trained_one(family, tmp_path):
    small_model(family).save_pretrained(tmp_path / "before")
    model = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "before")
    made = make_trainer(EalSeq2SeqTrainer, model, tmp_path)
    made.train()
    made.save_model(tmp_path / "after")
    saved = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "after")
    assert torch.equal(flat(saved.parameters()), flat(model.parameters()))


def test_what_would_fail_after_the_warm_up_is_refused_at_once(trainer, monkeypatch):
    with pytest.raises(TypeError, match="capture_attention"):
        trainer("blenderbot")
    with pytest.raises(ValueError, match="decoder has 3 layers"):
        trainer(options={"eal": EalConfig(layer=4)})
    with pytest.raises(ValueError, match="eal_warmup"):
        trainer(options={"eal_warmup": 0.25})
    with pytest.raises(TypeError, match="EalConfig"):
        trainer(options={"eal": {"gamma": 0.2}})
    monkeypatch.setattr(Seq2SeqTrainingArguments, "n_gpu", 2)
    with pytest.raises(ValueError, match="torchrun"):
        trainer()


def test_a_missing_accelerate_is_explained(monkeypatch):
    monkeypatch.setattr("eal_kernels.hf.trainer.is_accelerate_available", lambda: False)
    with pytest.raises(ModuleNotFoundError, match=r"needs accelerate.*eal-kernels\[hf\]"):
        EalSeq2SeqTrainer()


def test_two_ranks_train_as_one_does_by_ddp_and_by_fsdp2_and_survive_layerdrop(trainer, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    shared["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", two_ranks.__name__, tmp_path], cwd=Path(__file__).parents[3],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]  # fmt: skip
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    expected = change_from_training(trainer("m2m_100", two_ranks.OPTIONS, **two_ranks.ARGUMENTS))
    first, second = (load_file(tmp_path / rank) for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close([first["plain"], first["checkpointed"]], [expected] * 2)
    assert first["layerdrop"].norm() > 0
    torch.testing.assert_close(first["language model"], two_ranks.language_model_change(tmp_path))
    model = small_model("t5")
    whole = gradient(model, eal_loss(model, collate(pairs(8)), eal=two_ranks.OPTIONS["eal"]))
    torch.testing.assert_close(first["sharded"], whole)
    torch.testing.assert_close(first["sharded, in the trainer"], expected)

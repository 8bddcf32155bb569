"""Needs no training, so `make test-transformers` runs it under each release of transformers."""

import ast
import shutil

import pytest
import torch

from eal_nmt.batch import PAD
from eal_nmt.export.exportable import Exportable
from eal_nmt.transformer import Transformer
from tests.nmt.support import ROOT, random_batch, small_settings, write

transformers = pytest.importorskip("transformers")
BATCH = random_batch([(3, 9), (11, 2)])
INPUTS = {"input_ids": BATCH.source, "attention_mask": BATCH.source != PAD}
LABELS = BATCH.labels.masked_fill(BATCH.labels == PAD, -100)


@pytest.fixture(scope="module", params=["pre", "post"])
def exported(request, tmp_path_factory):
    """An untrained model, and its export."""
    from eal_nmt.export.hf import write_hf

    subwords = Exportable.load(ROOT / "tests/nmt/runs/stored-by-0.1.0/run").subwords
    settings = small_settings(model__norm=request.param, model__positions="rotary")
    torch.manual_seed(0)
    model, folder = Transformer(settings.model, len(subwords)).eval(), tmp_path_factory.mktemp("hf")
    write_hf(Exportable(model, subwords, None, [], 32), folder)
    return model, folder


def load(folder, **options):
    auto = transformers.AutoModelForSeq2SeqLM
    return auto.from_pretrained(folder, trust_remote_code=True, **options)


@torch.no_grad()
def our_logits(model, source, target):
    decoded = model(model.embed(source), model.embed(target), source != PAD)
    return decoded.states @ model.embedding.weight.T


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_it_gives_our_logits_with_padding_on_either_side(exported, attention):
    ours, folder = exported
    model, target = load(folder, attn_implementation=attention), BATCH.target[:, :-1]
    left = torch.stack([row.roll(int((row == PAD).sum())) for row in BATCH.source])
    for source in (BATCH.source, left):
        logits = model(source, source != PAD, decoder_input_ids=target).logits
        torch.testing.assert_close(
            logits, our_logits(ours, BATCH.source, target), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"cache_implementation": "static"}])
def test_each_step_of_generate_has_our_logits(exported, options):
    ours, folder = exported
    output = load(folder).generate(
        **INPUTS, num_beams=1, min_length=8, max_length=8, no_repeat_ngram_size=1,
        output_logits=True, return_dict_in_generate=True, **options,
    )  # fmt: skip
    expected = our_logits(ours, BATCH.source, output.sequences[:, :-1])
    torch.testing.assert_close(torch.stack(output.logits, 1), expected, atol=1e-4, rtol=0)


def test_it_gives_its_attentions_in_half_precision(exported):
    model = load(exported[1], attn_implementation="eager", dtype=torch.bfloat16)
    output = model(**INPUTS, labels=LABELS, output_attentions=True)
    kinds = output.encoder_attentions, output.decoder_attentions, output.cross_attentions
    assert [len(layers) for layers in kinds] == [1, 2, 2]
    assert output.loss.item() == pytest.approx(
        load(exported[1])(**INPUTS, labels=LABELS).loss.item(), rel=0.02
    )


def test_the_adapter_fine_tunes_it_and_what_is_saved_loads_again(exported, tmp_path):
    from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer

    model = load(exported[1])
    tokenizer = transformers.AutoTokenizer.from_pretrained(exported[1], trust_remote_code=True)
    before = model(**INPUTS, labels=LABELS).loss
    rows = [
        {"input_ids": source[source != PAD].tolist(), "labels": labels[labels != PAD].tolist()}
        for source, labels in zip(BATCH.source, BATCH.labels, strict=True)
    ]
    arguments = transformers.Seq2SeqTrainingArguments(
        str(tmp_path), max_steps=3, learning_rate=0.01, gradient_checkpointing=True,
        save_strategy="no", report_to=[], use_cpu=True, disable_tqdm=True, logging_steps=1,
    )  # fmt: skip
    trainer = EalSeq2SeqTrainer(
        model=model, args=arguments, train_dataset=rows, processing_class=tokenizer,
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model), eal=EalConfig(kl=0.0),
    )  # fmt: skip
    trainer.train()
    trainer.save_model()
    assert "eal_loss" in trainer.state.log_history[-2]
    after = model.eval()(**INPUTS, labels=LABELS).loss
    assert load(tmp_path)(**INPUTS, labels=LABELS).loss == after < before
    with pytest.raises(RuntimeError, match="mismatch"):
        type(model).__base__.from_pretrained(tmp_path)


def test_without_its_code_it_does_not_load(exported):
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        transformers.AutoModelForSeq2SeqLM.from_pretrained(exported[1], trust_remote_code=False)
    for stock in (transformers.PegasusForConditionalGeneration, transformers.MarianMTModel):
        with pytest.raises(RuntimeError, match="mismatch"):
            stock.from_pretrained(exported[1])


def test_its_code_needs_only_torch_and_transformers(exported):
    nodes = list(ast.walk(ast.parse((exported[1] / "modeling_rotary.py").read_text())))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    assert {name.split(".")[0] for name in names} == {
        "collections",
        "typing",
        "torch",
        "transformers",
    }


def test_align_reads_it_and_runs_no_code_from_the_folder(exported, eal, tmp_path):
    folder, text = shutil.copytree(exported[1], tmp_path / "hf"), write(tmp_path / "text", ["a b"])
    write(folder / "modeling_rotary.py", ["raise SystemExit"])
    assert (
        "-" in eal("align", text, text, "--model", folder, "--reading", "plain", "--layer", 1).out
    )

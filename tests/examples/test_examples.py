import difflib
import importlib
import os
import re
from pathlib import Path

import pytest
import torch
import transformers

from bench.quality import language_model as benchmark
from eal_kernels import two_pass_loss
from examples import fine_tune, toy_task
from tests.kernels.hf.language_models import language_model, word_tokenizer
from tests.kernels.hf.test_hf_words import nllb

T5, PREFIX = "google-t5/t5-small", "translate English to German:"
LOOPS = ["transformer", "lstm", "convolutional"]
PAIRS = [
    ("A man is riding a bike.", "Ein Mann radelt."),
    ("Two dogs play in the snow.", "Zwei Hunde toben im Schnee."),
]


def source_of(name):
    return Path(toy_task.__file__).with_name(f"{name}.py").read_text()


def without_eal(source):
    """Delete the marked lines. The line under a deleted `with` moves left."""
    source = re.sub(r"    with .*# EAL\n    ", "", source)
    return re.sub(r".*# EAL\n", "", source)


@pytest.mark.parametrize(("name", "limit"), [*((name, 12) for name in LOOPS), ("fine_tune", 5)])
def test_few_changed_lines_turn_a_plain_script_into_the_example(name, limit):
    example = source_of(name)
    plain = without_eal(example)
    code = compile(plain, name, "exec")
    # `set_languages` checks a model's language codes, which plain training needs too.
    assert not re.search(r"eal_kernels(?!.hf.languages )|Eal|two_pass|mix|seen|\.plain", plain)
    matcher = difflib.SequenceMatcher(None, plain.splitlines(), example.splitlines(), False)
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    assert 0 < sum(max(b - a, d - c) for _, a, b, c, d in edits) <= limit
    exec(code, script := {"__name__": name})
    if name in LOOPS:
        assert script["loss_of"](script["Model"](), *toy_task.draw_pairs(2), 10**6).requires_grad


def test_the_shared_loop_holds_no_eal():
    assert "eal_kernels" not in source_of("toy_task")


@pytest.mark.parametrize("name", LOOPS)
def test_the_example_learns_with_eal(name, monkeypatch):
    example, moved = importlib.import_module(f"examples.{name}"), []
    op, with_kl = example.align_mixup, []

    def spy(query, key, source, *rest, **options):
        mixed = op(query, key, source, *rest, **options)
        moved.append(query.requires_grad and not torch.equal(mixed, source))
        return mixed

    def watched_loss(*tensors, **options):
        losses = two_pass_loss(*tensors, **options)
        with_kl.append(bool(losses.total > losses.first + losses.second))
        return losses

    monkeypatch.setattr(example, "align_mixup", spy)
    monkeypatch.setattr(example, "two_pass_loss", watched_loss)
    assert toy_task.train(example.Model, example.loss_of) > 0.9
    assert moved == with_kl == [True] * (toy_task.UPDATES - toy_task.UPDATES // 12)


@pytest.mark.parametrize("lora", [[], ["--lora"]])
def test_t5_small_learns_with_eal_and_its_prefix_is_not_mixed(lora, tmp_path, capsys, mixes):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("t5-small cannot be downloaded")
    files = [tmp_path / "en", tmp_path / "de"]
    for path, lines in zip(files, zip(*PAIRS, strict=True), strict=True):
        path.write_text("\r\n".join(lines) + "\r\n\r\n", encoding="utf-8-sig")
    command = [T5, *files, "--valid", *files, "--out", tmp_path / "out", "--prefix", PREFIX, *lora]
    fine_tune.main(
        [*map(str, command), "--epochs", "4", "--learning-rate", "5e-3" if lora else "1e-3"]
    )
    assert re.search("Before: BLEU = .*\nAfter:  BLEU = ", capsys.readouterr().out)

    pairs = fine_tune.read(*files, PREFIX)
    assert pairs == [(f"{PREFIX} {english}", german) for english, german in PAIRS]
    batch = tokenizer(pairs[0][0], text_target=pairs[0][1], return_tensors="pt")
    with torch.no_grad():
        before, after = (fine_tune.load(name)(**batch).loss for name in (T5, tmp_path / "out"))
    assert after < 0.9 * before
    mixed = torch.cat([options["source_mask"] for _, options in mixes]).any(dim=0)
    assert mixed[5:].any()
    assert not mixed[:5].any()
    with pytest.raises(SystemExit):
        fine_tune.main(list(map(str, command)))  # would overwrite the model


CHAT = "{% for m in messages %}{{ m.role[0] }} {{ m.content }} 7 {% endfor %}"
CHAT += "{% if add_generation_prompt %}a {% endif %}"


@pytest.mark.parametrize(("template", "lora"), [(None, []), (CHAT, ["--lora"])])
def test_a_language_model_learns_with_eal_and_its_instruction_is_not_mixed(
    template, lora, tmp_path, capsys, mixes
):
    tokenizer = word_tokenizer()
    tokenizer.chat_template, tokenizer.pad_token = template, None
    tokenizer.add_special_tokens({"extra_special_tokens": ["7"]})
    for part in (language_model("llama"), tokenizer):
        part.save_pretrained(tmp_path / "model")
    files = [tmp_path / "source", tmp_path / "target"]
    files[0].write_text("10 11 12\n13 14\n")
    files[1].write_text("20 21 22 23\n24 25 26 28 29\n")
    command = [tmp_path / "model", *files, "--valid", *files, "--out", tmp_path / "out", *lora]
    fine_tune.main([*map(str, command), "--prefix=4 5", "--epochs=40", "--learning-rate=3e-2"])
    assert re.search(r"Before: BLEU = 0.00 .*\nAfter:  BLEU = 100", capsys.readouterr().out)
    stops = transformers.GenerationConfig.from_pretrained(tmp_path / "out").eos_token_id
    assert stops == ([2, 7] if template else [2])
    assert {options["source_mask"].shape for _, options in mixes} == {(2, 3)}


def test_the_language_model_benchmark_resumes_and_counts_equal_passes(tmp_path, capsys):
    tokenizer = word_tokenizer()
    tokenizer.chat_template = CHAT
    for part in (language_model("llama"), tokenizer):
        part.save_pretrained(tmp_path / "model")
    for name in ("train.de", "train.en", "val.de", "val.en"):
        (tmp_path / name).write_text("10 11 12\n13 14\n")
    command = [str(tmp_path), f"--model={tmp_path}/model", f"--results={tmp_path}/out"]
    benchmark.main([*command, "--passes=7", "--arms", "stock"])
    capsys.readouterr()
    benchmark.main([*command, "--passes=7", "--arms", "stock", "gamma-1"])
    printed = capsys.readouterr().out
    assert printed.count("train_runtime") == 1
    assert re.findall(r"`(.*)` \| (\d+)", printed) == [("stock", "7"), ("gamma-1", "4")]
    with pytest.raises(SystemExit):
        benchmark.main([*command, "--passes=8"])


def test_no_sentence_of_the_examples_held_out_pairs_is_trained_on():
    train, held = fine_tune.hold_out([(f"source {n}", f"target {n // 2}") for n in range(100)])
    assert (len(held), len(train) >= 80) == (10, True)
    assert not {target for _, target in train} & {target for _, target in held}


class Trained(Exception):
    """Stands in for the training, and holds what it would have been given."""


def prepare(tokenizer, tmp_path, monkeypatch, *options):
    def stop(_model, tokenizer, pairs, parsed):
        raise Trained(tokenizer, pairs, parsed.prefix)

    for name in ("load", "bleu"):
        monkeypatch.setattr(fine_tune, name, lambda *_: None)
    monkeypatch.setattr(fine_tune, "fine_tune", stop)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda _: tokenizer)
    (tmp_path / "text").write_text("a b\n")
    text = [str(tmp_path / "text")] * 2
    with pytest.raises(Trained) as trained:
        fine_tune.main(["model", *text, "--valid", *text, f"--out={tmp_path}/out", *options])
    return trained.value.args


@pytest.mark.parametrize("codes", [[], ["en_XX", "de_DE"], ["eng_Latn", "de"]])
def test_the_example_refuses_codes_that_are_not_the_models(codes, tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        prepare(nllb(), tmp_path, monkeypatch, *(["--languages", *codes] if codes else []))
    assert "needs --languages SOURCE TARGET" in capsys.readouterr().err


def test_the_examples_languages_tag_the_text_and_are_saved(tmp_path, monkeypatch):
    codes = ["fra_Latn", "ces_Latn"]
    tokenizer, pairs, _ = prepare(nllb(), tmp_path, monkeypatch, "--languages", *codes)
    tokenizer.save_pretrained(tmp_path / "saved")
    saved = type(tokenizer).from_pretrained(tmp_path / "saved")
    row = saved(pairs[0][0], text_target=pairs[0][1])
    assert saved.convert_ids_to_tokens([row.input_ids[0], row.labels[0]]) == codes


def test_the_example_starts_each_source_with_the_targets_tag(tmp_path, monkeypatch):
    tokenizer = transformers.TokenizersBackend(tokenizer_object=nllb().backend_tokenizer)
    tokenizer.add_tokens(["<2de>", "<2fr>"])
    _, pairs, prefix = prepare(tokenizer, tmp_path, monkeypatch, "--languages", "en", "fr")
    assert (pairs, prefix) == ([("<2fr> a b", "a b")], "<2fr>")

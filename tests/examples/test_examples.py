import difflib
import importlib
import os
import re
from pathlib import Path

import pytest
import torch
import transformers

from eal_kernels import two_pass_loss
from examples import t5_multi30k, toy_task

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


@pytest.mark.parametrize(("name", "limit"), [*((name, 12) for name in LOOPS), ("t5_multi30k", 5)])
def test_few_changed_lines_turn_a_plain_script_into_the_example(name, limit):
    example = source_of(name)
    plain = without_eal(example)
    code = compile(plain, name, "exec")
    assert not re.search(r"eal_kernels|Eal|two_pass|mix|seen|\.plain", plain)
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


def test_t5_small_learns_with_eal_and_its_prefix_is_not_mixed(tmp_path, capsys, mixes):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(t5_multi30k.MODEL)
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("t5-small cannot be downloaded")
    for split in ("train", "test2016"):
        for language, lines in zip(("en", "de"), zip(*PAIRS, strict=True), strict=True):
            (tmp_path / f"{split}.{language}").write_text("\n".join(lines) + "\n")
    t5_multi30k.main([str(tmp_path), "--out", str(tmp_path / "out"), "--updates", "4"])
    assert "BLEU = " in capsys.readouterr().out

    english, german = map(list, zip(*t5_multi30k.read(tmp_path, "train"), strict=True))
    batch = tokenizer(english[:1], text_target=german[:1], return_tensors="pt")
    with torch.no_grad():
        before, after = (
            transformers.AutoModelForSeq2SeqLM.from_pretrained(name)(**batch).loss
            for name in (t5_multi30k.MODEL, tmp_path / "out")
        )
    assert after < 0.8 * before
    prefix = len(tokenizer.tokenize(t5_multi30k.PREFIX.strip()))
    firsts = [options["source_mask"].int().argmax(dim=1).tolist() for _, options in mixes]
    assert firsts == [[prefix] * 2] * 3

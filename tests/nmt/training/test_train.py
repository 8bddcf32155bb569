import json
import os
import pty
from contextlib import suppress
from unittest.mock import ANY

import pytest
import torch

import eal_nmt
from eal_nmt.batch import REVERSE, Example, collate
from eal_nmt.objective import Objective
from eal_nmt.runs.folder import RunFolder
from eal_nmt.system import progress
from eal_nmt.training.evaluation import Validation
from eal_nmt.training.updater import Updater
from tests.nmt.support import label_count, launch, pairs_of, results, rows, train_arguments, write


def test_the_log_has_a_falling_loss_and_every_term_in_use(trained):
    log = rows(trained)
    assert [row["update"] for row in log if {"eal_loss", "kl_loss"} <= {*row}] == [50, 75, 100]
    assert log[-1]["loss"] < log[0]["loss"] - 1
    assert {"world_size", "learning_rate", "valid_loss", "valid_bleu"} <= log[-1].keys()


def test_no_eal_runs_one_pass(eal, data, tmp_path):
    eal(*train_arguments(data, tmp_path / "run", "--no-eal", "--max-updates", 4))
    assert "eal_loss" not in rows(tmp_path / "run")[-1]


def test_the_demo_learns_to_reorder(eal, tmp_path):
    outcome = eal("demo", "--out", tmp_path)
    run = tmp_path / "run"
    scored = eal("score", run / "test.hyp", tmp_path / "data" / "test.tgt", "--json").out
    assert json.loads((run / "test.json").read_text()) == json.loads(scored) | dict.fromkeys(
        ["update", "overlap", "set"], ANY
    )
    assert json.loads(scored)["bleu"] > 70
    assert f"test BLEU {json.loads(scored)['bleu']:.2f}  nrefs:1|" in outcome.out
    translated = eal("translate", run, "--input", tmp_path / "data" / "test.src").out
    assert translated == (run / "test.hyp").read_text()


def test_the_demo_overwrites_no_other_text(refused, tmp_path):
    (tmp_path / "data").mkdir()
    mine = write(tmp_path / "data" / "train.src", ["mine"])
    assert "holds other text" in refused("demo", "--out", tmp_path)
    assert mine.read_text() == "mine\n"


def test_the_run_lists_every_skipped_pair(eal, data, tmp_path):
    files = write(tmp_path / "de", ["ja", ""] * 12), write(tmp_path / "en", ["yes"] * 24)
    outcome = eal(*train_arguments(data, tmp_path / "run", "--train", *files, "--max-updates", 1))
    assert "18, 20 and 2 more" in outcome.err
    listed = (tmp_path / "run" / "skipped.tsv").read_text().splitlines()[1:]
    assert [int(row.split("\t")[1]) for row in listed] == list(range(2, 25, 2))


def test_standard_input_trains_as_the_file_does(eal, data, tmp_path):
    eal(*train_arguments(data, tmp_path / "a", "--max-updates", 3))
    extra = "--max-updates", 3, "--train", "-", data / "train.tgt"
    eal(*train_arguments(data, tmp_path / "b", *extra), stdin=(data / "train.src").read_bytes())
    assert results(tmp_path / "a") == results(tmp_path / "b")


def test_one_model_translates_into_the_language_that_is_asked(eal, refused, data, tmp_path):
    source = write(tmp_path / "en", ["dog", "cat"] * 10)
    targets = {"de": ["Hund", "Katze"], "fr": ["chien", "chat"]}
    extra = ["--max-updates", 80]
    for language, words in targets.items():
        corpus = source, write(tmp_path / language, words * 10), language
        extra += ["--train", *corpus, "--valid", *corpus, "--test", *corpus]
    run = tmp_path / "run"
    outcome = eal(*train_arguments(data, run, *extra))
    for language, words in targets.items():
        assert eal("translate", run, "--to", language, stdin=b"dog\ncat\n").out.split() == words
        assert f"test.{language} chrF 100.00" in outcome.out
        assert f"valid_bleu.{language}" in rows(run)[-1]
    assert "needs --to de or --to fr." in refused("translate", run)
    assert ", not es" in refused("translate", run, "--to", "es")


def test_tags_must_agree_between_corpora(refused, data, tmp_path):
    def message(*extra):
        return refused(*train_arguments(data, tmp_path / "run", *extra))

    files = data / "train.src", data / "train.tgt"
    assert "needs its target's language" in message("--train", *files, "de")
    assert "no training corpus has the language de" in message("--test", *files, "de")
    assert "is not a language tag" in message("--train", *files, files[0])


def test_a_new_run_adds_eal_to_trained_weights(eal, refused, data, tmp_path, monkeypatch):
    plain, run = tmp_path / "plain", tmp_path / "run"
    eal(*train_arguments(data, plain, "--no-eal", "--max-updates", 40))
    files = [data / f"{name}.{side}" for name in ("train", "valid") for side in ("src", "tgt")]
    command = ["train", "--train", *files[:2], "--valid", *files[2:], "--init-from", plain]
    command += ["--set", "train.valid_every=1"]
    eal(*command, "--out", run, "--max-updates", 8)
    start, first, *_ = rows(run)
    before = rows(plain)[-1]
    assert (start["update"], start["valid_loss"]) == (0, before["valid_loss"])
    assert first["valid_loss"] == pytest.approx(before["valid_loss"], abs=0.1)
    assert first["learning_rate"] == before["learning_rate"]
    assert "eal_loss" in first
    monkeypatch.setattr(Validation, "__call__", lambda *_: {"valid_loss": 9, "valid_bleu": 0})
    assert "resuming at update 8" in eal(*command, "--out", run, "--max-updates", 20).err
    message = refused(*command, "--out", tmp_path / "other", "--set", "model.norm=post")
    assert "model.norm is post, but the weights" in message


@pytest.mark.parametrize(
    ("key", "was", "now"),
    [("model.decoder_layers", 2, 1), ("model.heads", 2, 3), ("data.subwords", 400, 10)],
)
def test_another_shape_for_trained_weights_is_named_as_the_cause(
    refused, data, trained, tmp_path, key, was, now
):
    started = train_arguments(data, tmp_path, "--init-from", trained)
    cause = f"{key} is {now}, but the weights of {trained} were made with {was}."
    assert cause in refused(*started, f"--set={key}={now}")
    resumed = train_arguments(data, trained)
    assert f"{key} was {was} and is now {now}." in refused(*resumed, f"--set={key}={now}")


def test_the_average_is_a_run_with_the_mean_weights(eal, refused, data, trained, tmp_path):
    out = tmp_path / "mean"
    assert "updates 90, 100" in eal("average", trained, "--last", 2, "--out", out).err
    first, second = (RunFolder(trained).checkpoints.weights(update) for update in (90, 100))
    expected = {name: (first[name] + second[name]) / 2 for name in first}
    torch.testing.assert_close(RunFolder(out).weights()[0], expected)
    assert eal("translate", out, stdin=b"vata\n").out.strip()
    assert "has 5 checkpoints" in refused("average", trained, "--last", 6, "--out", tmp_path / "b")
    assert "updates 80, 90, 100" in eal("average", trained, "--out", tmp_path / "c").err
    assert "60 is early" in eal("average", trained, "--last", 5, "--out", tmp_path / "d").err
    assert "holds a run already" in refused("average", trained, "--out", out)
    assert "--init-from" in refused(*train_arguments(data, out, "--max-updates", 100))


def test_a_run_of_non_finite_updates_stops_with_a_message(refused, data, tmp_path):
    message = refused(*train_arguments(data, tmp_path / "run", train__learning_rate=1e30))
    assert "by update 25, 20 in a row had a non-finite loss" in message


def test_running_out_of_memory_names_the_setting_and_frees_the_folder(
    eal, refused, data, tmp_path, monkeypatch
):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Objective, "_mix", exhausted)  # only EAL, 625 updates away, is too much
        assert "Lower train.batch_tokens" in refused(*train_arguments(data, tmp_path / "run"))
    eal(*train_arguments(data, tmp_path / "run", "--max-updates", 1, train__batch_tokens=64))


def test_tensorboard_gets_the_rows(trained):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    scalars = events.EventAccumulator(str(trained / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in scalars] == pytest.approx(
        [row["loss"] for row in rows(trained)]
    )


def test_progress_is_plain_lines_with_no_terminal(eal, data, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    log = eal(*train_arguments(data, tmp_path / "run", "--max-updates", 3)).err
    [line] = [line for line in log.splitlines() if line.startswith("update 2/3")]
    assert "tokens/s" in line
    assert line.endswith("left")
    assert not {"\x1b", "\r"} & set(log)


def test_progress_is_a_bar_on_a_terminal(data, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    process = launch(
        *train_arguments(data, tmp_path / "[red]", "--max-updates", 5), stderr=terminal
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux ends a terminal's output with EIO
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("━", "tokens/s", "left", "[red]"))


@pytest.mark.parametrize(("both_ways", "reversing"), [(0, 0), (3, 3), ("all", 6)])
def test_both_ways_reverses_pairs_for_as_long_as_asked(
    eal, data, tmp_path, monkeypatch, both_ways, reversing
):
    seen, update = [], Updater.update
    monkeypatch.setattr(Updater, "update", lambda *x: (seen.append(x[2][0]), update(*x)))
    eal(*train_arguments(data, tmp_path, "--max-updates", 6, train__both_ways=both_ways))
    subwords = eal_nmt.load(tmp_path, device="cpu").trained.subwords
    pairs = set(pairs_of(data))
    for batch in seen:
        for source, target in zip(batch.source.tolist(), batch.target.tolist(), strict=True):
            pair = subwords.decode(source), subwords.decode(target)
            assert (pair[::-1] if source[0] == REVERSE else pair) in pairs
    reversed_pairs = [REVERSE in batch.source[:, 0] for batch in seen]
    assert reversed_pairs == [True] * reversing + [False] * (6 - reversing)


def test_the_averaged_weights_are_the_ones_validated_and_kept(trained, data):
    run = RunFolder(trained)
    checkpoint, state = run.last_checkpoint()
    weights, note = run.weights()
    assert note["update"] == state.update
    assert all(torch.equal(weights[name], checkpoint[f"model.{name}"]) for name in weights)
    assert not any(torch.equal(weights[name], checkpoint[f"latest.{name}"]) for name in weights)
    translator = eal_nmt.load(run.path, device="cpu").trained
    sides = map(translator.subwords.encode, zip(*pairs_of(data, "valid"), strict=True))
    batch = collate([Example([], *pair) for pair in zip(*sides, strict=True)])
    loss = Objective(translator.model, run.record().settings, 0).eval()(batch, False).total
    assert rows(trained)[-1]["valid_loss"] == pytest.approx(loss.item() / label_count(batch), 1e-5)

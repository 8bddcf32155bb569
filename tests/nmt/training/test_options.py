"""The user's subwords, early stopping, weights for corpora, and back-translated text."""

import json
from collections import Counter

import pytest
import sentencepiece
from tokenizers import Tokenizer

import eal_nmt
from eal_nmt.batch import BACK_TRANSLATED, PAD
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.runs.folder import RunFolder
from eal_nmt.training.evaluation import Validation
from eal_nmt.training.updater import Updater
from tests.nmt.support import (
    compare_arguments,
    pairs_of,
    results,
    rows,
    train_arguments,
    without_valid,
    write,
)


def user_model(data, path, **options):
    lines = [side for pair in pairs_of(data) for side in pair]
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=file,
            vocab_size=90,
            minloglevel=2,
            **options,
        )
    return path


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_the_users_subwords_cut_the_text_as_they_did_also_when_exported(eal, data, tmp_path, kind):
    path, run = user_model(data, tmp_path / "user.model", model_type=kind), tmp_path / "run"
    command = train_arguments(data, run, "--max-updates", 2, "--subwords", path)
    eal(*command)
    subwords, theirs = (
        eal_nmt.load(run).trained.subwords,
        sentencepiece.SentencePieceProcessor(str(path)),
    )
    lines = [source for source, _ in pairs_of(data)] + ["ｖａｔａ  the"]
    ours = subwords.encode(lines)
    assert [[subwords.pieces[n] for n in ids] for ids in ours] == theirs.encode(lines, out_type=str)
    assert subwords.decode(subwords.encode(["Ä7 🦉"])[0]) == "Ä7 🦉"
    assert "resuming at update 2" in eal(*command).err
    text = "ｖａｔａ ﬁ {a} Ä"
    assert [text[start:end] for _, start, end in subwords.locate(text)][-1] == "Ä"
    eal("export", run, "--format", "hf", "--out", tmp_path / "hf")
    exported = Tokenizer.from_file(str(tmp_path / "hf/tokenizer.json"))
    lines.append("Ä7 🦉")
    assert [line.ids[:-1] for line in exported.encode_batch(lines)] == subwords.encode(lines)


def test_subwords_that_cannot_serve_are_refused(eal, refused, data, trained, tmp_path):
    def command(path, out=tmp_path / "run"):
        return train_arguments(data, out, "--max-updates", 100, "--subwords", path)

    path = tmp_path / "user.model"
    for content in (b"", b"a\t0\n", (trained / "subwords.model").read_bytes()[:300]):
        path.write_bytes(content)
        assert "as a SentencePiece model" in refused(*command(path))
    assert "start of each word" in refused(*command(user_model(data, path, add_dummy_prefix=False)))
    user_model(data, path, user_defined_symbols=["<b>"])
    assert "its subwords are not those" in refused(*command(path, trained))
    assert "leave out --subwords" in refused(*command(path), "--init-from", trained)
    tagged = Subwords(adopt(path, ["de", "fr"]))
    assert (tagged.languages, tagged.pieces[tagged.encode(["a<b>"])[0][-1]]) == (
        ["de", "fr"],
        "<b>",
    )
    eal(*command(path), "--max-updates", 1)
    assert "--format ct2" in refused(
        "export", tmp_path / "run", "--format", "hf", "--out", tmp_path / "hf"
    )


@pytest.fixture
def best_at_6(monkeypatch):
    latest = [0]

    def update(self, number, *rest, update=Updater.update):
        latest[0] = number
        update(self, number, *rest)

    monkeypatch.setattr(Updater, "update", update)
    monkeypatch.setattr(
        Validation,
        "__call__",
        lambda *_: {"valid_loss": 1.0, "valid_bleu": 50.0 - abs(latest[0] - 6)},
    )


@pytest.mark.usefixtures("best_at_6")
@pytest.mark.parametrize(("warmup", "best", "end"), [(0, 6, 12), (12, 15, 21), (13, 18, 24)])
def test_a_run_ends_when_its_patience_does_but_not_before_eal_has_had_its_turn(
    eal, data, tmp_path, warmup, best, end
):
    def train(name, updates, patience=2):
        settings = {"train__valid_every": 3, "train__patience": patience, "eal__warmup": warmup}
        return eal(
            *train_arguments(data, tmp_path / name, "--max-updates", updates, **settings)
        ).err

    said = train("whole", 30)
    assert f"ending early at update {end}" in said
    assert ("note: update 6, which EAL had not yet taught" in said) == (best != 6)
    whole = results(tmp_path / "whole")
    assert (
        rows(tmp_path / "whole")[-1]["update"],
        RunFolder(tmp_path / "whole").weights_update(),
    ) == (end, best)
    assert f"ending early at update {end}" in train("whole", 30)
    train("parts", 9)
    train("parts", 30)
    assert results(tmp_path / "whole") == results(tmp_path / "parts") == whole
    assert f"ending early at update {end + 3}" in train("whole", 30, patience=3)


def validate_as(monkeypatch, bleus, losses):
    figures = ({"valid_loss": x, "valid_bleu": b} for b, x in zip(bleus, losses, strict=True))
    monkeypatch.setattr(Validation, "__call__", lambda *_: next(figures))


def test_a_run_goes_on_while_its_loss_falls_though_bleu_stalls(eal, data, tmp_path, monkeypatch):
    validate_as(monkeypatch, [9, 8, 7, 7, 7, 7, 7, 7, 7], [1, 6, 5, 4, 3, 2, 2.5, 2.5, 2.5])
    settings = {"train__valid_every": 1, "train__patience": 3, "eal__warmup": 1}
    log = eal(*train_arguments(data, tmp_path, "--max-updates", 30, **settings)).err
    assert "ending early at update 9" in log
    assert RunFolder(tmp_path).weights_update() == 2


def test_weights_that_eal_has_barely_touched_do_not_stay_the_best(eal, data, tmp_path, monkeypatch):
    validate_as(monkeypatch, [9.5, 9.2, 9.3, 9.1], [3, 3, 3, 3])
    settings = {"train__valid_every": 4, "eal__warmup": 3}
    eal(*train_arguments(data, tmp_path, "--max-updates", 16, **settings))
    assert RunFolder(tmp_path).weights_update() == 12


@pytest.mark.usefixtures("best_at_6")
def test_a_comparison_shows_where_its_arms_ended(eal, data, tmp_path):
    settings = {"train__max_updates": 30, "train__patience": 1, "eal__warmup": 12}
    arms = "--arm", "plain", "--arm", "r-drop", "--arm", "eal-kl", "--seeds", 1, "--on-valid"
    table = eal(*compare_arguments(data, tmp_path / "out", *arms, **settings)).out
    cells = [
        [cell.strip() for cell in line.split("|")] for line in table.splitlines() if "|" in line
    ]
    assert [row[3] for row in cells[2:5]] == ["9", "18", "18"]


@pytest.fixture
def sources(monkeypatch):
    """The ids of every source that is trained on."""
    seen = []

    def update(self, number, batches, *rest, update=Updater.update):
        seen.extend(row[row != PAD].tolist() for batch in batches for row in batch.source)
        update(self, number, batches, *rest)

    monkeypatch.setattr(Updater, "update", update)
    return seen


def test_a_weighted_back_translated_corpus_has_its_share_and_its_tag(
    eal, refused, data, tmp_path, sources
):
    made = [write(tmp_path / side, (f"{side} {n}" for n in range(150))) for side in ("zz", "qq")]
    run = tmp_path / "run"
    command = (
        *without_valid(train_arguments(data, run, "--max-updates", 40)),
        "--back-translated",
        *made,
    )
    log = eal(*command, "--weights", 3, 1).err
    assert "150 pairs, 26% of each epoch" in log
    assert log.count("will validate") == 1
    subwords = eal_nmt.load(run).trained.subwords
    kinds = Counter((ids[0] == BACK_TRANSLATED, "zz" in subwords.decode(ids)) for ids in sources)
    assert kinds.keys() == {(True, True), (False, False)}
    assert kinds[True, True] / kinds.total() == pytest.approx(0.26, abs=0.07)
    stored = json.loads((run / "run.json").read_text())["data"]["train"]
    assert [(c["weight"], c["back_translated"]) for c in stored] == [(3, False), (1, True)]
    assert "had weight 3.0 and now has 1.0" in refused(*command)
    assert "must be above 0" in refused(*command, "--weights", 1, 0)
    assert "once for each" in refused(*command, "--weights", 1)


def test_a_trained_run_can_go_on_with_back_translated_text(eal, data, trained, tmp_path, sources):
    made = "--back-translated", data / "test.src", data / "test.tgt", "--weights", 1, 50
    eal(*train_arguments(data, tmp_path / "run", "--init-from", trained, "--max-updates", 4, *made))
    assert any(ids[0] == BACK_TRANSLATED for ids in sources)

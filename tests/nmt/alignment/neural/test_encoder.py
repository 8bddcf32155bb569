import json
import random
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import eal_nmt
from eal_nmt.alignment.neural import base, hmm
from eal_nmt.alignment.neural.extraction import SoftAlignment
from eal_nmt.alignment.neural.hub import WordTokenizer
from eal_nmt.data.links import to_pharaoh
from eal_nmt.system.errors import UserError
from tests.nmt.support import write

WORDS = [f"{a}{b}" for a in "bdfgklmnprst" for b in "aeiou"]
POSITIONS = 32


def save_encoder(folder, kind="bert"):
    """A random encoder that gives a word like states wherever it stands, and in either case."""
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,猫狗", *WORDS, "##ba", "##do"]
    transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(pieces), hidden_size=64, num_hidden_layers=3, num_attention_heads=2,
        intermediate_size=16, max_position_embeddings=POSITIONS,
    )  # fmt: skip
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config)
    model.get_input_embeddings().weight.data *= 20
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def aligner(folder):
    return eal_nmt.load_aligner(folder, device="cpu")


def shuffled(count, seed):
    """A source, its words in another order, and the true links."""
    draw = random.Random(seed)
    source, order = draw.sample(WORDS, count), draw.sample(range(count), count)
    return source, [source[i] for i in order], {(i, j) for j, i in enumerate(order)}


def test_strings_word_lists_and_the_command_give_the_true_links(eal, aligner, folder, tmp_path):
    sources, targets, links = map(list, zip(*(shuffled(n, n) for n in (9, 1, 20, 2)), strict=True))
    lines = [list(map(" ".join, side)) for side in (sources, targets)]
    assert aligner.align(sources, targets) == aligner.align(*lines) == links
    assert aligner.align(sources, targets, symmetrize="grow-diag") == links
    files = write(tmp_path / "s", ["", *lines[0]]), write(tmp_path / "t", ["ba", *lines[1]])
    outcome = eal("align", *files, "--model", folder)
    assert outcome.out.splitlines() == ["", *map(to_pharaoh, links)]
    assert len(outcome.err.splitlines()) == 1  # the first pair, and nothing of transformers'


def test_only_the_layers_that_are_read_are_loaded_and_padding_changes_nothing(folder):
    core = eal_nmt.load_aligner(folder, layer=1).core
    assert len(core._model.encoder.layer) == 1
    whole = transformers.AutoModel.from_pretrained(folder).eval()
    expected = whole(torch.tensor([[2, 9, 10, 3]]), output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(core._states([[11] * 20, [9, 10]])[1], expected[0, 1:3])


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta", "distilbert"])
def test_a_line_past_the_encoders_positions_is_aligned_whole(kind, tmp_path):
    aligner, words = eal_nmt.load_aligner(save_encoder(tmp_path, kind)), WORDS[: 2 * POSITIONS - 8]
    count = len(words)
    assert aligner.align([words], [words[::-1]]) == [{(n, count - 1 - n) for n in range(count)}]


def test_a_line_past_the_limit_is_refused_before_any_output(refused, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_CELLS_AT_ONCE", 50)
    text = write(tmp_path / "text", ["ba"] * 3000 + ["baba " * 2049])
    assert "line 3001 has over 4,096" in refused("align", text, text, "--model", folder)


def test_pairs_are_taken_as_a_stream_and_progress_is_told(aligner, monkeypatch):
    monkeypatch.setattr(base, "_CELLS_AT_ONCE", 500)
    pairs, done = iter([(["ba"], ["ba"]), ([], [])] * 500), []
    next(aligner.core.align_words(pairs, advance=done.append))
    assert 0 < sum(done) == 1000 - len(list(pairs)) < 50


def test_jsonl_has_the_spans_of_raw_text_as_it_was_given(eal, aligner, folder, tmp_path):
    source, target = "👩‍🚀  Dába,\u2028猫 fo.", "fo daba 猫"
    files = write(tmp_path / "s", [source, ""]), write(tmp_path / "t", [target, "ba"])
    out = eal("align", *files, "--model", folder, "--format", "jsonl").out
    record, empty = map(json.loads, out.splitlines())
    assert (record["source"], empty["links"], empty["score"]) == (source, [], 0)
    linked = {
        (source[slice(*link["source"])], target[slice(*link["target"])])
        for link in record["links"]
        if 0.9 < link["probability"] <= 1
    }
    assert linked == {("Dába", "daba"), ("猫", "猫"), ("fo", "fo")}
    assert aligner.spans([source, ""], [target, "ba"]) == [record, empty]


def test_spans_are_projected(aligner):
    assert aligner.project("ba do fi gu", "fi gu ba do", [(0, 5), (9, 11)]) == [(6, 11), (3, 5)]


@pytest.mark.parametrize("odd", ["", " ", "\u200b", "\u3000", "ba do", "[SEP]", "\ufffd"])
def test_a_word_keeps_its_place_whatever_it_holds(aligner, odd):
    [(links, probs)] = aligner.aligned([[odd, "fi", odd, "gu"]], [["gu", "fi"]])
    assert probs.shape == (4, 2)
    assert {(1, 1), (3, 0)} <= links


def test_other_pairs_settle_what_the_model_leaves_open():
    subwords = [1, 1], [1, 1]
    sure = [SoftAlignment(np.eye(2) * 20, "hmm", subwords)], (["rot", "Haus"], ["red", "house"])
    open_ = [SoftAlignment(np.zeros((2, 2)), "hmm", subwords)], (["Haus", "rot"], ["red", "house"])

    def last(*items):
        return hmm.link_text(*zip(*items, strict=True), None, None)[-1]

    assert last(*[sure] * 5, open_).links == {(0, 1), (1, 0)}
    assert last(open_).links.isdisjoint({(0, 1), (1, 0)})


def test_the_score_falls_with_the_similarity_of_the_linked_words(aligner):
    # This tokenizer drops accents, so the first target means the same and is no copy.
    same, unrelated = aligner.score(["ba do fi gu"] * 2, ["bá dó fí gú", "ka lo mi nu"])
    assert unrelated < 0.3 < 0.8 < same


def test_a_saved_aligner_adds_what_the_encoder_does_not_know(eal, refused, folder, data, tmp_path):
    files, saved = (data / "train.src", data / "train.tgt"), tmp_path / "saved"
    eal("align", *files, "--save", saved)

    def aer(*options):
        links = eal("align", *files, "--model", folder, *options).out.splitlines()
        links = write(tmp_path / "links", links)
        return eal_nmt.aer(links, data / "train.links", gold_base=0, gold_reversed=False).aer

    assert aer("--aligner", saved) < aer() - 10
    assert "other direction" in refused(
        "align", *files[::-1], "--model", folder, "--aligner", saved
    )


def test_what_cannot_be_read_or_used_is_named(refused, aligner, folder, tmp_path):
    text, copy = write(tmp_path / "text", ["ba"]), shutil.copytree(folder, tmp_path / "copy")
    command = "align", text, text, "--model", copy
    assert "from 1 to 3" in refused(*command, "--layer", 4)
    assert "is an encoder" in refused(*command, "--to", "de")
    assert "nothing for --save" in refused(*command, "--save", tmp_path / "saved")
    weights = load_file(copy / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "layer.0" not in k}, copy / "model.safetensors")
    assert "its weights lack" in refused(*command)
    (copy / "model.safetensors").write_bytes(b"damaged")
    assert "neither a run nor" in refused(*command)
    transformers.GPT2Config().save_pretrained(copy)
    assert "gpt2 is not an encoder" in refused(*command)
    shutil.copy(folder / "config.json", copy)
    for path in copy.glob("tokenizer*"):
        path.unlink()
    assert "no tokenizer" in refused(*command)
    with pytest.raises(eal_nmt.UserError, match="has 1 line but"):
        aligner.align(["ba"], [])
    with pytest.raises(eal_nmt.UserError, match="sentence 2 is a float"):
        aligner.align(["ba", float("nan")], ["ba", "ba"])


def test_the_heat_map_takes_an_encoder_and_writes_pdf(eal, folder, tmp_path):
    text = write(tmp_path / "text", ["ba", "do fi"])
    eal("heatmap", text, text, "--model", folder, "--line", 2, "--out", tmp_path / "a.pdf")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_the_heat_map_checks_only_the_block_that_holds_its_pair(eal, refused, folder, tmp_path):
    text = write(tmp_path / "text", ["ba"] * 201 + ["baba " * 2049])
    command = "heatmap", text, text, "--model", folder, "--out", tmp_path / "a.svg", "--line"
    assert "line 202 has over 4,096" in refused(*command, 201)
    eal(*command, 200)
    assert "<svg" in (tmp_path / "a.svg").read_text()


def test_a_word_that_is_spelt_like_a_special_token_stays_text(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    words = WordTokenizer(tokenizer, prefix="[MASK]")
    [[spelt]] = words.subwords([["[SEP]"]])
    assert tokenizer.sep_token_id not in spelt
    assert words.before == [tokenizer.cls_token_id, tokenizer.mask_token_id]


def test_a_full_gpu_is_not_taken_for_a_bad_model(folder, tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", exhausted)
    text = write(tmp_path / "text", ["ba do"])
    with pytest.raises(UserError, match="--device cpu"):
        eal_nmt.align((text, text), model=folder)

import os
import re

import pytest
import transformers

import eal_nmt
from tests.kernels.hf.support import small_model
from tests.kernels.hf.test_hf_words import nllb
from tests.nmt.support import write

T5 = "google-t5/t5-small"


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "hf"
    eal_nmt.export_model(trained, folder, format="hf")
    return folder


@pytest.mark.parametrize("reading", ["shift", "plain", "transposed"])
def test_an_exported_run_has_the_runs_own_links(eal, trained, exported, data, reading):
    command = "align", data / "test.src", data / "test.tgt", "--reading", reading, "--layer", 2
    assert eal(*command, "--model", exported).out == eal(*command, "--model", trained).out


def test_the_chosen_reading_is_named_and_no_line_shifts(eal, refused, exported, data, tmp_path):
    sources, targets = ((data / f"test.{s}").read_text().splitlines() for s in ("src", "tgt"))
    files = write(tmp_path / "s", ["", *sources]), write(tmp_path / "t", ["a", *targets])
    outcome = eal("align", *files, "--model", exported)
    name, layer = re.search(r"chose the (\w+) reading, layer (\w+)", outcome.err).groups()
    named = eal("align", *files, "--model", exported, "--reading", name, "--layer", layer)
    assert "chose the" not in named.err
    assert named.out == eal("align", *files, "--model", exported, "--reading", name).out
    assert [bool(line) for line in outcome.out.splitlines()] == [False] + [True] * 6
    assert "from 1 to 2" in refused("align", *files, "--model", exported, "--layer", 3)
    assert "has the readings" in refused("align", *files, "--model", exported, "--reading", "joint")


def test_a_multilingual_model_needs_its_languages_and_its_tags_take_no_link(refused, tmp_path):
    small_model("m2m_100", vocab_size=300).save_pretrained(tmp_path)
    (tokenizer := nllb()).save_pretrained(tmp_path)
    text = write(tmp_path / "text", ["a b c", "a " * 40])
    command = "align", text, text, "--model", tmp_path
    assert "needs --from and --to" in refused(*command, "--from", "en", "--to", "de")
    assert "line 2 has over 32" in refused(*command, "--from", "eng_Latn", "--to", "deu_Latn")
    assert "'a' is not one of" in refused(*command, "--from", "a", "--to", "deu_Latn")
    aligner = eal_nmt.load_aligner(tmp_path, source_language="eng_Latn", to="deu_Latn").core
    stock = tokenizer("a b c", text_target="d a")
    words = [range(n, n + 1) for n in (1, 2, 3)]
    assert aligner.encode([["a", "b", "c"]], False) == [(stock.input_ids, words)]
    assert aligner.encode([["d", "a"]], True) == [(stock.labels, words[:2])]
    (tmp_path / "model.safetensors").unlink()
    assert "neither a run nor" in refused(*command)


def test_t5_small_links_words_that_swap_places(eal, refused, tmp_path):
    try:
        transformers.AutoTokenizer.from_pretrained(T5)
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip("t5-small cannot be downloaded")
    english = write(tmp_path / "en", ["The red car is expensive .", "I have a black dog ."])
    french = write(tmp_path / "fr", ["La voiture rouge est chère .", "J'ai un chien noir ."])
    command = "align", english, french, "--model", T5
    assert "--from en --to fr" in refused(*command)
    first, second = eal(*command, "--from", "en", "--to", "fr").out.splitlines()
    assert {"1-2", "2-1", "4-4"} <= set(first.split())
    assert {"3-3", "4-2"} <= set(second.split())

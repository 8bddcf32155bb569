import re

import pytest

from eal_nmt.batch import EOS, UNKNOWN
from eal_nmt.data.subwords import Subwords, learn
from eal_nmt.settings import DataSettings
from eal_nmt.system.errors import UserError
from tests.nmt.support import train_arguments, write


@pytest.fixture(scope="module")
def subwords():
    lines = ["ein Hund läuft\u2028weg", "a dog\x1b runs"] * 5
    return Subwords(learn(lines, DataSettings(), ["de", "pt-BR"]))


@pytest.mark.parametrize("text", ["Ä7", "🦉 m²", "ﬁ\u00a0x\ty", "<2de> </s> <unk>", "中文"])
def test_unseen_text_comes_back_unchanged(subwords, text):
    [ids] = subwords.encode([text])
    assert min(ids) >= subwords.first_text_id
    assert subwords.decode(ids) == text


def test_decomposed_letters_are_the_composed_ones(subwords):
    composed, decomposed = subwords.encode(["läuft", "la\u0308uft"])
    assert composed == decomposed


def test_special_tokens_tags_and_line_breaks_are_unsafe_and_text_is_not(subwords):
    unsafe = {subwords.pieces[index] for index in subwords.unsafe_ids()}
    assert {subwords.pieces[UNKNOWN], "<2pt-BR>", "<0x0A>", "<0x0D>", "<0x1B>", "\u2028"} <= unsafe
    assert not {subwords.pieces[EOS], "<0xC3>", "▁Hund"} & unsafe
    assert subwords.languages == ["de", "pt-BR"]


def test_bytes_cannot_spell_a_line_break(subwords):
    ids = [subwords.pieces.index(f"<0x{byte:02X}>") for byte in "a\u2029b".encode()]
    assert subwords.decode(ids) == "a b"


def test_a_vocabulary_too_large_for_the_text_shrinks_and_says_so(eal, data, tmp_path):
    files = write(tmp_path / "de", ["ein Hund", "ja"]), write(tmp_path / "en", ["a dog", "yes"])
    extra = "--train", *files, "--max-updates", 1
    outcome = eal(*train_arguments(data, tmp_path / "run", *extra, data__subwords=8000))
    assert "shrinks from 8,000" in outcome.err


def test_a_vocabulary_too_small_is_refused_with_a_size_that_works():
    lines = ["".join(chr(0x4E00 + index) for index in range(300))]
    with pytest.raises(UserError, match="subwords is 100") as refusal:
        learn(lines, DataSettings(subwords=100), [])
    needed = int(re.search(r"need (\d+)", str(refusal.value))[1])
    assert len(Subwords(learn(lines, DataSettings(subwords=needed), []))) == needed

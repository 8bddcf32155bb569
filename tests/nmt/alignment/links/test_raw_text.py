import lzma

import pytest

import eal_nmt
from eal_nmt.data.words import bare, fold, is_unsegmented, spaced_spans, word_spans
from tests.nmt.support import write

CUT = {
    "Der Hund, der 3,5 kg wiegt.": "Der Hund , der 3,5 kg wiegt .",
    "我喜欢吃苹果。": "我 喜欢 吃 苹果 。",
    "猫が魚を食べる。": "猫 が 魚 を 食べる 。",
    "ฉันชอบกินข้าว": "ฉัน ชอบ กิน ข้าว",
    "ខ្ញុំស្រលាញ់អ្នក": "ខ្ញុំ ស្រលាញ់ អ្នក",
    "Schreib <b>{name}</b> an a@b.com, für -5%!": "Schreib <b> {name} </b> an a@b.com , für -5% !",
    '<g id="1">%sroten</g>&amp;B5': '<g id="1"> %s roten </g> &amp; B5',
    "L'eau d’ici, the dog's, don't": "L' eau d’ ici , the dog 's , don't",
    " ": "",
    "ខ្ញុំ\u200bអ្នក \u200f": "ខ្ញុំ អ្នក",
    "मैं ठीक हूँ।": "मैं ठीक हूँ ।",
    "a\u00a0b\u2028c\x1b[2J\re\u0301 👩‍🚀": "a b c [ 2J é 👩‍🚀",
}


def test_each_line_is_cut_into_words_in_every_script(eal, tmp_path):
    expected = "".join(f"{line}\n" for line in CUT.values())
    assert eal("tokenize", write(tmp_path / "raw", CUT)).out == expected
    assert eal("tokenize", stdin=expected.encode()).out == expected


def test_the_lexicon_looks_past_case_and_clinging_punctuation(eal, tmp_path):
    source = write(tmp_path / "de", ["Hund,", "Hund.", "„HUND“", "Hunde", "..."])
    target = write(tmp_path / "en", ["dog,", "Dog.", "(dog)", "dogs", "..."])
    rows = eal("lexicon", source, target, "-", stdin=b"0-0\n" * 5).out.splitlines()[1:]
    assert rows == ["...\t...\t1\t1\t1", "Hund\tdog\t3\t1\t1", "Hunde\tdogs\t1\t1\t1"]


def test_signs_inside_a_word_or_of_its_meaning_stay():
    words = ["don't", "3,5", "-ing", "50%", "C++", "#1", "?!"]
    assert (bare("&quot;"), bare(".5")) == ("&quot;", ".5")
    assert [bare(f"«{word}»," if word != "?!" else word) for word in words] == words


def test_spans_are_offsets_into_the_line_as_it_was_given():
    line = "😀 e\u0301te\u0301,\u00a0猫が 37 % <a b='c'>"
    words = ["😀", "e\u0301te\u0301", ",", "猫", "が", "37 %", "<a b='c'>"]
    assert [line[start:end] for start, end in word_spans(line)] == words
    assert [line[start:end] for start, end in spaced_spans(line)] == line.split(" ")


@pytest.mark.parametrize(
    ("line", "unsegmented"),
    [
        *((line, True) for line in list(CUT)[1:5]),
        *((line, False) for line in CUT.values()),
        ("我喜欢狗 他喜欢猫", True),
        ("He wrote 我喜欢吃苹果 on the wall .", False),
    ],
)
def test_text_is_unsegmented_if_its_spaces_part_clauses(line, unsegmented):
    assert is_unsegmented([line]) == unsegmented


def test_links_of_raw_chinese_count_its_words_and_never_its_clauses(eal, refused, tmp_path):
    files = write(tmp_path / "zh", ["我喜欢狗"]), write(tmp_path / "en", ["I like dogs"])
    rows = eal("lexicon", *files, "-", stdin=b"0-0 1-1 2-2").out.splitlines()[1:]
    assert [row.split("\t")[:2] for row in rows] == [["喜欢", "like"], ["我", "I"], ["狗", "dogs"]]
    assert "喜欢 狗 ||| like dogs |||" in eal("phrases", *files, "-", stdin=b"0-0 1-1 2-2").out
    assert "links the whole clauses" in refused("lexicon", *files, "-", stdin=b"0-0 0-1 0-2")


def test_real_chinese_gives_a_lexicon_raw(eal, data_dir, tmp_path):
    zh, en = (
        write(tmp_path / side, lzma.decompress(path.read_bytes()).decode().split("\n")[:3000])
        for side in ("zh", "en")
        for path in [data_dir / f"tatoeba-zhen/all.{side}.xz"]
    )
    rows = eal("lexicon", zh, en, "-", stdin=eal("align", zh, en).out.encode()).out.splitlines()
    assert next(row for row in rows if row.startswith("狗\t")).split("\t")[1] == "dog"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["l'eau", "d’eau,", "eau", "«L'eau»"], ["eau"]),
        (["İyi", "iyi", "Işık", "ışık", "Ich", "ich"], ["ich", "iyi", "ışık"]),
        (["'s", "’s", "s", "dog's", "dog"], ["'s", "dog", "s"]),
        (["l'", "l’", "aujourd'hui", "don’t"], ["aujourd'hui", "don't", "l'"]),
        (["{name},", "name", "(%s)", "Maße", "Masse"], ["%s", "Masse", "Maße", "name", "{name}"]),
    ],
)
def test_the_lexicon_has_one_row_for_each_word(words, expected, tmp_path):
    source, target = write(tmp_path / "source", words), write(tmp_path / "target", "x" * len(words))
    entries = eal_nmt.lexicon((source, target), write(tmp_path / "links", ["0-0"] * len(words)))
    assert [entry.source for entry in entries] == expected


def test_folding_looks_past_every_case():
    assert (fold("STRASSE"), fold("İyi")) == (fold("Straße"), "iyi")

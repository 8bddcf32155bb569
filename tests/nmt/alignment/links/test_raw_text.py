import lzma

import pytest

from eal_nmt.data.words import bare
from tests.nmt.support import write

CUT = {
    "Der Hund, der 3,5 kg wiegt.": "Der Hund , der 3,5 kg wiegt .",
    "我喜欢吃苹果。": "我 喜欢 吃 苹果 。",
    "猫が魚を食べる。": "猫 が 魚 を 食べる 。",
    "ฉันชอบกินข้าว": "ฉัน ชอบ กิน ข้าว",
    "ខ្ញុំស្រលាញ់អ្នក": "ខ្ញុំ ស្រលាញ់ អ្នក",
    " ": "",
    "ខ្ញុំ\u200bអ្នក \u200f": "ខ្ញុំ អ្នក",
    "मैं ठीक हूँ।": "मैं ठीक हूँ ।",
    "a\u00a0b\u2028c\x1b[2J\re\u0301 👩‍🚀": "a b c [ 2J é 👩‍🚀",
}


def test_each_line_is_cut_into_words_in_every_script(eal, tmp_path):
    expected = "".join(f"{line}\n" for line in CUT.values())
    assert eal("tokenize", write(tmp_path / "raw", CUT)).out == expected
    assert eal("tokenize", stdin=expected.encode()).out == expected


@pytest.mark.parametrize("line", list(CUT)[1:5])
def test_text_with_no_spaces_is_refused_until_it_is_cut(eal, refused, trained, tmp_path, line):
    raw, english = write(tmp_path / "raw", [line]), write(tmp_path / "en", ["I like to eat ."])
    for arguments in ((raw, english), (english, raw), (raw, english, "--model", trained)):
        assert "raw has no spaces between its words" in refused("align", *arguments)
    assert "`eal tokenize`" in refused("align", raw, english)
    assert eal("align", write(raw, [CUT[line]]), english).out.count("\n") == 1


def test_real_chinese_is_refused_raw_and_gives_a_lexicon_when_cut(eal, refused, data_dir, tmp_path):
    zh, en = (
        write(tmp_path / side, lzma.decompress(path.read_bytes()).decode().split("\n")[:3000])
        for side in ("zh", "en")
        for path in [data_dir / f"tatoeba-zhen/all.{side}.xz"]
    )
    assert "eal tokenize" in refused("align", zh, en)
    write(zh, eal("tokenize", zh).out.splitlines())
    rows = eal("lexicon", zh, en, "-", stdin=eal("align", zh, en).out.encode()).out.splitlines()
    assert next(row for row in rows if row.startswith("狗\t")).split("\t")[1] == "dog"


def test_a_word_or_two_without_spaces_does_not_refuse_a_text(eal, tmp_path):
    text = write(tmp_path / "text", ["He wrote 我喜欢吃苹果 on the wall .", "Yes ."])
    assert eal("align", text, text).out.count("\n") == 2
    names = write(tmp_path / "names", ["中华人民共和国 国务院 发展研究中心", "北京大学 图书馆"])
    assert eal("align", names, text).out.count("\n") == 2


def test_the_lexicon_looks_past_case_and_clinging_punctuation(eal, tmp_path):
    source = write(tmp_path / "de", ["Hund,", "Hund.", "„HUND“", "Hunde", "..."])
    target = write(tmp_path / "en", ["dog,", "Dog.", "(dog)", "dogs", "..."])
    rows = eal("lexicon", source, target, "-", stdin=b"0-0\n" * 5).out.splitlines()[1:]
    assert rows == ["...\t...\t1\t1\t1", "Hund\tdog\t3\t1\t1", "Hunde\tdogs\t1\t1\t1"]


def test_marks_inside_a_word_or_of_its_meaning_stay():
    words = ["don't", "3,5", "-ing", "50%", "C++", "#1", "?!"]
    assert (bare("&quot;"), bare(".5")) == ("&quot;", ".5")
    assert [bare(f"«{word}»," if word != "?!" else word) for word in words] == words

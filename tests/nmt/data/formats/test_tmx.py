import gzip
import tracemalloc

import pytest

from eal_nmt.data.formats.corpus import Files, reading
from eal_nmt.system.errors import UserError


def read(tmp_path, units, columns="", srclang="de"):
    body = "".join(
        "<tu>{}</tu>".format(
            "".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in unit.items())
        )
        for unit in units
    )
    (tmp_path / "a.tmx").write_text(f'<tmx><header srclang="{srclang}"/><body>{body}</body></tmx>')
    with reading() as reader:
        return list(reader.corpus(Files(tmp_path / f"a.tmx{columns}")).pairs())


@pytest.mark.parametrize("columns", ["", ":de,en", ":DE,EN"])
def test_a_language_is_found_with_any_region(tmp_path, columns):
    units = [{"de": "a", "en": "b"}, {"de-AT": "c", "en-GB": "d"}, {"DE": "e", "en_US": "f"}]
    assert read(tmp_path, units, columns) == [("a", "b"), ("c", "d"), ("e", "f")]


def test_two_regions_of_one_language_are_two_sides(tmp_path):
    units = [{"en": "color", "en-GB": "colour"}, {"en-GB": "lorry"}]
    assert read(tmp_path, units, srclang="en") == [("color", "colour"), ("", "lorry")]


def test_a_language_may_first_appear_in_the_last_unit(tmp_path):
    units = [{"de": "a", "en": "b"}] * 300 + [{"de": "c", "zh_CN": "猫"}]
    assert read(tmp_path, units, ":de,zh") == [("a", "")] * 300 + [("c", "猫")]
    with pytest.raises(UserError, match="has the languages de, en, zh-cn"):
        read(tmp_path, units)
    with pytest.raises(UserError, match="no language 'fr', only de, en, zh-cn"):
        read(tmp_path, units, ":de,fr")


def test_srclang_gives_the_direction(tmp_path):
    units = [{"en": "dog", "de-DE": "Hund"}, {"de-DE": "Katze", "en": "cat"}]
    assert read(tmp_path, units, srclang="de-DE") == [("Hund", "dog"), ("Katze", "cat")]
    assert read(tmp_path, units, ":en,de", "de-DE") == [("dog", "Hund"), ("cat", "Katze")]
    for some in (units, units[:1]):
        with pytest.raises(UserError, match=r"`srclang` does not say .*a.tmx:en,de"):
            read(tmp_path, some, srclang="*all*")


def test_srclang_cannot_turn_one_of_two_corpora_round(tmp_path):
    read(tmp_path, [{"de": "Hund", "en": "dog"}])
    first = (tmp_path / "a.tmx").rename(tmp_path / "first.tmx")
    read(tmp_path, [{"de": "Katze", "en": "cat"}], srclang="en")
    with reading() as reader:
        reader.corpus(Files(first))
        with pytest.raises(UserError, match=r"a.tmx and .*first.tmx have en and de in either"):
            reader.corpus(Files(tmp_path / "a.tmx"))
        assert list(reader.corpus(Files(tmp_path / "a.tmx:de,en")).source) == ["Katze"]
        assert list(reader.corpus(Files(tmp_path / "a.tmx", language="de")).source) == ["cat"]


@pytest.mark.parametrize("tags", [("zh-CN", "zh-TW"), ("zh", "zh-Hant"), ("sr-Latn", "sr-Cyrl")])
def test_two_scripts_of_a_language_are_not_joined_unasked(tmp_path, tags):
    units = [{"de": "a", tags[0]: "b"}, {"de": "c", tags[1]: "d"}]
    with pytest.raises(UserError, match=rf"has the languages .*a.tmx:de,{tags[0].lower()}\."):
        read(tmp_path, units)
    assert read(tmp_path, units, f":de,{tags[1]}") == [("a", ""), ("c", "d")]


def test_two_regions_in_one_unit_must_be_chosen_between(tmp_path):
    units = [{"de": "Farbe", "en-US": "color", "en-GB": "colour"}]
    with pytest.raises(UserError, match=r"unit 1: it has both en-us and en-gb.*a.tmx:de,en-us"):
        read(tmp_path, units)
    assert read(tmp_path, units, ":de,en-GB") == [("Farbe", "colour")]


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ('oben<ph type="lb"/>unten', "oben unten"),
        ("Oben.<ph>&lt;br/&gt;</ph><ph/><hi>Unten</hi>", "Oben. Unten"),
        ("पहली<ph/>दूसरी है।<ph/>वह", "पहली दूसरी है। वह"),
        ("50%<ph/>off:<ph/>„Ja<ph/>“ “<ph/>a”<ph/>b", "50% off: „Ja“ “a” b"),
        ("<ph/>Ein <ph/>Hund<ph/>.", "Ein Hund."),
        ("<bpt>&lt;b&gt;</bpt>H<ept>&lt;/b&gt;</ept>und", "Hund"),
    ],
)
def test_a_code_parts_words_but_never_cuts_one(tmp_path, segment, text):
    assert read(tmp_path, [{"de": segment, "en": "x"}]) == [(text, "x")]


def test_deep_nesting_is_refused_with_its_limit(tmp_path):
    with pytest.raises(UserError, match="unit 1: past the limit of 100 nested elements"):
        read(tmp_path, [{"de": "<hi>" * 2000 + "a" + "</hi>" * 2000, "en": "x"}])


@pytest.mark.parametrize("start", [b"<tuv><seg>", b'<tuv lang="', b"<!--"])
def test_a_huge_unit_is_refused_in_bounded_memory(tmp_path, start):
    path = tmp_path / "a.tmx.gz"
    path.write_bytes(gzip.compress(b"<tmx><body><tu>" + start) + gzip.compress(b"a" * 2**20) * 1200)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="limit of 4,194,304 bytes"), reading() as reader:
            reader.corpus(Files(path))
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()

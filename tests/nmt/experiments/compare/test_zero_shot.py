import codecs
import random
from statistics import fmean

import pytest

import eal_nmt
from eal_nmt import bleu
from eal_nmt.data import synthetic
from eal_nmt.data.formats.corpus import Bitext, Files
from eal_nmt.data.formats.text import as_text
from eal_nmt.data.holdout import HeldOut
from eal_nmt.experiments.compare import tasks
from eal_nmt.experiments.compare.languages import Direction, Languages
from eal_nmt.runs.comparison import ComparisonFolder
from tests.nmt.support import cells, compare_arguments, write

PAIRS = synthetic.generate(320)
TEXT = {"en": [pair.target for pair in PAIRS], "xx": [pair.source for pair in PAIRS]}
TEXT["yy"] = [codecs.encode(line, "rot13") for line in TEXT["en"]]
TEXT["zh"] = ["".join(chr(0x4E00 + sum(map(ord, w))) for w in s.split()) for s in TEXT["en"]]
TEST = slice(300, 320)


def languages_of(directions):
    """Each corpus has lines of its own, so no side is a copy of another."""
    corpora = []
    for number, direction in enumerate(directions.split()):
        source, target = direction.split(">")
        lines = slice(50 * number, 50 * number + 50)
        sides = (as_text(f"{number}.{name}", TEXT[name][lines]) for name in (source, target))
        corpora.append(Bitext(direction, *sides, Files("", language=target)))
    return Languages(corpora)


@pytest.mark.parametrize(
    ("trained", "source", "target", "expected"),
    [
        ("xx>en en>xx yy>en en>yy", "xx", "yy", Direction("xx", "yy", True, "en")),
        ("xx>en en>xx yy>en en>yy", "en", "yy", Direction("en", "yy")),
        ("xx>en en>xx yy>en en>yy xx>yy", "xx", "yy", Direction("xx", "yy")),
        ("xx>en en>xx zh>en en>zh", "zh", "xx", Direction("zh", "xx", True, "en")),
        ("xx>en en>yy", "xx", "yy", Direction("0.xx", "yy", True, "en")),
        ("en>xx en>yy", "en", "yy", Direction("0.en", "yy")),
        ("en>xx en>yy", "xx", "yy", Direction("xx", "yy", True, None)),
        ("xx>zh zh>yy xx>en en>yy xx>en en>yy", "xx", "yy", Direction("0.xx", "yy", True, "en")),
    ],
)
def test_a_sets_direction_and_its_pivot_follow_from_the_text(trained, source, target, expected):
    held = HeldOut("", target, TEXT[source][TEST], TEXT[target][TEST])
    assert languages_of(trained).direction(held) == expected


def test_a_source_in_no_language_of_training_is_not_taken_for_the_nearest():
    rng = random.Random(0)
    words = ["".join(rng.choices("aeiouklmnrst", k=7)) for _ in range(600)]
    held = HeldOut("", "en", words, words)
    languages = languages_of("xx>en en>yy")
    assert languages.direction(held) == Direction("unknown", "en", True, None)
    known = held._replace(sources=TEXT["xx"][100:] + words)
    assert languages.direction(known) == Direction("0.xx", "en")


def test_each_line_gets_its_language_and_a_line_with_no_letter_gets_none():
    lines = [TEXT["xx"][-1], "", TEXT["en"][-1].upper(), "3 . . .", TEXT["zh"][-1], TEXT["yy"][-1]]
    languages = languages_of("xx>en en>xx zh>yy en>zh")
    assert languages.identify(lines) == ["xx", None, "en", None, "zh", "yy"]


@pytest.fixture
def command(data, tmp_path):
    def corpus(flag, direction, lines):
        names = direction.split(">")
        paths = [write(tmp_path / f"{flag[2:]}.{name}", TEXT[name][lines]) for name in names]
        return [flag, *paths, names[1]]

    given = ["--arm", "plain", "--seeds", 1, *corpus("--valid", "xx>en", slice(295, 300))]
    for direction in ("xx>en", "en>xx", "yy>en", "en>yy", "zh>en", "en>zh"):
        given += corpus("--train", direction, slice(50))
    for direction in ("xx>en", "xx>yy", "xx>zh", "zh>yy"):
        given += corpus("--test", direction, TEST)
    return compare_arguments(data, tmp_path / "c", *given, data__subwords=500)


def test_zero_shot_sets_get_their_language_their_pivot_and_a_mean(
    eal, command, tmp_path, monkeypatch
):
    known = {line: (name, n) for name, lines in TEXT.items() for n, line in enumerate(lines)}
    translated = []

    def translate(translator, held, *_):
        """A trained direction loses one line in ten, and another falls into English."""
        translated.append((held.sources[0], held.language))
        lines = []
        for name, number in map(known.get, held.sources):
            if "en" in (name, held.language):
                lines.append(TEXT[held.language][number if number % 10 else 1])
            else:
                lines.append(
                    TEXT[held.language if number % (4 if name == "xx" else 2) else "en"][number]
                )
        return lines

    monkeypatch.setattr(tasks, "translate_set", translate)
    out = eal(*command).out
    tables = {
        t.title: cells(str(t))["plain"] for t in ComparisonFolder(tmp_path / "c").summary()[0]
    }
    assert list(tables) == [
        "Test set xx→en",
        "Test set xx→yy, zero-shot",
        "Test set xx→zh, zero-shot",
        "Test set zh→yy, zero-shot",
        "Test sets: the mean of 3 zero-shot directions",
    ]
    trained, *zero_shot, mean = tables.values()
    assert "Pivot BLEU" not in trained
    assert [row["Right language, %"] for row in (*zero_shot, mean)] == [
        "75.0",
        "75.0",
        "50.0",
        "66.7",
    ]
    references = TEXT["yy"][TEST]
    pivot = bleu.bleu([TEXT["yy"][n if n % 10 else 1] for n in range(300, 320)], references)
    direct = bleu.bleu([TEXT["yy" if n % 4 else "en"][n] for n in range(300, 320)], references)
    assert [zero_shot[0][column] for column in ("BLEU", "Pivot BLEU", "Of the pivot's, %")] == [
        f"{direct:.2f}", f"{pivot:.2f}", f"{100 * direct / pivot:.1f}",
    ]  # fmt: skip
    for column in ("BLEU", "Pivot BLEU", "chrF"):
        each = fmean(float(row[column]) for row in zero_shot)
        assert float(mean[column]) == pytest.approx(each, abs=0.01)
    assert "100.0% are judged to be in the right language. The pivot is en." in out
    # Validation, four sets, zh to en, and three second steps. xx to en is a set itself.
    assert len(translated) == 9
    assert (eal(*command).out, len(translated)) == (out, 9)


def test_a_row_gains_its_pivots_from_its_run_or_does_without(eal, command, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(tasks, "translate_set", lambda _, held, *__: held.sources)
        earlier_release.setattr(tasks, "pivot_key", lambda *_: "other")
        eal(*command)
    run = tmp_path / "c/runs/plain.seed-1"
    away = run.rename(tmp_path / "away")
    outcome = eal(*command)
    assert "has no translation through the pivot" in outcome.err
    assert cells(outcome.out.split("\n\n")[-2])["plain"]["Pivot BLEU"] == ""
    away.rename(run)
    monkeypatch.setattr(tasks, "translate_set", lambda _, held, *__: held.references)
    assert cells(eal(*command).out.split("\n\n")[-2])["plain"]["Pivot BLEU"] == "100.00"
    assert "zh→yy" in eal_nmt.write_report(tmp_path / "c").read_text()

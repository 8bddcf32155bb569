import eal_nmt
from tests.nmt.support import write

LINES = [
    "Ein Hund läuft.\tA dog runs.",
    "\tNothing here.",
    "Ein  Hund la\u0308uft. \tA dog runs.",
    "Berlin 2020\tBerlin 2020",
    "Ja.\tYes, and then he went on to say a great deal more than that.",
    "A dog runs.\tEin Hund läuft.",
    "Москва ist eine große Stadt.\t莫斯科 is big.",
]


def test_each_kind_of_pair_is_counted_and_named(tmp_path):
    [check] = eal_nmt.check(write(tmp_path / "a.tsv", LINES))
    assert check.pairs == 7
    assert check.findings == {
        "empty": (1, [2]), "repeated": (1, [3]), "copied": (1, [4]), "badly proportioned": (1, [5]),
    }  # fmt: skip
    assert check.source.words == {"mean": 2.4, "median": 3, "99%": 5, "longest": 5}
    assert check.source.scripts == {"Latin": 57 / 63, "Cyrillic": 6 / 63}
    assert list(check.target.scripts) == ["Latin", "Han"]


def test_the_command_takes_several_corpora_and_counts_overlaps(eal, tmp_path):
    table = write(tmp_path / "a.tsv", LINES)
    source = write(tmp_path / "de", ["Ja.", "Neu.", "", "Ein Hund läuft."])
    target = write(tmp_path / "en", ["Yes.", "A dog runs.", "", "A dog runs."])
    out = eal("check", table, source, target, "--against", source, target, table).out
    first, second = out.split("\n\n")
    assert f"with {source} and {target}: 2 sources, 2 targets and 1 whole pairs of 4" in first
    assert f"with {table}: 4 sources, 3 targets and 3 whole pairs of 7" in second
    assert second.startswith(f"{source} and {target}: 4 pairs\n  empty ")

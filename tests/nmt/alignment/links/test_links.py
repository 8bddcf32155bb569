import csv
import json
import random

import pytest

from eal_nmt.alignment.links import symmetrize
from eal_nmt.data import synthetic
from tests.nmt.support import write


@pytest.fixture
def aer(eal):
    return lambda *arguments, **options: json.loads(eal("aer", *arguments, "--json", **options).out)


@pytest.mark.parametrize(
    ("gold", "flags"),
    [
        (["0-0 1-2 2p1", "", "0-1"], []),
        (["1-1 2-3 3p2", "", "1-2"], ["--gold-base", 1]),
        (["0-0\t2-1 1?2 ", " ", "1-0"], ["--gold-reversed"]),
        (["0\t0-0 1-2 2p1", "1\t", "2\t0-1", "", ""], []),
        (["3 1 2 S", "1 1 1 S", "1 2 3", "1 3 2 P"], []),
        (["0001 1 1 S", "1 2 3", "1 3 2 P 0.5", "2 0 4 S", "", "3 1 2 S"], []),
    ],
)
def test_sure_and_possible_links_count_as_och_and_ney_define(aer, tmp_path, gold, flags):
    rates = aer("-", write(tmp_path / "gold", gold), *flags, stdin=b"0-0 2-1 2-2 0-0\n1-1\n0-1\n\n")
    assert rates == pytest.approx({"aer": 100 * (1 - 5 / 8), "precision": 60, "recall": 200 / 3})


@pytest.mark.parametrize(
    ("links", "gold", "flags", "message"),
    [
        (["0-0"], ["1-1"], [], "index 0 never occurs"),
        (["0-0"], ["0-0"], ["--gold-base", 1], "line 1: index 0 occurs"),
        (["1-1"] * 20, ["0-0"] * 20, [], "links: index 0 never occurs"),
        (["0-1"] * 20, ["1-0"] * 20, [], "Give --gold-reversed"),
        (["0-0 1-1"] * 20, ["1-1 2-2 3-0"] * 20, [], "give --gold-base"),
        (["0-0", "0-x"], ["0-0"] * 2, [], "line 2: '0-x' is not a link"),
        (["0p0"], ["0-0"], [], "only gold links may"),
        (["0-0"], ["0p0"], [], "no sure link"),
        (["0-0"] * 3, ["0-0"] * 2, [], "has 3 lines but"),
        (["0-0"], ["1 1 1 S", "2 1 1 S"], [], "has 2 sentences but the links have 1"),
        (["0-0"], ["1 1 1 S", "1 1"], [], "line 2: not a row"),
    ],
)
def test_doubt_and_faults_are_named(refused, tmp_path, links, gold, flags, message):
    files = write(tmp_path / "links", links), write(tmp_path / "gold", gold)
    assert message in refused("aer", *files, *flags)


def test_a_stated_direction_is_believed(aer, tmp_path):
    files = write(tmp_path / "links", ["0-1"] * 20), write(tmp_path / "gold", ["1-0"] * 20)
    assert aer(*files, "--no-gold-reversed")["aer"] == 100
    assert aer(*files, "--gold-reversed")["aer"] == 0


def test_three_spellings_of_the_trial_gold_give_one_score(aer, refused, data_dir, tmp_path):
    trial = data_dir / "wpt03-trial"
    lines = (data_dir / "hansards" / "dev.gold").read_text().splitlines()[:37]
    links = write(tmp_path / "links", ["0-0 1-1 2-2 3-5 4-5 8-9"] * 37)
    expected = aer(links, write(tmp_path / "gold", lines), "--gold-base", 1)
    assert 0 < expected["aer"] < 100
    assert aer(links, trial / "trial.wa") == expected
    assert aer(links, trial / "trial.jhu.a", "--gold-reversed") == expected


@pytest.mark.parametrize(
    ("how", "known", "tolerance"),
    [
        ("intersection", 34.33, 0.005),
        ("union", 34.94, 0.005),
        ("grow-diag", 31.96, 0.3),
        ("grow-diag-final", 33.93, 0.3),
        ("grow-diag-final-and", 32.11, 0.3),
    ],
)
def test_romanian_links_have_their_known_rates(eal, aer, refused, data_dir, how, known, tolerance):
    folder = data_dir / "roen"
    gold = folder / "test.gold", "--gold-base", 1
    assert aer(folder / "forward.links", *gold)["aer"] == pytest.approx(33.80, abs=0.005)
    command = "symmetrize", folder / "forward.links", folder / "reverse-en-ro.links", "--how", how
    assert "Give --swap-reverse" in refused(*command)
    joined = eal(*command, "--swap-reverse").out.encode()
    assert aer("-", *gold, stdin=joined)["aer"] == pytest.approx(known, abs=tolerance)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("intersection", "0-0 2-2"),
        ("union", "0-0 0-2 1-1 2-2 2-5 7-7"),
        ("grow-diag", "0-0 1-1 2-2"),
        ("grow-diag-final", "0-0 1-1 2-2 2-5 7-7"),
        ("grow-diag-final-and", "0-0 1-1 2-2 7-7"),
    ],
)
def test_each_heuristic_adds_its_own_links(eal, tmp_path, how, expected):
    forward = write(tmp_path / "forward", ["", "0-0 1-1 2-2 2-5", ""])
    reverse = write(tmp_path / "reverse", ["", "7-7 2-2 0-2 0-0", ""])
    assert eal("symmetrize", forward, reverse, "--how", how).out == f"\n{expected}\n\n"


def test_growing_equals_sweeping_all_candidates_until_none_is_added():
    def by_sweeps(forward, reverse):
        links, size = forward & reverse, -1
        while size < (size := len(links)):
            for i, j in sorted(forward ^ reverse):
                free = i not in {a for a, _ in links} or j not in {b for _, b in links}
                if free and any(max(abs(a - i), abs(b - j)) == 1 for a, b in links):
                    links.add((i, j))
        return links

    rng = random.Random(0)
    for _ in range(300):
        pair = [{(rng.randrange(8), rng.randrange(8)) for _ in range(12)} for _ in range(2)]
        assert symmetrize.symmetrize(*pair, "grow-diag") == by_sweeps(*pair)


def test_a_diagonal_that_grows_from_its_end_visits_each_link_a_few_times(monkeypatch):
    visits, pop = [], symmetrize.heapq.heappop
    monkeypatch.setattr(symmetrize.heapq, "heappop", lambda due: visits.append(1) or pop(due))
    diagonal = {(n, n) for n in range(4000)}
    assert symmetrize.symmetrize(diagonal, {(3999, 3999)}, "grow-diag") == diagonal
    assert 3999 <= len(visits) <= 8000


def test_csv_reads_every_row_of_a_lexicon_and_none_is_a_formula(eal, tmp_path):
    words = ['"', "-", "-ing", "=1+1", "@a", 'a"b']
    text, links = write(tmp_path / "text", words), write(tmp_path / "links", ["0-0"] * 6)
    _, *rows = csv.reader(eal("lexicon", text, text, links).out.splitlines(), delimiter="\t")
    assert [row[0] for row in rows] == ['"', "-", "'-ing", "'=1+1", "'@a", 'a"b']


def test_links_that_count_no_break_spaces_get_that_cause(eal, refused, tmp_path):
    files = (
        write(tmp_path / "de", ["Nummer\xa047 läuft"]),
        write(tmp_path / "en", ["number 47 runs"]),
    )
    assert "no-break spaces too" in refused("lexicon", *files, "-", stdin=b"0-0 1-1 2-2")
    assert "links shift in line 1" in eal("lexicon", *files, "-", stdin=b"0-0 1-1").err


def test_a_pair_of_too_many_different_words_is_refused_at_once(refused, tmp_path):
    text = write(tmp_path / "text", ["a", " ".join(f"w{n}" for n in range(4000))])
    assert "line 2 has 4,000 and 4,000 different" in refused(
        "align", text, text, "--method", "ibm1"
    )


def test_the_lexicon_counts_linked_words(eal, refused, tmp_path):
    source = write(tmp_path / "de", ["das Haus", "das \u3000 a\tb", "", "das"])
    target = write(tmp_path / "en", ["the house", "that  c", "x", "the"])
    links = write(tmp_path / "links", ["0-0 1-1", "0-0 2-1", "", "0-0"])
    rows = [row.split("\t") for row in eal("lexicon", source, target, links).out.splitlines()]
    assert rows[1:] == [
        ["Haus", "house", "1", "1", "1"],
        [r"a\tb", "c", "1", "1", "1"],
        ["das", "the", "2", "0.666667", "1"],
        ["das", "that", "1", "0.333333", "1"],
    ]
    assert len(eal("lexicon", source, target, links, "--min-count", 2).out.splitlines()) == 2
    outside = refused("lexicon", source, target, "-", stdin=b"5-0\n\n\n\n")
    assert "line 1: 5-0 lies outside a pair of 2 and 2 words" in outside
    assert "has 4 lines but standard input has 1" in refused(
        "lexicon", source, target, "-", stdin=b"5-0\n"
    )


def test_index_0_is_no_word_only_where_that_fits(eal, refused, tmp_path):
    pairs = synthetic.generate(40)
    links = write(tmp_path / "links", [pair.links for pair in pairs])
    true = [[tuple(map(int, link.split("-"))) for link in pair.links.split()] for pair in pairs]

    def rows(base):
        return [f"{n} {i + base} {j + base} S" for n, pair in enumerate(true, 1) for i, j in pair]

    from_zero = write(tmp_path / "zero.wa", rows(0))
    assert "Give --gold-base 0" in refused("aer", links, from_zero)
    assert eal("aer", links, from_zero, "--gold-base", 0).out.startswith("AER 0.00")
    assert eal("aer", links, write(tmp_path / "one.wa", ["1 0 3 S", *rows(1)])).out.startswith(
        "AER 0.00"
    )
    lines = [" ".join(["0-3", *(f"{i + 1}-{j + 1}" for i, j in pair)]) for pair in true]
    assert eal("aer", links, write(tmp_path / "gold", lines), "--gold-base", 1).out.startswith(
        "AER 0.00"
    )
    assert "index 0 occurs" in refused("aer", links, links, "--gold-base", 1)

import json
from collections import Counter

import pytest
import torch

from eal_nmt.alignment import ibm
from eal_nmt.data import synthetic
from tests.nmt.support import write


def chances(sources, targets, method, direction=0):
    """The trained table as {(source word, target word): chance}."""
    table = ibm.train(ibm.encode(sources, "source"), ibm.encode(targets, "target"), method)
    words = [[None, *dict.fromkeys(" ".join(side).split())] for side in (sources, targets)]
    return {
        (words[0][key >> 32], words[1][key & 0xFFFFFFFF]): float(chance[direction])
        for key, chance, _ in table[table["key"] != 0]
    }


@pytest.mark.parametrize(
    ("iterations", "expected"),
    [
        (1, [0.5, 0.25, 0.25, 0.5, 0.5]),
        (2, [0.6364, 0.1818, 0.1818, 0.4286, 0.5714]),
        (3, [0.7479, 0.1208, 0.1313, 0.3466, 0.6534]),
    ],
)
def test_em_follows_the_textbook_table(iterations, expected):
    german, english = ["das haus", "das buch", "ein buch"], ["the house", "the book", "a book"]
    pairs = ["das the", "das book", "das house", "haus the", "haus house"]
    pairs += ["buch book", "buch the", "buch a", "ein book", "ein a"]
    table = chances(german, english, ibm.Method(iterations, null=0.0))
    assert [table[tuple(pair.split())] for pair in pairs] == pytest.approx(expected * 2, abs=5e-5)


def plain_em(given_lines, made_lines, method):
    """One direction, as the papers write it."""

    def mass(count):
        if not method.sparsity:
            return count
        return torch.tensor(count, dtype=torch.float64).digamma().exp().item()

    table = {}
    for _ in range(method.iterations):
        counts = Counter()
        for given, made in zip(
            map(str.split, given_lines), map(str.split, made_lines), strict=True
        ):
            null = 1 / (len(given) + 1) if method.null is None else method.null
            for j, word in enumerate(made):
                away = (torch.arange(len(given)) + 0.5) / len(given) - (j + 0.5) / len(made)
                prior = [null, *((1 - null) * (-method.tension * away.abs()).softmax(0)).tolist()]
                pairs = [(other, word) for other in (None, *given)]
                weights = [p * table.get(pair, 1) for p, pair in zip(prior, pairs, strict=True)]
                for pair, weight in zip(pairs, weights, strict=True):
                    counts[pair] += weight / sum(weights)
        totals = Counter()
        for (other, _word), count in counts.items():
            totals[other] += count + method.sparsity
        table = {p: mass(n + method.sparsity) / mass(totals[p[0]]) for p, n in counts.items()}
    return {pair: chance for pair, chance in table.items() if pair[0] is not None}


@pytest.mark.parametrize("name", ibm.METHODS)
def test_both_directions_are_the_papers_em(name):
    method = ibm.METHODS[name]
    sources, targets, _ = zip(*synthetic.generate(12), strict=True)
    targets = [target.replace(" the ", " ") for target in targets]
    forward, reverse = (chances(sources, targets, method, direction) for direction in (0, 1))
    assert forward == pytest.approx(plain_em(sources, targets, method), abs=1e-4)
    reverse = {pair[::-1]: chance for pair, chance in reverse.items()}
    assert reverse == pytest.approx(plain_em(targets, sources, method), abs=1e-4)


@pytest.mark.parametrize("method", ibm.METHODS)
def test_the_true_links_are_found_and_the_same_every_time(eal, data, method):
    command = "align", data / "train.src", data / "train.tgt", "--method", method
    links = eal(*command).out
    assert eal(*command).out == links
    assert (
        json.loads(eal("aer", "-", data / "train.links", "--json", stdin=links.encode()).out)["aer"]
        < 30
    )


@pytest.mark.parametrize("method", ibm.METHODS)
def test_an_empty_side_gives_an_empty_line_and_changes_no_other(eal, data, tmp_path, method):
    sources, targets = ((data / f"train.{s}").read_text().splitlines() for s in ("src", "tgt"))
    expected = eal("align", data / "train.src", data / "train.tgt", "--method", method).out
    source = write(tmp_path / "source", ["", "new words", *sources])
    target = write(tmp_path / "target", ["the other words", " ", *targets])
    assert eal("align", source, target, "--method", method).out == "\n\n" + expected


def test_each_direction_is_what_symmetrize_takes(eal, data, tmp_path):
    command = (
        "align",
        data / "train.src",
        data / "train.tgt",
        "--method",
        "diagonal",
        "--symmetrize",
    )
    files = [write(tmp_path / d, eal(*command, d).out.splitlines()) for d in ("forward", "reverse")]
    assert eal("symmetrize", *files, "--how", "union").out == eal(*command, "union").out
    for file, side in zip(files, (1, 0), strict=True):
        for line in file.read_text().splitlines():
            pickers = [link.split("-")[side] for link in line.split()]
            assert len(pickers) == len(set(pickers))


def test_long_lines_and_odd_spaces_keep_their_indices(eal, refused, tmp_path):
    words = ["a\u200bb", "\u3000", "c\u00a0d", "▁", "\ufffd"]
    text = write(tmp_path / "text", [" ".join(words * 220), *words * 20])
    first = eal("align", text, text, "--method", "diagonal").out.splitlines()[0]
    assert first == " ".join(f"{index}-{index}" for index in range(1100))
    long = write(tmp_path / "long", ["a " * 4097])
    assert "line 1: 4,097 words" in refused("align", long, long, "--method", "ibm1")
    short = write(tmp_path / "short", ["a"])
    assert "has 101 lines but" in refused("align", text, short, "--method", "ibm1")

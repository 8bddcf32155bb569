import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
import torch

import eal_nmt
from eal_nmt.alignment.aligner import counted_words
from eal_nmt.alignment.links.gold import Gold, rates
from eal_nmt.alignment.statistical import estimation, posteriors
from eal_nmt.alignment.statistical.aligner import METHODS, Method
from eal_nmt.alignment.statistical.posteriors import BACK, JUMPS, LEFT, ON, RIGHT
from eal_nmt.alignment.statistical.vocabulary import Vocabulary
from eal_nmt.data import synthetic
from eal_nmt.data.links import parse
from tests.nmt.support import pairs_of, write


def probs_of(sources, targets, method, direction=0):
    """The trained table as {(source word, target word): prob}."""
    trained, _ = estimation.train(counted_words(sources, targets), method)
    words, (starts, entries, _) = [key[1:] for key in trained.vocabulary.numbers], trained.table
    return {
        (word, words[target]): float(prob[direction])
        for word, row in zip(words, np.split(entries, starts[1:-1]), strict=True)
        for target, prob in row[row["target"] != 0]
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
    table = probs_of(german, english, Method(iterations, null=0.0))
    assert [table[tuple(pair.split())] for pair in pairs] == pytest.approx(expected * 2, abs=5e-5)


def plain_em(conditioning_lines, emitted_lines, method):
    """One direction, as the papers write it."""

    def mass(count):
        if not method.sparsity:
            return count
        return torch.tensor(count, dtype=torch.float64).digamma().exp().item()

    table = {}
    for _ in range(method.iterations):
        counts = Counter()
        for conditioning, emitted in zip(
            map(str.split, conditioning_lines), map(str.split, emitted_lines), strict=True
        ):
            null = 1 / (len(conditioning) + 1) if method.null is None else method.null
            for j, word in enumerate(emitted):
                away = (torch.arange(len(conditioning)) + 0.5) / len(conditioning) - (
                    j + 0.5
                ) / len(emitted)
                prior = [null, *((1 - null) * (-method.tension * away.abs()).softmax(0)).tolist()]
                pairs = [(other, word) for other in (None, *conditioning)]
                weights = [p * table.get(pair, 1) for p, pair in zip(prior, pairs, strict=True)]
                for pair, weight in zip(pairs, weights, strict=True):
                    counts[pair] += weight / sum(weights)
        totals = Counter()
        for (other, _word), count in counts.items():
            totals[other] += count + method.sparsity
        table = {p: mass(n + method.sparsity) / mass(totals[p[0]]) for p, n in counts.items()}
    return {pair: prob for pair, prob in table.items() if pair[0] is not None}


@pytest.mark.parametrize("name", ["ibm1", "diagonal"])
def test_both_directions_are_the_papers_em(name):
    method = METHODS[name]
    sources, targets, _ = zip(*synthetic.generate(12), strict=True)
    sources = [source.lower() for source in sources]
    targets = [target.lower().replace(" the ", " ") for target in targets]
    forward, reverse = (probs_of(sources, targets, method, direction) for direction in (0, 1))
    assert forward == pytest.approx(plain_em(sources, targets, method), abs=1e-4)
    reverse = {pair[::-1]: prob for pair, prob in reverse.items()}
    assert reverse == pytest.approx(plain_em(targets, sources, method), abs=1e-4)


@pytest.mark.parametrize(("emitted", "conditioning"), [(1, 1), (4, 3), (3, 9), (3, 13), (2, 21)])
def test_the_hmms_posteriors_and_jumps_are_those_of_summing_over_every_alignment(
    emitted, conditioning
):
    random = np.random.default_rng(emitted * conditioning)
    emissions, weights = (
        random.random((emitted, conditioning), np.float32),
        random.random((conditioning + 1, JUMPS)),
    )
    null = random.random(emitted)

    def kind(jump):
        return LEFT if jump < -BACK else RIGHT if jump > ON else jump + BACK

    def move(place, to):
        kinds = Counter(kind(other - place) for other in range(1, conditioning + 2))
        jump = kind(to - place)
        return weights[place, jump] / kinds[jump] / weights[place, [*kinds]].sum()

    linked, jumps = np.zeros((emitted, conditioning + 1)), np.zeros_like(weights)
    for path in itertools.product(range(conditioning + 1), repeat=emitted):  # 0 is NULL
        steps = list(itertools.pairwise([0, *filter(None, path), conditioning + 1]))
        words = [0.8 * emissions[j, to - 1] if to else 0.2 * null[j] for j, to in enumerate(path)]
        prob = np.prod(words) * np.prod([move(*step) for step in steps])
        linked[range(emitted), path] += prob
        for place, to in steps:
            jumps[place, kind(to - place)] += prob
    total, moves = linked[0].sum(), weights.astype(np.float32)
    posteriors.forward_backward(emissions, null, moves, 0.2)
    np.testing.assert_allclose(np.column_stack([null, emissions]), linked / total, atol=1e-5)
    np.testing.assert_allclose(moves, jumps / total, atol=1e-5)


def test_the_default_is_the_hmm_and_it_aligns_best(eal, data):
    files, gold = (data / "train.src", data / "train.tgt"), data / "train.links"
    links = {method: eal("align", *files, "--method", method).out for method in METHODS}
    assert eal("align", *files).out == links["hmm"]
    errors = {
        method: json.loads(eal("aer", "-", gold, "--json", stdin=text.encode()).out)["aer"]
        for method, text in links.items()
    }
    assert errors["hmm"] < min(errors["diagonal"], errors["ibm1"])


def test_the_hmm_learns_real_links_from_248_pairs(data_dir, tmp_path, eal):
    folder = data_dir / "roen"
    ours = write(
        tmp_path / "links", eal("align", folder / "test.ro", folder / "test.en").out.splitlines()
    )
    assert eal_nmt.aer(ours, folder / "test.gold", gold_base=1).aer < 40


@pytest.mark.parametrize("method", METHODS)
def test_the_number_of_threads_changes_no_bit(eal, data, tmp_path, method, monkeypatch):
    monkeypatch.setattr(estimation, "_LINES_AT_ONCE", 7)
    monkeypatch.setattr("eal_nmt.alignment.statistical.aligner._CELLS_AT_ONCE", 500)
    command = "align", data / "train.src", data / "train.tgt", "--method", method
    one, many = (eal(*command, "--threads", n, "--save", tmp_path / n).out for n in "15")
    assert one == many
    assert (tmp_path / "1").read_bytes() == (tmp_path / "5").read_bytes()


@pytest.mark.parametrize(("name", "pairs", "expected"), [
    ("hmm", 0, 5), ("hmm", 200_000, 5), ("hmm", 300_000, 3), ("hmm", 10**7, 2), ("ibm1", 10**7, 5),
])  # fmt: skip
def test_only_the_hmms_start_is_shorter_on_a_large_text(name, pairs, expected):
    assert estimation._first_iterations(METHODS[name], pairs) == expected


@pytest.mark.parametrize("seed", range(5))
def test_each_word_gets_its_ids_whatever_it_holds(seed):
    draw, vocabulary = random.Random(seed), Vocabulary((2,))

    def words():
        return "".join(draw.choices("ab é猫\t\n\0 ", k=draw.randrange(12))).split(" ")

    blocks = [[(words(), words()) for _ in range(count)] for count in (0, 1, 3, 200)]
    for block, sides in zip(blocks, vocabulary.encode(blocks), strict=True):
        for side, (ids, offsets) in enumerate(sides):
            expected = [list(map(vocabulary.ids, pair[side])) for pair in block]
            assert [ids[a:b].tolist() for a, b in itertools.pairwise(offsets)] == expected


def test_the_score_tells_mismatched_pairs_and_no_line_shifts(eal, data, tmp_path):
    sources, targets = map(list, zip(*pairs_of(data), strict=True))
    targets[:15] = targets[1:15] + targets[:1]
    files = (
        write(tmp_path / "s", [*sources, "", "a b"]),
        write(tmp_path / "t", [*targets, "b", "A b."]),
    )
    assert eal("align", *files, "--scores", tmp_path / "scores").out == eal("align", *files).out
    scores = np.loadtxt(tmp_path / "scores")
    assert (len(scores), *scores[150:], scores.max() <= 1) == (152, 0, 0, True)
    assert (scores[15:150, None] > scores[:15]).mean() > 0.97


@pytest.mark.parametrize("method", METHODS)
def test_case_and_clinging_punctuation_change_no_link(eal, data, tmp_path, method):
    def raw(line, number):
        forms = ("{}", "„{}“", "{},", "({}).", "{}")
        words = (w.upper() if n % 3 else w for n, w in enumerate(line.split(), number))
        return " ".join(
            forms[n % 5].format(w) if w.isalpha() else w for n, w in enumerate(words, number)
        )

    files = data / "train.src", data / "train.tgt"
    messy = [
        write(
            tmp_path / path.name,
            [raw(line, n) for n, line in enumerate(path.read_text().splitlines())],
        )
        for path in files
    ]
    assert (
        eal("align", *messy, "--method", method).out == eal("align", *files, "--method", method).out
    )


def test_unseen_words_are_linked_by_their_stems_their_spelling_or_their_place(data):
    aligner = eal_nmt.train_aligner((data / "train.src", data / "train.tgt"))
    sources, targets = zip(*pairs_of(data), strict=True)
    truth = [parse(line, "", 0) for line in (data / "train.links").read_text().splitlines()]
    gold = [Gold(links, links) for links in truth]
    known = rates(aligner.align(sources, targets), gold).aer
    inflected = [" ".join(f"{w}zz" if len(w) > 3 else w for w in s.split()) for s in sources]
    assert rates(aligner.align(inflected, targets), gold).aer < known + 5
    assert aligner.align(["Qux Zork 4711"], ["4711 Qux Zork"]) == [{(0, 1), (1, 2), (2, 0)}]
    linked = 0
    for source, target, links in zip(sources, targets, truth, strict=True):
        (i, j), words = sorted(links)[len(links) // 2], (source.split(), target.split())
        words[0][i], words[1][j] = "qqqq", "xxxx"
        linked += (i, j) in aligner.align([" ".join(words[0])], [" ".join(words[1])])[0]
    assert linked > 0.8 * len(truth)


def test_a_text_with_no_whole_pair_has_only_empty_lines(eal, tmp_path):
    assert (
        eal("align", write(tmp_path / "s", ["a", ""]), write(tmp_path / "t", ["", "b"])).out
        == "\n\n"
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_true_links_are_found_and_the_same_every_time(eal, data, method):
    command = "align", data / "train.src", data / "train.tgt", "--method", method
    links = eal(*command).out
    assert eal(*command).out == links
    assert (
        json.loads(eal("aer", "-", data / "train.links", "--json", stdin=links.encode()).out)["aer"]
        < 30
    )


@pytest.mark.parametrize("method", METHODS)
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
    links = parse(eal("align", text, text).out.splitlines()[0], "", 0)
    assert {(0, 0), (1099, 1099)} < links
    assert all((i - j) % 5 == 0 for i, j in links)
    long = write(tmp_path / "long", ["a " * 4097])
    assert "line 1: 4,097 words" in refused("align", long, long, "--method", "ibm1")
    short = write(tmp_path / "short", ["a"])
    assert "has 101 lines but" in refused("align", text, short, "--method", "ibm1")


def test_a_long_line_beside_an_empty_one_is_refused_before_any_output(refused, tmp_path):
    source = write(tmp_path / "source", ["a"] * 40_000 + ["a " * 4097, "a"])
    target = write(tmp_path / "target", ["b"] * 40_000 + ["", "b"])
    assert "line 40001: 4,097 words" in refused("align", source, target, "--method", "ibm1")


def test_the_training_text_is_cut_into_words_once(data, monkeypatch):
    cut = []
    monkeypatch.setattr("eal_nmt.alignment.aligner.split_words", lambda s: cut.append(s) or [s])
    assert len(list(eal_nmt.align((data / "train.src", data / "train.tgt")))) == len(cut) / 2 == 150


def test_a_small_text_gets_a_note_on_encoders(eal, data, monkeypatch):
    command = "align", data / "train.src", data / "train.tgt"
    assert "--model sentence-transformers/LaBSE" in eal(*command).err
    monkeypatch.setattr("eal_nmt.alignment.pipeline._SMALL_TEXT", 149)
    assert "LaBSE" not in eal(*command).err


def test_raw_text_gives_the_same_links_as_character_spans(eal, data):
    command = "align", data / "train.src", data / "train.tgt"
    records = map(json.loads, eal(*command, "--format", "jsonl").out.splitlines())
    for record, line in zip(records, eal(*command).out.splitlines(), strict=True):
        numbered = {
            tuple(record[side].count(" ", 0, link[side][0]) for side in ("source", "target"))
            for link in record["links"]
        }
        assert numbered == parse(line, "", 0)

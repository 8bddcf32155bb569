"""Rescoring, ensembles, sampling, the noisy channel, links and pipes."""

import math
import os
import select
import shutil
import subprocess
from collections import Counter

import pytest
import torch

import eal_nmt
from eal_nmt.batch import EOS
from eal_nmt.cli import main
from eal_nmt.data.subwords import Subwords
from eal_nmt.decoding.scorer import Ensemble, Sampler, Sampling
from eal_nmt.decoding.search import beam_search
from tests.nmt.support import launch, pairs_of, train_arguments, write


def train(*arguments, **settings):
    assert main(list(map(str, train_arguments(*arguments, **settings)))) == 0
    return arguments[1]


@pytest.fixture(scope="module")
def reverse(data, tmp_path_factory):
    """From target to source, with subwords of its own."""
    sides = [(f"--{n}", data / f"{n}.tgt", data / f"{n}.src") for n in ("train", "valid")]
    run = tmp_path_factory.mktemp("reverse") / "run"
    return train(data, run, *sides[0], *sides[1], "--max-updates", 100, data__subwords=390)


@pytest.fixture
def lines(data):
    return [source for source, _ in pairs_of(data, "test")]


def n_best(eal, lines, *options):
    out = eal("translate", *options, stdin="\n".join(lines).encode()).out
    return [
        (int(n), float(score), *rest)
        for n, score, *rest in (r.split("\t") for r in out.splitlines())
    ]


@pytest.mark.parametrize("options", [(), ("--sample", "--top-k", 3)])
def test_rescoring_gives_the_searchs_own_score(eal, trained, lines, tmp_path, monkeypatch, options):
    searched, decode = {}, Subwords.decode

    def spy(self, ids):
        searched[decode(self, ids)] = " ".join(self.pieces[n] for n in [*ids, EOS])
        return decode(self, ids)

    monkeypatch.setattr(Subwords, "decode", spy)
    found = n_best(
        eal, lines, trained, "--n-best", 2, "--length-penalty", 1, "--whole-lines", *options
    )
    corpus = write(tmp_path / "pairs.tsv", (f"{lines[n - 1]}\t{text}" for n, _, text in found))
    rows = [row.split("\t") for row in eal("rescore", trained, corpus).out.splitlines()]
    both = zip(rows, found, strict=True)
    gaps = [
        abs(float(row[0]) - score) for row, (_, score, text) in both if row[3] == searched[text]
    ]
    assert len(gaps) >= 2  # The search spells the others in other subwords.
    assert max(gaps) < 1e-4
    for mean, total, each, tokens in rows:
        scores = list(map(float, each.split()))
        assert (len(scores), tokens[-4:]) == (len(tokens.split()), "</s>")
        assert (sum(scores), sum(scores) / len(scores)) == pytest.approx(
            (float(total), float(mean)), abs=2e-3
        )


def test_a_pairs_score_is_its_own_and_no_row_shifts(eal, refused, trained, data, tmp_path):
    sources, targets = map(list, zip(*pairs_of(data)[:40], strict=True))
    model = eal_nmt.load(trained)
    together = model.rescore(["", *sources, "a"], ["a", *targets, ""])
    assert model.rescore(sources[:1], targets[:1])[0].total == pytest.approx(
        together[1].total, abs=1e-4
    )
    assert (len(together), together[-1].tokens) == (42, ["</s>"])
    shifted = model.rescore(sources, targets[1:] + targets[:1])
    assert sum(row.total for row in shifted) < sum(row.total for row in together[1:-1])
    assert "other direction" in refused("rescore", trained, data / "train.tgt", data / "train.src")
    long = write(tmp_path / "long", ["a", "狗" * 3000])
    assert "line 2 of" in refused("rescore", trained, long, long)


class Fixed:
    """Gives the same probs at the first step, and then EOS."""

    def __init__(self, *probs):
        self.rows = [torch.tensor([0, 0, 0, 0, *probs]), torch.eye(4 + len(probs))[EOS]]

    def log_probabilities(self, tokens):
        return self.rows.pop(0).log().repeat(len(tokens), 1)

    def select(self, *_):
        pass


def test_an_ensemble_takes_the_mean_of_the_probabilities():
    mean = Ensemble([Fixed(0.9, 0.1), Fixed(0.5, 0.5), Fixed(0.1, 0.9)])
    assert mean.log_probabilities(torch.zeros(1)).exp()[0, 4:].tolist() == pytest.approx([0.5, 0.5])


def test_runs_translate_together_if_they_share_their_subwords(
    eal, refused, trained, reverse, data, lines, tmp_path
):
    alone = n_best(eal, lines, trained, "--n-best", 2)
    copy = shutil.copytree(trained, tmp_path / "copy")
    assert n_best(eal, lines, trained, copy, "--n-best", 2) == [
        pytest.approx(r, abs=2e-4) for r in alone
    ]
    other = train(
        data, tmp_path / "other", "--max-updates", 20, "--subwords", trained / "subwords.model"
    )
    both = n_best(eal, lines, trained, other, "--n-best", 2)
    assert both != alone
    assert [r[2] for r in both] == [r[2] for r in n_best(eal, lines, other, trained, "--n-best", 2)]
    assert "has other subwords" in refused("translate", trained, reverse, stdin=b"vata\n")
    backwards = "--train", data / "train.tgt", data / "train.src", "--max-updates", 1
    train(data, tmp_path / "back", *backwards, "--subwords", trained / "subwords.model")
    assert "other direction" in refused("translate", trained, tmp_path / "back", stdin=b"vata\n")


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"temperature": 1e-4}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4 / 7, 0, 3 / 7]),
    ],
)
def test_samples_have_the_shares_that_were_asked_for(how, expected):
    draws = ((torch.arange(1000.0) + 0.5) / 1000)[:, None].repeat(1, 2)
    probs = 0.05, 0.2, 0.1, 0.15, 0.5  # The last is banned.
    limits, banned = torch.full((1000,), 9), torch.tensor([8])
    sampler = Sampler(Fixed(*probs), limits, banned, draws, Sampling(**how))
    found = [one for [one] in beam_search(sampler, limits, banned, 1, 0)]
    counts = Counter(own.ids[0] for own in found)
    assert [counts[token] / 1000 for token in range(4, 8)] == pytest.approx(expected, abs=2e-3)
    assert found[500].score == pytest.approx(math.log(probs[found[500].ids[0] - 4]))


def test_a_lines_sample_follows_from_the_seed_and_not_from_its_batch(trained, lines):
    model = eal_nmt.load(trained)
    drawn = model.translate(lines, sample=True)
    assert drawn == [model.translate([line], sample=True)[0] for line in lines]
    assert drawn == model.translate(lines[::-1], sample=True, batch_tokens=30)[::-1]
    assert drawn != model.translate(lines, sample=True, seed=2)
    assert len(set(model.translate(lines[:1] * 4, sample=True))) > 2
    assert model.translate(lines, sample=True, top_k=1) == model.translate(lines, beam=1)
    hot = model.translate(["", *lines], sample=True, temperature=100)
    assert [len(text.splitlines()) for text in hot] == [0] + [1] * 6


def test_the_channel_adds_the_reverse_models_score_and_ranks_by_the_sum(
    eal, refused, trained, reverse, lines
):
    options = trained, "--n-best", 4, "--length-penalty", 0, "--whole-lines"
    direct = n_best(eal, lines, *options)
    back = eal_nmt.load(reverse).rescore([r[2] for r in direct], [lines[r[0] - 1] for r in direct])
    sums = [
        (n, score + 20 * own.total, text)
        for (n, score, text), own in zip(direct, back, strict=True)
    ]
    found = n_best(eal, lines, *options, "--reverse-model", reverse, "--reverse-weight", 20)
    assert found == [
        pytest.approx(row, abs=1e-2) for row in sorted(sums, key=lambda r: (r[0], -r[1]))
    ]
    assert [row[2] for row in found] != [row[2] for row in direct]
    stdin = "\n".join(lines).encode()
    assert "from the target into" in refused(
        "translate", trained, "--reverse-model", trained, stdin=stdin
    )


def test_options_that_would_be_ignored_are_refused(refused, trained):
    for options, message in {
        ("--top-k", 5): "goes with --sample",
        ("--reverse-weight", 0): "goes with --reverse-model",
        ("--reverse-model", trained, "--beam", 1): "--beam 2 or more",
        ("--sample", "--temperature", 0): "temperature must be",
        ("--sample", "--top-p", "nan"): "--top-p must be",
    }.items():
        assert message in refused("translate", trained, *options, stdin=b"vata\n")


def test_links_are_those_of_eal_align_and_count_from_the_lines_start(eal, trained, lines, tmp_path):
    stdin = "\n".join([*lines, f"{lines[0]}  {lines[1]}", "", "20 48"]).encode()
    texts, links = zip(
        *(
            row.split("\t")
            for row in eal("translate", trained, "--links", stdin=stdin).out.splitlines()
        ),
        strict=True,
    )
    assert list(texts) == eal("translate", trained, stdin=stdin).out.splitlines()
    files = write(tmp_path / "s", lines), write(tmp_path / "t", texts[:6])
    assert (
        list(links[:6])
        == eal("align", *files, "--model", trained, "--reading", "combined").out.splitlines()
    )
    m, n = len(lines[0].split()), len(texts[0].split())
    moved = (map(int, link.split("-")) for link in links[1].split())
    assert links[6:] == (
        " ".join([links[0], *(f"{m + i}-{n + j}" for i, j in moved)]),
        "",
        "0-0 1-1",
    )
    ranked = n_best(eal, lines, trained, "--links", "--n-best", 2)
    assert [row[2:] for row in ranked[::2]] == list(zip(texts[:6], links, strict=False))


def test_a_pipe_is_answered_line_by_line(eal, trained, lines):
    expected = eal("translate", trained, stdin="\n".join(lines).encode()).out.splitlines()
    process = launch("translate", trained, stdin=subprocess.PIPE)
    try:
        for line, answer in zip(["", *lines[:2]], ["", *expected], strict=False):
            print(line, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline() == f"{answer}\n"
        assert process.communicate("\n".join(lines), 120)[0].splitlines() == expected
    finally:
        process.kill()
    assert process.returncode == 0


@pytest.fixture
def piped():
    opened = []

    def pipe(content):
        reading, writing = os.pipe()
        os.write(writing, content)
        os.close(writing)
        opened.append(reading)
        return f"/dev/fd/{reading}"

    yield pipe
    list(map(os.close, opened))


def test_a_pipe_is_read_as_a_file_is(eal, refused, trained, lines, piped, tmp_path):
    def command(content):
        return "translate", trained, "--input", piped(content.encode(errors="surrogateescape"))

    expected = eal(*command(lines[0])).out
    for content in (f"\ufeff{lines[0]}\r\n", f'{{"source": "{lines[0]}", "target": "a"}}\n'):
        assert eal(*command(content)).out == expected
    assert "has tabs in most lines" in refused(*command("a b\tc d\n"))
    assert "is empty" in refused(*command(""))
    assert "line 2: byte 1" in refused(*command("vata\n\udcff\n"), "--output", tmp_path / "out")
    assert not list(tmp_path.iterdir())

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import eal_nmt
from eal_kernels import reference
from eal_nmt.alignment.aligner import counted_words
from eal_nmt.alignment.interface import links_where
from eal_nmt.alignment.links.gold import Gold, rates
from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.alignment.neural.attention import by_word
from eal_nmt.alignment.neural.base import Sentence
from eal_nmt.alignment.neural.extraction import SoftAlignment, extract_links
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.batch import BOS, EOS
from eal_nmt.data import links as pharaoh
from eal_nmt.data.subwords import WORD_START
from eal_nmt.settings import Settings
from tests.nmt.support import SMALL, train_arguments, write

READINGS = ["shift", "plain", "transposed", "combined"]


@pytest.fixture(scope="module")
def model(trained):
    return eal_nmt.load(trained, device="cpu")


def texts(data, name="test"):
    return [(data / f"{name}.{side}").read_text().splitlines() for side in ("src", "tgt")]


def parsed(out):
    return [pharaoh.parse(line, None, 0) for line in out.split("\n")[:-1]]


def linked(weights, source, target, reading):
    sides = (Sentence.of_words([[0] * n for n in lengths]) for lengths in (source, target))
    pooled = by_word(np.array(weights), *sides, reading)
    return extract_links([SoftAlignment(pooled, reading)])


def test_eos_never_takes_a_link():
    assert linked([[0.3], [0.1], [0.6]], [1, 1], [1], "plain").links == {(0, 0)}
    assert linked([[0.3, 0.1, 0.6]], [1], [1, 1], "transposed").links == {(0, 0)}


def test_a_words_subwords_pool_their_weight():
    aligned = linked([[0.4, 0.4, 0.8], [0.3, 0.2, 0.1], [0.3, 0.4, 0.1]], [1, 2], [2, 1], "plain")
    assert aligned.probs == pytest.approx(np.array([[0.4, 0.8], [0.6, 0.2]]))
    assert aligned.links == {(1, 0), (0, 1)}


def test_the_combined_reading_links_words_that_pick_each_other():
    forward = SoftAlignment(np.array([[4.0, 1.0, 2.0], [3.0, 2.0, 1.0]]), "combined")
    assert extract_links([forward]).links == {(0, 0)}
    assert extract_links([forward], "forward").links == {(0, 0), (1, 1), (0, 2)}
    assert extract_links([forward], "reverse").links == {(0, 0), (1, 0)}
    reverse = SoftAlignment(np.array([[1.0, 0.1], [1.0, 1.0], [1.0, 1.0]]), "combined")
    assert extract_links([forward, reverse]).links == {(0, 0), (1, 1)}


@pytest.mark.parametrize(
    ("values", "update", "expected"),
    [
        ({}, 2500, (3, False)),
        ({}, 625, ("average", False)),
        ({"eal.gamma": 0.1}, 2500, ("average", False)),
        ({"eal.enabled": False}, 2500, ("average", False)),
        ({"eal.layer": 2, "train.both_ways": "all"}, 2500, (2, True)),
        ({"train.both_ways": 1000}, 1000, (3, True)),
        ({"train.both_ways": 1000}, 1500, (3, False)),
    ],
)
def test_the_default_reading_suits_the_best_weights(model, values, update, expected):
    reading = choose_reading(replace(model.record, settings=Settings.from_values(values)), update)
    assert (reading.name, reading.layer, reading.both_ways) == ("hmm", *expected)


@pytest.mark.parametrize("layer", [1, 2, "average"])
def test_each_reading_follows_its_definition(model, layer):
    subwords, network = model.trained.subwords, model.trained.model
    words = [p[1:] for p in subwords.pieces if p.startswith(WORD_START) and len(p) > 3][-20:]
    words = [word for word in words if len(subwords.encode([word])[0]) == 1]
    source, target = " ".join(words[:3]), " ".join(words[3:8])
    x, y = subwords.encode([source, target])
    embedded = (network.embed(torch.tensor([ids])) for ids in ([*x, EOS], [BOS, *y]))
    layers = network(*embedded, torch.ones(1, 4, dtype=torch.bool)).cross_attention
    layers = layers if layer == "average" else [layers[layer - 1]]
    plain = sum((torch.einsum("bnhd,bmhd->hmn", q, k) / 4).softmax(1).mean(0) for q, k in layers)
    transposed = sum(reference.alignment_weights(q, k)[0] for q, k in layers)
    expected = {"plain": plain[:3, :5], "shift": plain[:3, 1:], "transposed": transposed[:3, :5]}
    for reading, weights in expected.items():
        [aligned] = model.aligned([source], [target], None, reading, layer)
        assert aligned.weights == pytest.approx(weights.detach().numpy() / len(layers), abs=1e-6)
    states = [
        network.encode(network.embed(torch.tensor([[*ids, EOS]])), torch.ones(1, len(ids) + 1) > 0)
        for ids in (x, y)
    ]
    cosines = torch.cosine_similarity(states[0][0, :3, None], states[1][0, None, :5], dim=2)
    combined = (transposed[:3, :5].log() + 10 * cosines).softmax(1).detach().numpy()
    [aligned] = model.aligned([source], [target], None, "combined", layer)
    assert aligned.weights == pytest.approx(combined, abs=1e-5)


@pytest.mark.parametrize("reading", READINGS)
def test_a_pair_aligns_alone_as_beside_a_longer_one(model, data, reading):
    sources, targets = texts(data)
    [alone] = model.aligned(sources[:1], targets[:1], None, reading)
    beside = model.aligned(
        [" ".join(sources), sources[0]], [" ".join(targets), targets[0]], None, reading
    )
    _, together = beside
    assert together.weights == pytest.approx(alone.weights, abs=1e-5)
    assert together.links == alone.links


@pytest.mark.parametrize(
    "odd", ["\u200b", "\ufffd", "\u3000", "a\u00a0b", WORD_START, f"a{WORD_START}b", "\t"]
)
def test_words_are_counted_by_spaces_whatever_they_hold(model, odd):
    pair = [f"{odd} kama  {odd} zo {odd}"], [f"the {odd} dog {odd}"]
    [aligned] = model.aligned(*pair, reading="plain")
    assert aligned.weights.shape == (5, 4)
    assert sorted(j for _, j in aligned.links) == [0, 1, 2, 3]
    assert sorted(i for i, _ in model.align(*pair, reading="transposed")[0]) == [0, 1, 2, 3, 4]


def test_an_empty_side_gives_one_empty_line_and_a_long_one_keeps_its_links(eal, trained, tmp_path):
    def align(pairs):
        files = [write(tmp_path / str(n), side) for n, side in enumerate(zip(*pairs, strict=True))]
        outcome = eal(
            "align", *files, "--model", trained, "--reading", "combined", "--symmetrize", "reverse"
        )
        assert outcome.err.endswith("the links are poor: line 3\n") == (len(pairs) > 1)
        return parsed(outcome.out)

    short, long = ("kama zo", "the dog"), (" ".join(["."] * 1100),) * 2
    aligned = align([short, ("", "dog"), long, ("zo", " "), short])
    assert [len(links) for links in aligned] == [2, 0, 1100, 0, 2]
    assert aligned[0] == aligned[4] == align([short])[0]


def test_a_line_past_the_limit_is_refused_before_any_output(refused, trained, tmp_path):
    text = write(tmp_path / "text", ["a", "狗 " * 3000])
    assert "line 2 has over 8,192" in refused("align", text, text, "--model", trained)


def test_a_saved_aligners_limit_holds_for_a_late_line_too(refused, trained, data, tmp_path):
    eal_nmt.train_aligner((data / "train.src", data / "train.tgt")).save(tmp_path / "saved")
    text = write(tmp_path / "text", [". " * 1500, ". " * 4097])  # The first line fills a block.
    command = "align", text, text, "--model", trained, "--aligner", tmp_path / "saved"
    assert "line 2: 4,097 words" in refused(*command)


def test_the_default_puts_the_combined_weights_through_the_hmm(model, trained, data):
    sources, targets = texts(data)
    pairs = list(counted_words(sources, targets))
    combined = model.aligned(sources, targets, reading="combined")
    rows = [weights for weights, _ in combined]
    aligner = eal_nmt.load_aligner(trained)
    for weights, [view] in zip(rows, aligner.core.read_words(pairs, 0, None), strict=True):
        assert view.weights / view.weights.sum(1, keepdims=True) == pytest.approx(weights)
    for links, probs in aligner.aligned(sources, targets):
        assert links == links_where(probs > 0.65)
        assert 0 <= probs.min() < probs.max() <= 1


def test_a_second_run_symmetrises(eal, model, trained, data):
    # Both sides are the same language, so the one run is as good as any in both directions.
    files = data / "test.src", data / "valid.src"
    sources, targets = (path.read_text().splitlines() for path in files)
    forward = model.align(sources, targets, reading="plain")
    reverse = list(map(pharaoh.swapped, model.align(targets, sources, reading="plain")))
    command = "align", *files, "--model", trained, "--reverse-model", trained, "--reading", "plain"
    assert parsed(eal(*command, "--symmetrize", "reverse").out) == reverse != forward
    grown = [symmetrize(*pair, "grow-diag") for pair in zip(forward, reverse, strict=True)]
    assert parsed(eal(*command).out) == grown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--symmetrize", "union", "--reading", "plain"], "Give --reverse-model"),
        (["--from", "de"], "Give --reverse-model"),
        (["--layer", "3"], "from 1 to 2, or average"),
        (["--reading", "joint"], "trained with --links"),
        (["--to", "de"], "leave out --to"),
        (["--method", "ibm1"], "not allowed with"),
    ],
)
def test_options_that_do_not_fit_are_refused(refused, trained, data, options, cause):
    assert cause in refused(
        "align", data / "test.src", data / "test.tgt", "--model", trained, *options
    )


def test_options_of_a_model_are_refused_with_a_method(refused, data):
    files = data / "test.src", data / "test.tgt"
    assert "go with --model" in refused("align", *files, "--method", "ibm1", "--layer", 1)


def test_files_in_the_wrong_order_or_of_unequal_length_are_refused(refused, trained, data):
    swapped = refused("align", data / "test.tgt", data / "test.src", "--model", trained)
    assert "in the other direction" in swapped
    unequal = refused("align", data / "test.src", data / "train.tgt", "--model", trained)
    assert "has 6 lines but" in unequal


def test_a_guided_head_learns_the_links_and_is_read_by_default(eal, data, tmp_path):
    settings = {"joint.weight": 1.0, "train.max_updates": 200, "train.learning_rate": 0.01}
    corpus = eal_nmt.Files(data / "train.src", data / "train.tgt", "en", data / "train.links")
    valid = corpus._replace(source=data / "valid.src", target=data / "valid.tgt", links=None)
    run, small = tmp_path / "run", SMALL | {"eal.enabled": False, "model.dropout": 0.0}
    eal_nmt.train(corpus, run, valid=valid, settings=small | settings, device="cpu")

    def aer(*options):
        links = eal("align", *corpus[:2], "--model", run, *options).out.encode()
        return json.loads(
            eal(
                "aer",
                "-",
                corpus.links,
                "--json",
                "--gold-base",
                0,
                "--no-gold-reversed",
                stdin=links,
            ).out
        )["aer"]

    assert aer() < 30 < 50 < aer("--reading", "plain", "--layer", 2)


def test_a_run_that_goes_both_ways_symmetrises_by_itself(eal, data, tmp_path):
    # Its guided head learns the links of both directions, so each must be the right way round.
    files = [data / f"train.{kind}" for kind in ("src", "tgt", "links")]
    values = {"joint__weight": 1.0, "train__both_ways": "all", "eal__enabled": "false"}
    values |= {"train__warmup": 50, "train__learning_rate": 0.02, "model__dropout": 0.0}
    eal(*train_arguments(data, tmp_path, "--links", files[2], "--max-updates", 300, **values))
    gold = [Gold(links, links) for links in parsed(files[2].read_text())]
    forward, reverse, both = (
        parsed(eal("align", *files[:2], "--model", tmp_path, *how).out)
        for how in (["--symmetrize", "forward"], ["--symmetrize", "reverse"], [])
    )
    assert max(rates(links, gold).aer for links in (forward, reverse)) < 30
    assert forward != reverse
    assert both == [symmetrize(*pair, "grow-diag") for pair in zip(forward, reverse, strict=True)]
    assert both == eal_nmt.load(tmp_path, device="cpu").align(*texts(data, "train"))

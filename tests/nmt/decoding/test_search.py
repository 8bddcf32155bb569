import itertools
import warnings

import pytest
import torch

from eal_nmt.batch import BOS, EOS, PAD
from eal_nmt.decoding import search
from eal_nmt.decoding.scorer import ModelScorer
from tests.nmt.support import FIRST_TEXT_ID, VOCABULARY, random_batch, small_objective
from tests.nmt.waits import CUDA, Waits, put_on_gpu

MARKS = torch.tensor([index for index in range(FIRST_TEXT_ID) if index != EOS])


@pytest.fixture(params=["pre", "post"])
def model(request, monkeypatch):
    monkeypatch.setattr(search, "_BLOCK", 3)  # so that even 40 words make many blocks
    model = small_objective(model__norm=request.param).model.eval().requires_grad_(False)
    # Untrained, a tied model repeats its input and never ends. This makes it less sure.
    model.embedding.weight.mul_(0.3)[EOS].mul_(4)
    return model


def beam_search(model, source, *arguments, **options):
    return search.beam_search(ModelScorer(model, source), *arguments, **options)


def log_probs(model, source, ids):
    """The whole model with no cache: [len(ids) + 1, V]."""
    source = source[source != PAD][None]
    target = model.embed(torch.tensor([[BOS, *ids]]))
    states = model(model.embed(source), target, source != PAD).states[0]
    return (states @ model.embedding.weight.T).log_softmax(1)


def score(model, source, ids, penalty=0.6):
    total = log_probs(model, source, ids)[range(len(ids) + 1), [*ids, EOS]].sum().item()
    return total / (len(ids) + 1) ** penalty


@pytest.mark.parametrize("penalty", [0.0, 0.6, 2.0])
def test_a_wide_beam_ranks_all_translations_as_the_model_does(model, penalty):
    source, words = random_batch([(4, 1)]).source, [10, 11, 39]
    banned = torch.tensor([index for index in range(VOCABULARY) if index not in (*words, EOS)])
    every = [list(ids) for n in (1, 2, 3) for ids in itertools.product(words, repeat=n)]
    expected = sorted(((score(model, source[0], ids, penalty), ids) for ids in every), reverse=True)
    [found] = beam_search(model, source, torch.tensor([3]), banned, len(every), penalty)
    assert [h.ids for h in found] == [ids for _, ids in expected]
    assert [h.score for h in found] == pytest.approx([value for value, _ in expected], abs=1e-4)


def plain_beam_search(model, source, limit, beam, penalty):
    live, ended = [(0.0, [])], []
    for length in range(1, limit + 2):
        words = [EOS] * (length > 1) + list(range(FIRST_TEXT_ID, VOCABULARY)) * (length <= limit)
        candidates = []
        for total, ids in live:
            log_p = log_probs(model, source, ids)[-1].tolist()
            candidates += [(total + log_p[word], [*ids, word]) for word in words]
        candidates.sort(reverse=True)
        ended += [(t / length**penalty, ids[:-1]) for t, ids in candidates[:beam] if ids[-1] == EOS]
        ended = sorted(ended, reverse=True)[:beam]
        live = [candidate for candidate in candidates if candidate[1][-1] != EOS][:beam]
        if not live or (len(ended) == beam and live[0][0] / length**penalty <= ended[-1][0]):
            return [ids for _, ids in ended]


@pytest.mark.parametrize("penalty", [0.6, 1.5])
def test_the_search_stops_when_no_beam_leads_the_ended_ones(model, penalty):
    model.embedding.weight[EOS] *= 0.6
    source = random_batch([(length, 1) for length in range(1, 13)]).source
    found = beam_search(model, source, torch.full((12,), 10), MARKS, 4, penalty)
    expected = [plain_beam_search(model, row, 10, 4, penalty) for row in source]
    assert [[h.ids for h in hypotheses] for hypotheses in found] == expected


def test_beam_one_is_greedy(model):
    source = random_batch([(length, 1) for length in range(1, 9)]).source
    found = beam_search(model, source, torch.full((8,), 12), MARKS, beam=1)
    for row, [hypothesis] in zip(source, found, strict=True):
        ids = []
        while len(ids) < 12:
            banned = MARKS if ids else torch.tensor([*MARKS, EOS])
            word = log_probs(model, row, ids)[-1].index_fill(0, banned, -torch.inf).argmax()
            if word == EOS:
                break
            ids.append(int(word))
        assert hypothesis.ids == ids


@pytest.mark.parametrize("beam", [1, 4, 5])
def test_a_translation_does_not_depend_on_its_batch(model, beam):
    lengths = [2, 40, 7, 1, 13]
    source, limits = random_batch([(m, 1) for m in lengths]).source, torch.tensor([9, 20, 3, 1, 14])
    together = beam_search(model, source, limits, MARKS, beam)
    for row, found in enumerate(together):
        [alone] = beam_search(
            model, source[row, None, : lengths[row] + 1], limits[row, None], MARKS, beam
        )
        assert [h.ids for h in found] == [h.ids for h in alone]
        assert len(found) == beam
        for hypothesis in found:
            assert 1 <= len(hypothesis.ids) <= limits[row]
            assert hypothesis.score == pytest.approx(
                score(model, source[row], hypothesis.ids), abs=1e-4
            )


@pytest.mark.parametrize("positions", ["rotary", "sinusoidal"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_scores_its_translations_as_fp32_does(positions, dtype):
    full, half = (small_objective(model__positions=positions).model.eval() for _ in range(2))
    source = random_batch([(2, 1), (9, 1)]).source
    results = beam_search(half.to(dtype), source, torch.tensor([3, 6]), MARKS)
    for row, [best, *_] in zip(source, results, strict=True):
        expected = score(full, row, best.ids)
        assert best.score == pytest.approx(expected, rel=4 * torch.finfo(dtype).eps)


def waits_by_step(model, device, beam, count):
    """Return the translations, and by how much `count` has grown after each step."""
    source = random_batch([(m, 1) for m in (2, 20, 7, 1, 13)]).source.to(device)
    limits, banned, counts, step = torch.tensor([9, 20, 3, 1, 14]), MARKS.to(device), [], model.step
    model.step = lambda *arguments: counts.append(count()) or step(*arguments)
    found = beam_search(model, source, limits, banned, beam)
    del model.step
    waits = [after - before for before, after in itertools.pairwise([*counts, count()])]
    return [[h.ids for h in hypotheses] for hypotheses in found], waits


@pytest.mark.parametrize("beam", [1, 4])
def test_a_step_waits_for_the_device_once(model, beam):
    expected, steps = waits_by_step(model, "cpu", beam, int)
    put_on_gpu(list(model.parameters()))
    with Waits() as waits:
        found = waits_by_step(model, CUDA, beam, lambda: waits.count)
    assert found == (expected, [1] * len(steps))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_step_waits_for_a_real_card_once(model):
    expected, steps = waits_by_step(model, "cpu", 4, int)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            found = waits_by_step(
                model.to(CUDA), CUDA, 4, lambda: sum("synchroniz" in str(w.message) for w in said)
            )
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert found == (expected, [1] * len(steps))


def test_the_search_needs_only_a_scorer():
    class Counting:
        """After each word the next higher one is likeliest, and after the highest the end."""

        def log_probabilities(self, tokens):
            following = torch.where(tokens == 7, EOS, (tokens + 1).clamp(min=5))
            return (5.0 * torch.nn.functional.one_hot(following, 8)).log_softmax(1)

        def select(self, parents, sentences):
            assert (parents < 4).all()

    found = search.beam_search(Counting(), torch.tensor([9, 1]), torch.tensor([PAD, BOS]), 2)
    assert found[0][0].ids == [5, 6, 7]
    assert [len(h.ids) for h in found[1]] == [1, 1]

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import eal_nmt
from eal_nmt.data.batches import by_length
from eal_nmt.decoding import batching
from eal_nmt.decoding.scorer import Ensemble, ModelScorer, Sampler, Sampling
from eal_nmt.decoding.search import beam_search
from eal_nmt.transformer import Transformer
from eal_nmt.translation.search import Search
from tests.nmt.support import FIRST_TEXT_ID, random_batch, small_settings
from tests.nmt.waits import Waits, put_on_gpu

MIB, GIB = 2**20, 2**30
LENGTHS = [2 + number % 40 for number in range(1000)]


def model_of(vocabulary):
    torch.manual_seed(0)
    return Transformer(small_settings().model, vocabulary).eval().requires_grad_(False)


@pytest.fixture
def on_gpu(monkeypatch):
    """Plan batches as on a GPU with so much memory."""

    def plan(function, models, *arguments, total, free=None, **options):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free or total, total))
        for name in ("memory_reserved", "memory_allocated"):
            monkeypatch.setattr(torch.cuda, name, lambda _: 0)
        put_on_gpu([model.embedding.weight for model in tree_leaves(models)])
        with Waits():
            return list(function(models, *arguments, **options))

    return plan


class PeakMemory(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, op, _types, arguments=(), options=None):
        result = op(*arguments, **options or {})
        if not op.is_view:
            self.live.update(t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t))
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


def test_the_cpu_keeps_batches_that_fit_its_caches():
    expected, model = list(by_length(LENGTHS, 2048)), model_of(40)
    assert list(batching.search_batches([model], LENGTHS, LENGTHS, 4)) == expected
    assert list(batching.forward_batches(model, LENGTHS)) == expected


def test_a_gpus_batches_follow_its_memory_the_vocabulary_and_the_beam(on_gpu):
    def count(vocabulary=4096, beam=4, total=GIB, **memory):
        given = [model_of(vocabulary)], LENGTHS, [2 * n for n in LENGTHS], beam
        batches = on_gpu(batching.search_batches, *given, total=total, **memory)
        assert sorted(index for batch in batches for index in batch) == list(range(len(LENGTHS)))
        return len(batches)

    assert count(total=16 * GIB) == 1 < count()
    assert count(beam=1) < count() < min(count(vocabulary=32000), count(free=GIB // 8))
    assert count(free=GIB // 2) == count()
    assert count(free=1) == len(LENGTHS)


def test_a_gpus_batch_has_no_more_rows_than_its_attention_kernels_take(on_gpu):
    lengths = [2] * 70_000
    searched = on_gpu(batching.search_batches, [model_of(40)], lengths, lengths, 5, total=2**50)
    read = on_gpu(batching.forward_batches, model_of(40), lengths, total=2**50)
    assert 4000 < 5 * len(searched[0]) < 2**16
    assert 4000 < len(read[0]) < 2**16


@pytest.mark.parametrize(
    ("vocabulary", "limit", "runs", "sampling"),
    [(40, 15, 1, None), (8000, 3, 1, None), (8000, 3, 2, None), (8000, 3, 1, Sampling(top_p=0.9))],
)
def test_a_search_that_runs_to_its_limit_keeps_to_a_quarter_of_the_memory(
    on_gpu, vocabulary, limit, runs, sampling
):
    models, total = [model_of(vocabulary) for _ in range(runs)], 16 * MIB
    given = models, [10] * 999, [limit] * 999, 4, sampling is not None
    rows = len(on_gpu(batching.search_batches, *given, total=total)[0])
    source, limits = random_batch([(9, 1)] * rows).source, torch.full((rows,), limit)
    banned = torch.arange(FIRST_TEXT_ID)  # with EOS, so that no translation ends early
    with PeakMemory() as memory:
        scorers = [ModelScorer(model, source) for model in models]
        scorer = Ensemble(scorers) if runs > 1 else scorers[0]
        if sampling:
            scorer = Sampler(scorer, limits, banned, torch.rand(rows, limit + 1).double(), sampling)
        beam_search(scorer, limits, banned, 1 if sampling else 4)
    assert total / 16 < memory.peak <= total / 4


def test_a_default_batch_that_finds_no_room_is_halved_and_a_chosen_one_is_not(
    trained, data, monkeypatch
):
    model = eal_nmt.load(trained, device="cpu")
    lines, search = (data / "test.src").read_text().splitlines(), Search._search
    expected = model.translate(lines)

    def crowded(self, parts):
        if len(parts) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return search(self, parts)

    monkeypatch.setattr(Search, "_search", crowded)
    room = 2
    assert model.translate(lines) == expected
    with pytest.raises(eal_nmt.UserError, match="Lower --batch-tokens"):
        model.translate(lines, batch_tokens=2048)
    room = 0
    with pytest.raises(eal_nmt.UserError, match="Lower --batch-tokens"):
        model.translate(lines)

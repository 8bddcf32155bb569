import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from eal_nmt.batch import PAD
from eal_nmt.data import synthetic
from eal_nmt.system.errors import UserError
from eal_nmt.training.graphs import SPARE_BYTES
from eal_nmt.training.ranks import Ranks
from eal_nmt.training.updater import Updater
from tests.nmt.support import (
    course,
    label_count,
    launch,
    random_batch,
    rows,
    small_updater,
    train_arguments,
    write,
)
from tests.nmt.training.fake_gpu import GRAPH_BYTES, FakeGpu, pass_bytes

SHAPES = [[(5, 3), (2, 7)], [(4, 4)] * 3]
LARGEST = random_batch([(7, 7)] * 3)
PASS_BYTES = pass_bytes(LARGEST, True)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def with_links(batch):
    linked = (batch.labels[:, :, None] + batch.source[:, None]) % 3 == 0
    return batch._replace(links=linked & (batch.source != PAD)[:, None])


def curve(updater, guided=False, before_update=lambda number: None):
    losses = []
    for number in range(1, 9):
        before_update(number)
        batches = [random_batch(SHAPES[(number + k) // 2 % 2], 2 * number + k) for k in range(2)]
        batches = list(map(with_links, batches)) if guided else batches
        updater.update(number, batches, label_count(*batches), number > 4)
        losses.extend(updater.mean_losses().values())
    return losses


def probed():
    updater = small_updater(eal__ratio=1.0)
    updater.probe_memory(LARGEST, True)
    return updater


@pytest.fixture(scope="module")
def eager_curve():
    return pytest.approx(curve(small_updater(eal__ratio=1.0)), abs=1e-5)


@pytest.mark.parametrize("guided", [False, True])
def test_replays_read_new_batches_and_add_to_the_live_gradients(monkeypatch, guided):
    gpu = FakeGpu(monkeypatch)
    expected = curve(small_updater(eal__ratio=1.0, train__cuda_graphs=False), guided)
    assert curve(small_updater(eal__ratio=1.0), guided) == pytest.approx(expected, abs=1e-6)
    assert gpu.replays == 16 - 2 * len(SHAPES)  # each shape runs eagerly once in each phase
    assert gpu.replayed_steps == 8 - 2  # and so does the step


def test_an_update_launches_at_most_10_times_outside_its_graphs(monkeypatch):
    class Launches(TorchDispatchMode):
        def __torch_dispatch__(self, op, _types, arguments=(), options=None):
            if not gpu.replaying and not op.is_view:
                launches.append(op)
            return op(*arguments, **options or {})

    gpu, launches, updater = FakeGpu(monkeypatch), [], probed()
    for number in (1, 2):
        updater.update(number, [LARGEST], 24, True)
    with Launches():
        updater.update(3, [LARGEST], 24, True)
    assert gpu.replayed_steps == 2
    assert 0 < len(launches) <= 10 - 4  # torch may fill in a seed and an offset for each graph


def test_a_failure_that_outlasts_the_graphs_names_the_setting(monkeypatch):
    def broken(*_):
        raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")

    FakeGpu(monkeypatch)
    monkeypatch.setattr(Updater, "_forward_backward", broken)
    with pytest.raises(UserError, match=r"Offset increment.*train\.cuda_graphs=false"):
        probed()


@pytest.mark.parametrize(
    ("size", "graphs"),
    [(PASS_BYTES, 0), (2 * PASS_BYTES + SPARE_BYTES + GRAPH_BYTES, 2)],
    ids=["room for no pool", "room for two graphs"],
)
def test_capturing_stops_while_an_eager_pass_still_fits(
    eager_curve, monkeypatch, capsys, size, graphs
):
    gpu = FakeGpu(monkeypatch, size)
    updater = probed()
    assert curve(updater) == eager_curve
    assert len(gpu.graphs) == graphs
    assert gpu.free + gpu.cached >= PASS_BYTES
    log = capsys.readouterr().err
    assert f"memory for {graphs} CUDA graphs with EAL" in log
    assert "going on without" not in log


def test_the_rehearsal_holds_the_optimisers_state_and_the_pool(monkeypatch):
    gpu = FakeGpu(monkeypatch)
    updater = probed()
    moments = [tensor for name, tensor in updater.state().items() if "exp_avg" in name]
    adam, muon = updater.optimizers
    assert len(moments) == 2 * len(adam.parameters)
    moments += muon.state().values()
    assert len(moments) == len(updater.parameters) + len(adam.parameters)
    assert gpu.pool == PASS_BYTES
    curve(updater)
    assert gpu.pool == PASS_BYTES
    assert {m.data_ptr() for m in moments} < {t.data_ptr() for t in updater.state().values()}


def test_a_rehearsal_whose_capture_fails_goes_on_without_graphs(eager_curve, monkeypatch, capsys):
    gpu = FakeGpu(monkeypatch, PASS_BYTES)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (2**50, 2**50))
    updater = probed()
    assert "without CUDA graphs (CUDA out of memory)" in capsys.readouterr().err
    assert curve(updater) == eager_curve
    assert gpu.replays == 0


def test_memory_that_runs_out_within_an_update_costs_the_graphs_and_not_the_run(
    eager_curve, monkeypatch, capsys
):
    gpu = FakeGpu(monkeypatch)

    def another_job_starts(number):
        if number == 5:
            # Its first batch is added before its second finds no memory.
            updater.graphs.begin(updater._forward_backward, LARGEST, True)
            gpu.size = gpu.pool + GRAPH_BYTES + pass_bytes(random_batch(SHAPES[0]), True)

    updater = probed()
    assert curve(updater, before_update=another_job_starts) == eager_curve
    assert capsys.readouterr().err.count("going on without CUDA graphs") == 1
    assert not gpu.graphs


def test_a_pass_that_cannot_fit_at_all_is_still_an_error(monkeypatch):
    FakeGpu(monkeypatch, PASS_BYTES - 1)
    with pytest.raises(torch.OutOfMemoryError):
        probed()


def test_each_phase_of_a_run_captures_its_largest_shape_first(eal, data, tmp_path, monkeypatch):
    # The last two lines have fewer tokens than the first two, but more positions with padding.
    lengths = [(7, 6), (7, 6), (8, 1), (1, 8), *[(1, 1)] * 4]
    files = [
        write(tmp_path / name, [" ".join("a" * length) for length in side])
        for name, side in zip(("source", "target"), zip(*lengths, strict=True), strict=True)
    ]

    def train(name, updates):
        gpu.captured.clear()
        extra = "--train", *files, "--valid", *files, "--max-updates", updates
        values = {"eal__warmup": 6, "eal__ratio": 1.0, "model__dropout": 0.0}
        arguments = train_arguments(data, tmp_path / name, *extra, train__batch_tokens=18, **values)
        assert "CUDA graph" not in eal(*arguments).err
        assert not gpu.graphs  # the test sets have the GPU to themselves
        for with_eal, needed, pool in gpu.captured:
            assert needed <= pool == 2 * (9 + 9) * (1 + with_eal) * 100 * 2**20
        return [with_eal for with_eal, _, _ in gpu.captured]

    gpu = FakeGpu(monkeypatch)
    assert train("whole", 12) == [True, *[False] * 3, *[True] * 3]
    train("resumed", 7)
    assert train("resumed", 12)[0]
    assert course(tmp_path / "resumed") == course(tmp_path / "whole")


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
@pytest.mark.parametrize("all_terms", [False, True])
def test_cuda_graphs_change_no_loss(precision, all_terms):
    values = {"model__dropout": 0.1, "train__precision": precision, "eal__kl": float(all_terms)}
    ranks = Ranks(torch.device("cuda", 0))
    eager, graphed = (small_updater(ranks, train__cuda_graphs=on, **values) for on in (False, True))
    assert curve(graphed, all_terms) == pytest.approx(curve(eager, all_terms), abs=1e-3)
    assert len(graphed.graphs._graphs) == len(SHAPES)


@needs_gpu
def test_epochs_of_many_shapes_train_under_graphs_as_without(eal, tmp_path, monkeypatch):
    synthetic.write_corpus(tmp_path, {"train": 500, "valid": 6})
    drop, held = Updater.drop_graphs, []

    def count_and_drop(updater):
        held.append(len(updater.graphs._graphs) if updater.graphs else 0)
        drop(updater)

    monkeypatch.setattr(Updater, "drop_graphs", count_and_drop)
    curves = []
    for on in ("false", "true"):
        extra = "--device", "cuda", "--max-updates", 200, "--eal-warmup", 75
        values = {"train__cuda_graphs": on, "train__learning_rate": 1e-4}
        log = eal(*train_arguments(tmp_path, tmp_path / on, *extra, **values)).err
        assert "CUDA graph" not in log
        curves.append([row[name] for row in rows(tmp_path / on) for name in row if "loss" in name])
    assert rows(tmp_path / "true")[-1]["epoch"] >= 3
    assert held[0] == 0
    assert held[1] >= 10
    assert curves[1] == pytest.approx(curves[0], abs=5e-3)


@needs_gpu
def test_a_capture_that_runs_out_of_memory_leaves_the_gpu_usable(monkeypatch, capsys):
    run = Updater._forward_backward

    def greedy(updater, batch, with_eal):
        run(updater, batch, with_eal)
        if torch.cuda.is_current_stream_capturing():
            torch.empty(2**42, device="cuda")

    monkeypatch.setattr(Updater, "_forward_backward", greedy)
    ranks, values = Ranks(torch.device("cuda", 0)), {"model__dropout": 0.1}
    eager, graphed = (small_updater(ranks, train__cuda_graphs=on, **values) for on in (False, True))
    graphed.probe_memory(LARGEST, True)
    assert "going on without CUDA graphs" in capsys.readouterr().err
    assert curve(graphed) == pytest.approx(curve(eager), abs=1e-3)


@needs_gpu
def test_a_spoilt_capture_costs_the_graphs_or_names_the_setting(data, tmp_path):
    script = """
import sys, torch
from eal_nmt.cli import main
from eal_nmt.training.updater import Updater
run = Updater._forward_backward
Updater._forward_backward = lambda updater, *given: (run(updater, *given), updater.skipped.item())
sys.exit(main(sys.argv[1:]))
"""
    arguments = train_arguments(data, tmp_path, "--device", "cuda", "--max-updates", 4)
    process = launch(*arguments, python=("-c", script))
    _, log = process.communicate()
    assert "going on without CUDA graphs" in log
    assert "Traceback" not in log
    assert process.returncode == 0 or "train.cuda_graphs=false" in log.splitlines()[-1]

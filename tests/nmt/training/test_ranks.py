import os
import signal
import socket
import sys
import time
from datetime import timedelta

import pytest
import torch
from safetensors.torch import load_file
from torch import distributed

from eal_nmt.runs.folder import RunFolder
from eal_nmt.system.devices import choose_device
from eal_nmt.system.errors import UserError
from eal_nmt.training.ranks import Ranks, connected
from tests.nmt.support import (
    flat_gradient,
    label_count,
    launch,
    random_batch,
    results,
    rows,
    small_updater,
    train_arguments,
    write,
)
from tests.nmt.training import two_ranks


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *arguments, module="eal_nmt", nodes=1):
    """Start one launcher for each node, all on the loopback address."""
    common = "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={ranks}"
    address = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    return [
        launch(*arguments, python=(*common, *address, f"--node-rank={node}", "-m", module))
        for node in range(nodes)
    ]


def finish(launchers):
    logs = [launcher.communicate(timeout=300)[1] for launcher in launchers]
    assert [launcher.returncode for launcher in launchers] == [0] * len(logs), logs
    return "".join(logs)


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setitem(os.environ, name, socket.if_indextoname(1))


@pytest.fixture
def _one_rank(monkeypatch):
    """Launch this very process, as the only rank."""
    launched = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    for name, value in launched.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # which joining replaces
    yield
    if distributed.is_initialized():
        distributed.destroy_process_group()


def test_half_a_launch_is_named(refused, data, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    assert "Start with torchrun" in refused(*train_arguments(data, tmp_path / "run"))


@pytest.mark.usefixtures("_one_rank")
def test_a_network_that_gloo_cannot_use_is_named(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "missing0")
    with (
        pytest.raises(UserError, match=r"missing0.*Set GLOO_SOCKET_IFNAME"),
        connected(torch.device("cpu")),
    ):
        pass


@pytest.mark.usefixtures("_one_rank")
@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_one_joined_rank_trains_as_a_lone_process_and_only_its_waits_are_long(name, monkeypatch):
    if name == "cuda" and not (torch.cuda.is_available() and distributed.is_nccl_available()):
        pytest.skip("needs a GPU and NCCL")
    device, reduce, limits = choose_device(name), distributed.all_reduce, {}

    def watched(tensor, group=None):
        backend = (group or distributed.group.WORLD)._get_backend(tensor.device)
        limits.setdefault(tensor.dtype, []).append((backend.name(), backend.options._timeout))
        reduce(tensor, group=group)

    def curve(ranks):
        updater, losses = small_updater(ranks, model__dropout=0.1), []
        updater.probe_memory(two_ranks.JOINED, True)
        for number in range(1, 13):
            batch = random_batch([(3, 2 + number % 2), (4, 1)], number)
            assert ranks.any(number == 3) == (number == 3)
            updater.update(number, [batch], label_count(batch), number > 6)
            losses.extend(updater.mean_losses().values())
        assert name == "cpu" or len(updater.graphs._graphs) == 3
        updater.drop_graphs()
        return losses

    monkeypatch.setattr(distributed, "all_reduce", watched)
    with connected(device) as ranks:
        assert curve(ranks) == pytest.approx(curve(Ranks(device)), abs=1e-4)
    backend = ("nccl", timedelta(minutes=10)) if name == "cuda" else ("gloo", timedelta(minutes=30))
    assert (
        limits[torch.float32] == [backend] * 13
    )  # one sum for the memory probe, and for each update
    assert set(limits[torch.int64]) == {("gloo", timedelta(hours=6))}


def test_two_ranks_reduce_to_one_ranks_gradient_on_the_joined_batch(tmp_path):
    log = finish(torchrun(2, tmp_path, module=two_ranks.__name__))
    assert "note from rank 1: going on without CUDA graphs (no capture)" in log
    updater = small_updater(eal__ratio=1.0)
    updater.compute_gradients(1, [two_ranks.JOINED], label_count(two_ranks.JOINED), True)
    expected = flat_gradient(updater.objective)
    for rank, replays in (("0", 4), ("1", 5)):
        saved = load_file(tmp_path / rank)
        assert saved["replays"] == replays
        for kind in ("eager", "graphed", "mixed"):
            assert (saved[kind] - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize(("batches", "nodes"), [(3, 1), (1, 2)])
def test_two_ranks_train_as_one_that_accumulates(eal, refused, data, tmp_path, batches, nodes):
    lines = ["a b c d e", "b c", "e d c a"][:batches]
    files = write(tmp_path / "source", lines), write(tmp_path / "target", lines[::-1])

    def command(name, updates=6, **values):
        extra = "--train", *files, "--valid", *files, "--max-updates", updates
        return train_arguments(data, tmp_path / name, *extra, train__batch_tokens=1, **values)

    log = finish(torchrun(2 // nodes, *command("two"), nodes=nodes))
    assert log.count("2 ranks") == 1
    eal(*command("one", train__accumulate=2))
    [two], [one] = rows(tmp_path / "two"), rows(tmp_path / "one")
    assert two == pytest.approx(one | {"world_size": 2}, abs=1e-4)
    assert "the number of ranks was 2 and is now 1" in refused(
        *command("two", 7, train__accumulate=1)
    )
    assert "train.accumulate=2\n" in eal(*command("two", 7)).err


def test_three_ranks_stop_together_and_resume_bit_for_bit(data, tmp_path):
    def start(name):
        extra = "--max-updates", 40, "--save-every", 3
        return torchrun(3, *train_arguments(data, tmp_path / name, *extra))

    [launcher] = start("stopped")
    while not RunFolder(tmp_path / "stopped").checkpoints.updates():
        assert launcher.poll() is None, launcher.stderr.read()
        time.sleep(0.002)
    launcher.send_signal(signal.SIGTERM)
    assert "stopped at update" in launcher.communicate(timeout=300)[1]
    assert "resuming at update" in finish(start("stopped"))
    finish(start("whole"))
    assert results(tmp_path / "stopped") == results(tmp_path / "whole")

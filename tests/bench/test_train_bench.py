import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from bench.common import ROOT, environment
from bench.train import cpp_marian, eole_peer, ours, plan, report, workloads
from bench.train.race import Contender, Result, Rules, Track, _Worker
from bench.train.worker import Unavailable, count_parameters
from eal_nmt.batch import PAD

CPU = torch.device("cpu")
EXACT = {"model.norm": "post", "model.dropout": 0.0, "train.precision": "fp32", "train.warmup": 4}
EXACT["model.positions"] = "sinusoidal"


@pytest.fixture
def hugging_face():
    pytest.importorskip("transformers")
    from bench.train import hugging_face

    return hugging_face


def toy_training(changes, batches=2):
    return workloads.training(workloads.preset_settings("toy", changes), batches)


@torch.no_grad()
def copy_weights(model, peer):
    """Give Hugging Face our weights, after moving biases and norms off their neutral start."""
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)

    def copy(layer, *theirs):
        for kind in ("weight", "bias"):
            for module, part in zip(theirs, getattr(layer, kind).chunk(len(theirs)), strict=True):
                getattr(module, kind).copy_(part)

    peer.model.shared.weight.copy_(model.embedding.weight)
    layers = [*peer.model.encoder.layers, *peer.model.decoder.layers]
    for block, layer in zip([*model.encoder, *model.decoder], layers, strict=True):
        attention = layer.self_attn
        copy(
            block.attention.query_key_value,
            attention.q_proj,
            attention.k_proj,
            attention.v_proj,
        )
        copy(block.attention.output, attention.out_proj)
        copy(block.attention.norm, layer.self_attn_layer_norm)
        copy(block.feed_forward.expand, layer.fc1)
        copy(block.feed_forward.output, layer.fc2)
        copy(block.feed_forward.norm, layer.final_layer_norm)
        if hasattr(block, "cross_attention"):
            attention = layer.encoder_attn
            copy(block.cross_attention.query, attention.q_proj)
            copy(block.cross_attention.key_value, attention.k_proj, attention.v_proj)
            copy(block.cross_attention.output, attention.out_proj)
            copy(block.cross_attention.norm, layer.encoder_attn_layer_norm)


def loss_curve(trainer, runs):
    curve = []
    for _ in range(runs):
        trainer.run()
        curve.append(trainer.facts()["loss"])
    return curve


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("batches", [1, 2])  # with one, the first loss precedes any update
def test_hugging_face_with_our_weights_follows_our_loss_curve(hugging_face, attention, batches):
    torch.manual_seed(0)
    work = toy_training(EXACT, batches)
    runner, peer = (
        ours.Trainer(work, CPU, eal=False),
        hugging_face.Trainer(work, CPU, attention=attention),
    )
    copy_weights(runner.model, peer.model)
    curve = loss_curve(runner, 8)
    assert loss_curve(peer, 8) == pytest.approx(curve, rel=1e-4)
    assert curve[-1] < curve[0] - 0.5
    assert count_parameters(peer.model) == count_parameters(runner.model)


def test_hugging_face_learns_in_fp16_with_loss_scaling_as_we_do(hugging_face):
    torch.manual_seed(0)
    work = toy_training(EXACT | {"train.precision": "fp16"}, 1)
    runner, peer = (
        ours.Trainer(work, CPU, eal=False),
        hugging_face.Trainer(work, CPU, attention="eager"),
    )
    copy_weights(runner.model, peer.model)
    assert loss_curve(peer, 4) == pytest.approx(loss_curve(runner, 4), rel=3e-3)


@pytest.mark.parametrize("pieces", [1, 2])
def test_generate_with_our_weights_finds_our_translations(hugging_face, pieces):
    torch.manual_seed(0)
    settings = workloads.preset_settings("toy", EXACT)
    work = workloads.decoding(settings, workloads.generated_sentences(settings, 6), CPU)
    runner, peer = (
        ours.Decoder(work, CPU),
        hugging_face.Decoder(work, CPU, attention="sdpa", pieces=pieces),
    )
    # A tied embedding at its full size makes an untrained model repeat one token for ever.
    runner.model.embedding.weight.data *= 0.1
    copy_weights(runner.model, peer.model)
    runner.run()
    peer.run()
    assert runner.translations == peer.translations
    assert [len(ids) for ids in runner.translations] == work.batches[0][1].tolist()
    assert len({len(ids) for ids in runner.translations}) > 1
    with pytest.raises(RuntimeError, match="lengths"):
        work.require_lengths([ids[:-1] for ids in runner.translations])


def test_eole_has_our_parameters_and_counts_our_tokens():
    work = toy_training({"train.precision": "fp32"})
    eole = Contender("eole", "eole", "bench.train.eole_peer:Trainer", {}, eole_peer.interpreter())
    with closing(Track("cpu", 1, 300)) as track:
        (result,) = track.race([eole], work, Rules(1, 1, 300, 1))
    if result.status == "skipped":
        pytest.skip(result.note)
    assert result.status == "ok", result.note
    assert result.facts["parameters"] == count_parameters(ours.Trainer(work, CPU, eal=False).model)
    assert result.facts["tokens"] == work.tokens


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_cpp_marian_has_our_parameters_learns_our_batches_and_leaves_no_process(norm):
    # Marian rounds each tensor up to 64 floats.
    changes = {"model.width": 64, "model.ffn_width": 64, "model.norm": norm, "train.warmup": 4}
    work = toy_training(changes)
    try:
        peer = cpp_marian.Trainer(work, CPU)
    except Unavailable as reason:
        pytest.skip(str(reason))
    curve = loss_curve(peer, 8)  # an update on other tokens than the batch's raises
    assert curve[-1] < curve[0] - 0.5
    model = ours.Trainer(work, CPU, eal=False).model
    assert peer.facts()["weights"] == f"{4 * count_parameters(model)} B"
    processes = [each._process for each in peer._processes]
    assert all(os.WIFSTOPPED(os.waitpid(p.pid, os.WUNTRACED)[1]) for p in processes)
    del peer
    assert all(process.returncode is not None for process in processes)


def test_batches_fill_the_budget_and_peers_lose_only_padding():
    work = workloads.training(workloads.preset_settings("small", {}), 8)
    assert all(0.8 * 4096 < workloads.real_labels(batch) <= 4096 for batch in work.batches)
    assert work.batches[-1].labels.shape[1] > 3 * work.batches[0].labels.shape[1]
    for batch in work.batches:
        for padded, cut in zip(batch.tensors(), workloads.trimmed(batch).tensors(), strict=True):
            assert torch.equal(padded[padded != PAD], cut[cut != PAD])
            assert (cut[:, -1] != PAD).any()


def test_the_op_is_timed_once_for_each_batch_and_a_missing_backend_is_skipped():
    work = toy_training({"train.precision": "fp32"})
    op = ours.Op(work, CPU, backend="torch")
    op.run()
    assert op.facts() == {"calls": 2}
    with pytest.raises(Unavailable):
        ours.Op(work, CPU, backend="cuda")


class Scripted:
    """A contender that logs its turns in the file that is its workload."""

    def __init__(self, log, device, name):
        if name == "absent":
            raise Unavailable("not here")
        self.log, self.name = log, name

    def run(self):
        with self.log.open("a") as file:
            file.write(f"{self.name} ")
        if self.name == "raises":
            raise ValueError("out of luck")
        if self.name == "dies":
            os._exit(3)
        if self.name == "hangs":
            time.sleep(600)

    def facts(self):
        return {}


def scripted(name):
    return Contender(name, name, "tests.bench.test_train_bench:Scripted", {"name": name})


def test_contenders_take_turns_and_none_that_fails_costs_another_its_result(tmp_path):
    turns, other = tmp_path / "turns", tmp_path / "other"
    with closing(Track("cpu", 1, 600)) as track:
        contenders = [scripted(name) for name in "abc"]
        results = track.race(contenders, turns, Rules(1, 3, 300, 3))
        results += track.race([scripted("hangs")], other, Rules(1, 3, 1, 1))
        contenders = [scripted(name) for name in ("raises", "dies", "absent", "last")]
        results += track.race(contenders, other, Rules(1, 3, 300, 2))
    assert turns.read_text() == "a b c a b c c b a a b c "
    assert [(result.status, len(result.seconds), result.note) for result in results] == [
        ("ok", 3, ""),
        ("ok", 3, ""),
        ("ok", 3, ""),
        ("overran", 0, "it passed its time limit"),
        ("failed", 0, "ValueError: out of luck"),
        ("failed", 0, "its process ended with status 3"),
        ("skipped", 0, "not here"),
        ("ok", 3, ""),
    ]


def test_no_contender_starts_after_the_deadline(tmp_path):
    with closing(Track("cpu", 1, 0)) as track:
        (result,) = track.race([scripted("a")], tmp_path / "log", Rules(1, 1, 60, 1))
    assert (result.status, result.note) == ("overran", "no time was left")


def test_rounds_finished_before_the_deadline_are_kept(tmp_path, monkeypatch):
    log = tmp_path / "log"
    clock, call = SimpleNamespace(monotonic=lambda: 0.0), _Worker.call

    def call_and_tick(*arguments):
        # The clock jumps past the deadline after a warm-up and two rounds, and never within one.
        reply = call(*arguments)
        if log.exists() and log.read_text() == "a " * 3:
            clock.monotonic = lambda: 1e3
        return reply

    monkeypatch.setattr(_Worker, "call", call_and_tick)
    monkeypatch.setattr("bench.train.race.time", clock)
    with closing(Track("cpu", 1, 600)) as track:
        (result,) = track.race([scripted("a")], log, Rules(1, 5, 600, 1))
    assert (result.status, result.note) == ("ok", "no time was left after round 2")


def test_a_v100_runs_one_contender_at_a_time(monkeypatch):
    gpu = SimpleNamespace(total_memory=16 * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(workloads.Transformer, "to", lambda model, device: model)
    races = list(plan.races(torch.device("cuda"), plan.PARTS, ["toy"], {}))
    assert {rules.at_once for *_, rules in races} == {1}
    assert all(rules.warm_ups >= 3 for _, job, *_, rules in races if job == "training")
    families = [contender.family for _, _, contenders, *_ in races for contender in contenders]
    assert {"ours, default, no graphs", "op, triton", "op, cuda", "op, torch"} <= set(families)


def test_ours_stands_beside_each_baselines_fastest_median_and_its_leanest_peak():
    figures = [
        ("ours", 1, None),
        ("ours, default", 3, 5),
        ("ours, default, no graphs", 9, 1),
        ("Hugging Face", 4, 8),
        ("Hugging Face", 6, 4),
        ("eole", 2, None),
    ]
    results = [
        Result(name, name, seconds=[time, 9 * time, time / 9], facts={"peak_bytes": peak * 2**30})
        if peak
        else Result(name, name, seconds=[time])
        for name, time, peak in figures
    ]
    results.append(Result("C++ Marian", "C++ Marian", "failed", "it broke"))
    sections = [report.Section("base", "training", 9, 2, {}, results)]
    assert list(report.comparisons(sections)) == [
        ("base, training: ours against Hugging Face, ms a batch", 500, 2000),
        ("base, training: ours against eole, ms a batch", 500, 1000),
        ("base, training: ours, default against Hugging Face, ms a batch", 1500, 2000),
        ("base, training: ours, default against Hugging Face, peak MB", 5120, 4096),
    ]
    assert "| C++ Marian | failed: it broke |" in report.tables(sections)


def test_the_default_contender_runs_both_passes_muon_and_the_average_at_any_size():
    [(_, _, contenders, work, _)] = plan.races(CPU, ["train"], ["toy"], {"train.precision": "fp32"})
    (options,) = (each.options for each in contenders if each.name == plan.DEFAULT)
    trainer = ours.Trainer(work, CPU, **options)
    trainer.run()
    assert trainer.facts().keys() >= {"loss", "eal_loss", "kl_loss"}
    assert (trainer.updater.settings.optimizer, work.settings.train.optimizer) == ("muon", "adam")
    assert trainer.updater.settings.average > 0


@pytest.mark.usefixtures("hugging_face")
def test_a_quick_run_works_in_a_bare_checkout_and_names_the_missing_baselines(tmp_path):
    for folder in ("bench", "eal_kernels", "model"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    command = [sys.executable, "-m", "bench.train", "--quick", "--device", "cpu", "--threads", "1"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(tmp_path), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    record = json.loads((tmp_path / "build/bench/train.json").read_text())
    sections = record["sections"]
    results = [result for section in sections for result in section["results"]]
    assert [len(section["results"]) for section in sections] == [8, 3]
    assert [r["name"] for r in results if r["status"] != "ok"] == ["eole", "C++ Marian"]
    assert [min(figures) > 0 for _, *figures in record["comparisons"]] == [True] * 3
    assert "skipped: eole is missing" in done.stdout
    assert "skipped: C++ Marian is missing" in done.stdout
    assert "of our EAL update" in done.stdout

"""The op's benchmark compares like with like, and judges its figures rightly."""

import functools
import json
import statistics
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from bench.lengths import length_pairs
from bench.op import loss_baselines, loss_shapes, probes, report
from bench.op.mixup_baselines import BASELINES
from bench.op.mixup_shapes import BANDWIDTH, HEADLINE, SHAPES, make_batch
from bench.op.targets import targets
from eal_kernels import accuracy, reference
from tests.kernels.cases import Shape, make_case

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(("dtypes", "tolerance"), [("fp32", 1e-6), ("fp16+fp32", 1e-3)])
def test_each_baseline_computes_the_op(name, dtypes, tolerance):
    def baseline(*tensors, source_mask, target_mask, generator):
        torch.manual_seed(generator.initial_seed())
        return BASELINES[name](*tensors, source_mask, target_mask)

    case = make_case(dtypes, shape=Shape(sources=30))
    masks = {name: case.options[name] for name in ("source_mask", "target_mask")}
    found, expected = (
        accuracy.results(op, case.tensors, case.grad, **masks)
        for op in (baseline, reference.align_mixup)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (call, name)
        for name, baseline in loss_baselines.BASELINES.items()
        for call in (loss_shapes.CALLS if baseline.two_passes else ["linear_cross_entropy"])
        if not baseline.package
    ],
)
def test_each_pytorch_baseline_computes_the_loss_and_its_gradients(call, name, monkeypatch):
    baseline = loss_baselines.BASELINES[name]
    if reason := baseline.why_unavailable():
        pytest.skip(reason)
    monkeypatch.setattr(loss_baselines, "_compile_eager", lambda: loss_baselines.eager)
    batch = loss_shapes.make_batch(loss_shapes.Shape(25, 50, 16), call, CPU)
    expected = getattr(reference, call)
    if call == "two_pass_loss":
        options = {"kl": loss_baselines.KL, "label_smoothing": loss_baselines.SMOOTHING}
        expected = functools.partial(expected, **options)
    expected = expected(*batch.states, *batch[1:])
    with warnings.catch_warnings(action="error"):  # torch warns when it leaves its chunked path
        actual = baseline.loss(*batch)
    actual, expected = (
        [total, *torch.autograd.grad(3 * total, [*batch.states, batch.weight])]
        for total in (actual, getattr(expected, "total", expected))
    )
    torch.testing.assert_close(actual, expected)


def test_a_torch_with_no_chunked_loss_is_named(monkeypatch):
    monkeypatch.delattr(torch.nn, "LinearCrossEntropyOptions", raising=False)
    reason = loss_baselines.BASELINES["torch's chunked loss"].why_unavailable()
    assert reason == f"torch {torch.__version__} has no chunked `F.linear_cross_entropy`"


def test_the_built_in_lengths_are_seeded_and_are_iwslts():
    pairs = length_pairs(20_000)
    assert pairs == length_pairs(20_000) != length_pairs(20_000, seed=1)
    sources, targets = zip(*pairs, strict=True)
    assert statistics.fmean(sources) == pytest.approx(19.3, abs=0.3)
    assert statistics.fmean(targets) == pytest.approx(20.4, abs=0.3)
    assert statistics.correlation(sources, targets) == pytest.approx(0.972, abs=0.005)


def test_the_headline_is_4096_tokens_of_length_30_and_width_512():
    batch = make_batch(SHAPES[HEADLINE], CPU)
    assert batch.query.shape == batch.key.shape == (136, 30, 8, 64)
    assert batch.target.shape == (136, 30, 512)
    # Five results, six reads and twice a fifth of the keys, less the padding.
    assert 10.8 < batch.least_traffic() / batch.source.nbytes < 11.4


def test_peak_memory_counts_what_is_held_at_once():
    def step():
        held = torch.empty(1000)
        for _ in range(3):
            torch.empty(500)
        return held

    assert probes.peak_bytes(step, CPU) == 6000


def gpu_results(**changes):
    figures = {
        "triton": (HEADLINE, "ours", "triton", 100, 30),
        "cuda": (HEADLINE, "ours", "cuda", 110, 30),
        "slow": (HEADLINE, "eager", "sdpa", 900, 90),
        "eager": (HEADLINE, "eager", "bmm+lerp", 210, 50),
        "compiled": (HEADLINE, "compiled", "bmm+lerp", 160, 40),
        "large": (BANDWIDTH, "ours", "triton", 260, 240),
        "copy": (BANDWIDTH, "copy", "copy", 200, 0),
    }
    rows = []
    for label, (shape, kind, name, wall, peak) in figures.items():
        row = {"shape": shape, "kind": kind, "name": name, "wall_us": wall, "peak_mb": peak}
        if changes.get(label, {}) is not None:
            rows.append(row | {"size": "", "iqr_us": 1, "kernel_us": 50} | changes.get(label, {}))
    machine = dict.fromkeys(["hardware", "dtypes", "versions"], "made up")
    machine |= {"device": "cuda", "auto": "triton"}
    return {"op": "mixup", "machine": machine, "notes": [], "rows": rows}


@pytest.mark.parametrize(
    ("changes", "exceptions"),
    [
        ({}, {}),
        ({"eager": {"wall_us": 190}}, {0: "MISSED"}),
        ({"compiled": {"wall_us": 140}}, {1: "MISSED"}),
        ({"compiled": {"peak_mb": 30}}, {2: "MISSED"}),
        ({"large": {"wall_us": 270}}, {3: "MISSED"}),
        ({"cuda": {"wall_us": 125}}, {4: "MISSED"}),
        ({"compiled": None, "cuda": None}, {1: "unmeasured", 4: "unmeasured"}),
    ],
)
def test_each_target_is_judged_by_its_own_figures(changes, exceptions):
    results = gpu_results(**changes)
    verdicts = [exceptions.get(index, "met") for index in range(5)]
    assert [target.verdict for target in targets(results)] == verdicts
    assert report.table(results).count("| met |") == verdicts.count("met")


@pytest.mark.parametrize(
    ("device", "call", "name", "changes", "missed"),
    [
        ("cuda", "two_pass_loss", "PyTorch", {"wall_us": 390}, "on eager code"),
        ("cuda", "two_pass_loss", "PyTorch", {"peak_mb": 49}, "peak memory"),
        ("cuda", "two_pass_loss", "PyTorch on the whole batch", {"wall_us": 115}, "on compiled"),
        ("cuda", "linear_cross_entropy", "PyTorch", {"wall_us": 149}, "on eager code"),
        ("cuda", "linear_cross_entropy", "PyTorch over chunks", {"wall_us": 99}, "over chunks"),
        ("cuda", "linear_cross_entropy", "Liger-Kernel, large chunks", {"wall_us": 99}, "Liger"),
        ("cuda", "linear_cross_entropy", "Cut Cross-Entropy", {"wall_us": 1}, None),
        ("cpu", "two_pass_loss", "PyTorch", {"wall_us": 190}, "on eager code"),
        ("cpu", "two_pass_loss", "softcap", {"wall_us": 116}, "softcap"),
        ("cpu", "linear_cross_entropy", "torch's chunked loss", {"wall_us": 99}, "torch's"),
        ("cpu", "linear_cross_entropy", 'reduction="none"', {"wall_us": 149}, None),
        ("cpu", "linear_cross_entropy", 'reduction="none"', {"wall_us": 151}, "reduction"),
    ],
)
def test_each_target_of_the_loss_is_judged_by_its_figures(device, call, name, changes, missed):
    figures = {"triton": ("ours", 100, 10)}
    figures |= dict.fromkeys(loss_shapes.OPTIONS[call], ("option", 110, 10))
    figures |= {label: (one.kind, 410, 51) for label, one in loss_baselines.BASELINES.items()}
    rows = [
        {"shape": f"32k {call}", "kind": kind, "name": label, "wall_us": wall, "peak_mb": peak}
        | (changes if label == name else {})
        for label, (kind, wall, peak) in figures.items()
    ]
    judged = targets({"op": "loss", "machine": {"device": device, "auto": "triton"}, "rows": rows})
    faults = [target for target in judged if target.verdict not in ("met", "no target")]
    assert [(missed in t.claim, t.verdict) for t in faults] == [(True, "MISSED")] * bool(missed)


def test_one_command_writes_each_ops_json_table_and_plot(tmp_path):
    options = ["--device=cpu", "--shapes", HEADLINE, "4k", "--no-compile", "--seconds=0"]
    command = [sys.executable, "-m", "bench.op", *options, f"--out={tmp_path}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    mixup, loss = (json.loads((tmp_path / f"{op}-cpu.json").read_text()) for op in ("op", "loss"))
    assert [row["name"] for row in mixup["rows"]] == ["torch", *BASELINES]
    assert all(0 < r["kernel_us"] < r["wall_us"] and r["peak_mb"] > 41 for r in mixup["rows"])
    ours, eager = (next(r for r in loss["rows"] if r["kind"] == kind) for kind in ("ours", "eager"))
    assert ours["loss"] == pytest.approx(eager["loss"], rel=1e-3)
    assert 0 < ours["peak_mb"] < eager["peak_mb"] / 5
    assert loss["targets"][0]["value"] == eager["wall_us"] / ours["wall_us"]
    for op in ("op", "loss"):
        assert (tmp_path / f"{op}-cpu.md").read_text() in done.stdout
        assert (tmp_path / f"{op}-cpu.png").read_bytes().startswith(b"\x89PNG")

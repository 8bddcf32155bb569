"""The op's benchmark compares like with like, and reports its figures rightly."""

import functools
import json
import statistics
import subprocess
import sys
import warnings

import pytest
import torch

from bench.common import ROOT
from bench.op import loss as losses
from bench.op import probes, report
from bench.op.lengths import length_pairs
from bench.op.mixup import BANDWIDTH, BASELINES, HEADLINE, SHAPES, Batch, make_batch
from eal_kernels import accuracy, reference
from tests.kernels.cases import Shape, make_case

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", BASELINES)
@pytest.mark.parametrize(("dtypes", "tolerance"), [("fp32", 1e-6), ("fp16+fp32", 1e-3)])
def test_each_baseline_computes_the_op(name, dtypes, tolerance):
    def baseline(*tensors, source_mask, target_mask, generator):
        torch.manual_seed(generator.initial_seed())
        return BASELINES[name](Batch(*tensors, source_mask, target_mask, case.grad))

    case = make_case(dtypes, shape=Shape(sources=30))
    masks = {name: case.options[name] for name in ("source_mask", "target_mask")}
    actual, expected = (
        accuracy.results(op, case.tensors, case.grad, **masks)
        for op in (baseline, reference.align_mixup)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (call, name)
        for name, baseline in losses.BASELINES.items()
        for call in (losses.CALLS if baseline.two_passes else ["linear_cross_entropy"])
        if not baseline.package
    ],
)
def test_each_pytorch_baseline_computes_the_loss_and_its_gradients(call, name, monkeypatch):
    baseline = losses.BASELINES[name]
    if reason := baseline.why_unavailable():
        pytest.skip(reason)
    monkeypatch.setattr(losses, "_compile_eager", lambda: losses.eager)
    batch = losses.make_batch(losses.Shape(25, 50, 16), call, CPU)
    expected = getattr(reference, call)
    if call == "two_pass_loss":
        options = {"kl": losses.KL, "label_smoothing": losses.SMOOTHING}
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
    reason = losses.BASELINES["torch's chunked loss"].why_unavailable()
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


def test_the_automatic_backend_stands_beside_the_best_baseline_of_each_kind():
    figures = [
        (HEADLINE, "ours", "cuda", 90, 20),
        (HEADLINE, "ours", "triton", 100, 30),
        (HEADLINE, "option", "softcap", 110, 30),
        (HEADLINE, "eager", "sdpa", 900, 45),
        (HEADLINE, "eager", "bmm+lerp", 210, 50),
        (HEADLINE, "liger", "Liger-Kernel", 80, 10),
        (BANDWIDTH, "ours", "triton", 260, 240),
        (BANDWIDTH, "copy", "copy", 200, 0),
        ("where ours failed", "eager", "sdpa", 1, 1),
    ]
    keys = "shape", "kind", "name", "wall_us", "peak_mb"
    rows = [dict(zip(keys, row, strict=True)) for row in figures]
    assert list(report.comparisons({"machine": {"auto": "triton"}, "rows": rows})) == [
        ("`wmt` against eager code, µs", 100, 210),
        ("`wmt` against Liger-Kernel, µs", 100, 80),
        ("`wmt` against eager code, peak MB", 30, 45),
        ("`wmt-32k` against a plain copy, µs", 260, 200),
    ]


@pytest.mark.parametrize("name", ["op-cpu", "op-h100", "loss-cpu", "loss-h100"])
def test_each_stored_table_is_that_of_its_timings(name):
    path = ROOT / "bench/results" / f"{name}.json"
    assert report.table(json.loads(path.read_text())) == path.with_suffix(".md").read_text()


def test_one_command_writes_each_ops_json_table_and_plot(tmp_path):
    options = ["--device=cpu", "--shapes", HEADLINE, "4k", "--no-compile", "--seconds=0"]
    command = [sys.executable, "-m", "bench.op", *options, f"--out={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    mixup, loss = (json.loads((tmp_path / f"{op}-cpu.json").read_text()) for op in ("op", "loss"))
    assert [row["name"] for row in mixup["rows"]] == ["torch", *BASELINES]
    assert all(0 < r["kernel_us"] < r["wall_us"] and r["peak_mb"] > 41 for r in mixup["rows"])
    ours, eager = (next(r for r in loss["rows"] if r["kind"] == kind) for kind in ("ours", "eager"))
    assert ours["loss"] == pytest.approx(eager["loss"], rel=1e-3)
    assert 0 < ours["peak_mb"] < eager["peak_mb"] / 5
    assert loss["comparisons"][0][1:] == [ours["wall_us"], eager["wall_us"]]
    for op in ("op", "loss"):
        assert (tmp_path / f"{op}-cpu.md").read_text() in done.stdout
        assert (tmp_path / f"{op}-cpu.png").read_bytes().startswith(b"\x89PNG")

"""`python -m eal_kernels`, and the tolerance that it shares with these tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import eal_kernels
from eal_kernels import __main__ as self_check
from eal_kernels import accuracy, backends
from eal_kernels.backends import torch_backend
from tests.kernels.cases import GPU, running


@pytest.fixture
def only_the_fallback(monkeypatch):
    monkeypatch.setattr(backends, "NAMES", ("torch",))


@pytest.mark.parametrize("absent", [["numpy"], ["numpy", "triton"]], ids=["base", "bare"])
def test_the_self_check_passes_with_no_gpu_and_few_packages(absent):
    code = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent}));"
        "runpy.run_module('eal_kernels', run_name='__main__')"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "0"}
    root = Path(eal_kernels.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for text in (torch.__version__, "auto takes torch", "triton: cannot run", "cuda: cannot run"):
        assert text in done.stdout
    assert done.stdout.count(" ok (") == 10
    assert "Sparse" not in done.stderr


@pytest.mark.usefixtures("only_the_fallback")
@pytest.mark.parametrize("factor", [1.001, torch.nan])
@pytest.mark.parametrize("result", ["mixed", "query", "key", "source", "target"])
def test_a_wrong_result_fails_the_self_check(result, factor, monkeypatch, capsys):
    forward, backward = torch_backend.forward, torch_backend.backward

    def wrong_backward(*arguments):
        gradients = backward(*arguments)
        getattr(gradients, result).mul_(factor)
        return gradients

    if result == "mixed":
        monkeypatch.setattr(torch_backend, "forward", lambda *a: forward(*a) * factor)
    else:
        monkeypatch.setattr(torch_backend, "backward", wrong_backward)
    assert self_check.main([]) == 1
    name = result if result == "mixed" else f"grad_{result}"
    assert f"MISMATCH: {name} is off by" in capsys.readouterr().out


@pytest.mark.usefixtures("only_the_fallback")
@pytest.mark.parametrize(("part", "result"), [(0, "grad_weight"), (2, "total")])
def test_a_wrong_loss_fails_the_self_check(part, result, monkeypatch, capsys):
    loss_rows = torch_backend.loss_rows

    def wrong(*arguments):
        loss_rows(*arguments)
        arguments[part].mul_(1.001)

    monkeypatch.setattr(torch_backend, "loss_rows", wrong)
    assert self_check.main([]) == 1
    assert f"{result} is off by" in capsys.readouterr().out


@pytest.mark.skipif(GPU, reason="a GPU has TF32 of its own")
def test_the_self_check_passes_with_tf32_on(monkeypatch, capsys):
    monkeypatch.setattr(backends, "NAMES", ("triton",))
    monkeypatch.setattr(self_check, "_MIXUP_CASES", self_check._MIXUP_CASES[:2])
    monkeypatch.setattr(self_check, "_LOSS_CASES", ())
    try:
        torch.set_float32_matmul_precision("high")
        with running("triton"):
            assert self_check.main([]) == 0
    finally:
        accuracy.use_ieee_products()
    assert capsys.readouterr().out.count(" ok (") == 2


@pytest.mark.usefixtures("only_the_fallback")
def test_a_backend_that_raises_fails_the_self_check_with_its_message(monkeypatch, capsys):
    def crash(*arguments):
        raise RuntimeError("no kernel image")

    monkeypatch.setattr(torch_backend, "forward", crash)
    assert self_check.main([]) == 1
    assert "FAILED: RuntimeError: no kernel image" in capsys.readouterr().out


@pytest.mark.usefixtures("only_the_fallback")
def test_a_backend_may_describe_its_build(monkeypatch, capsys):
    monkeypatch.setattr(torch_backend, "describe", lambda: "built for sm_70", raising=False)
    assert self_check.main([]) == 0
    assert "torch backend: built for sm_70" in capsys.readouterr().out


@pytest.mark.parametrize("eager", [torch.nan, torch.inf, 2.0])
def test_a_gross_error_of_eager_code_does_not_widen_the_tolerance(eager):
    exact = torch.ones(3, dtype=torch.float64)
    assert accuracy.error(exact * 1.001, exact, exact * eager, torch.float16).ok
    assert not accuracy.error(exact * 1.01, exact, exact * eager, torch.float16).ok

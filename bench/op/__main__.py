"""`python -m bench.op`: time the ops and their baselines, and write JSON, tables and plots."""

import argparse
import importlib.metadata
import json
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import pytest
import torch

from bench.op import loss, mixup, report
from eal_kernels import __version__, backends

_SHAPES = {"mixup": list(mixup.SHAPES), "loss": list(loss.SHAPES)}
_FILES = {"mixup": "op", "loss": "loss"}


class _Plan:
    """A pytest plugin that chooses the cases, and notes for each op those that could not run."""

    def __init__(self, options: argparse.Namespace, device: torch.device) -> None:
        self.options = options
        self.device = device
        self.notes: dict[str, dict[str, None]] = {op: {} for op in _SHAPES}

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if _op(metafunc.function.__name__) == "mixup":
            metafunc.parametrize(("shape", "kind", "name"), list(self._mixup_cases()))
        else:
            metafunc.parametrize(("shape", "call", "kind", "name"), list(self._loss_cases()))
        seconds = None if self.options.compile_only else self.options.seconds
        metafunc.parametrize(("device", "seconds"), [(self.device, seconds)], ids=[""])

    def _mixup_cases(self) -> Iterator[tuple[str, str, str]]:
        # The headline comes first, so that its static graphs exist before any dynamic one.
        for shape in self.options.plan.get("mixup", []):
            contenders = self._ours()
            if shape == mixup.HEADLINE or not self.options.judged:
                contenders += product(("eager", "compiled"), mixup.BASELINES)
            if shape == mixup.BANDWIDTH:
                contenders.append(("copy", "copy"))
            yield from ((shape, kind, name) for kind, name in contenders if self._wanted(kind))

    def _loss_cases(self) -> Iterator[tuple[str, str, str, str]]:
        for call in self.options.calls:
            contenders = self._ours() + [("option", name) for name in loss.OPTIONS[call]]
            contenders += [
                (baseline.kind, name)
                for name, baseline in loss.BASELINES.items()
                if (baseline.two_passes or call != "two_pass_loss")
                and (self.device.type == "cuda" or not baseline.package)
            ]
            for shape in self.options.plan.get("loss", []):
                yield from ((shape, call, *one) for one in contenders if self._wanted(one[0]))

    def _ours(self) -> list[tuple[str, str]]:
        names = backends.NAMES if self.device.type == "cuda" else ("torch",)
        return [("ours", name) for name in names]

    def _wanted(self, kind: str) -> bool:
        if kind.startswith("compiled"):
            return not self.options.no_compile
        return not (self.options.compile_only and kind == "eager")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        case = report.nodeid.rpartition("::")[2]
        if report.skipped and isinstance(report.longrepr, tuple):
            self.notes[_op(case)][report.longrepr[2]] = None
        elif report.failed:
            self.notes[_op(case)][f"FAILED: {case}"] = None


def _op(test: str) -> str:
    return test.removeprefix("test_").partition("[")[0]


def main(arguments: list[str] | None = None) -> int:
    options = _parse(arguments)
    device = torch.device(options.device)
    plan = _Plan(options, device)
    # glibc keeps freed memory up to twice the largest block that it has seen. In a trainer, the
    # model's first large tensor raises that to its limit of 64 MB.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    if device.type == "cuda":
        # Tune compiled kernels anew, since `--compile-only` may have tuned them on a busy GPU.
        from torch._inductor import config

        config.autotune_local_cache = False
    with tempfile.TemporaryDirectory() as folder:
        raw = Path(folder, "raw.json")
        flags = ["-q", "--tb=short", "--disable-warnings", "-pno:cacheprovider"]
        flags += ["--benchmark-quiet", f"--benchmark-json={raw}"]
        cases = [f"{Path(__file__).with_name('timings.py')}::test_{op}" for op in options.plan]
        status = pytest.main([*cases, *flags], plugins=[plan])
        text = raw.read_text() if raw.exists() else ""
    if options.compile_only:
        return int(status)
    if not text:
        print("error: nothing was timed. Is pytest-benchmark installed?", file=sys.stderr)
        return 1
    measured = json.loads(text)
    name = "cpu" if device.type == "cpu" else torch.cuda.get_device_name()
    options.out.mkdir(parents=True, exist_ok=True)
    paths = []
    for op in options.plan:
        rows = [b["extra_info"] for b in measured["benchmarks"] if _op(b["name"]) == op]
        results = {
            "op": op,
            "machine": _machine(op, device, measured["machine_info"]),
            "notes": list(plan.notes[op]),
            "rows": [row for row in rows if row],
        }
        results["comparisons"] = list(report.comparisons(results))
        paths.append(options.out / f"{_FILES[op]}-{re.sub('[^a-z0-9]+', '-', name.lower())}.json")
        paths[-1].write_text(_one_row_a_line(results), encoding="utf-8")
    # The plots come last, so that a machine with no matplotlib still gets all figures.
    for path in paths:
        report.main([str(path)])
    return int(status)


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.op", description=__doc__)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    add = parser.add_argument
    add("--device", choices=sorted({"cpu", default}), default=default)
    add("--ops", nargs="+", choices=_SHAPES, default=list(_SHAPES), help="(default: both)")
    shapes = [*mixup.SHAPES, *loss.SHAPES]
    about = f"of {', '.join(shapes)} (default: all of the mixup's, and two of the loss's)"
    add("--shapes", nargs="+", choices=shapes, metavar="SHAPE", help=about)
    add("--calls", nargs="+", choices=loss.CALLS, default=loss.CALLS, help="losses")
    add("--judged", action="store_true", help="only the mixup's headline and its bandwidth")
    add("--seconds", type=float, default=1.0, help="of timing for each case (default: 1)")
    add("--no-compile", action="store_true", help="leave out torch.compile of the baselines")
    add("--compile-only", action="store_true", help="fill the compilers' caches; time nothing")
    add("--out", type=Path, default=Path("build/bench"), help="folder (default: build/bench)")
    options = parser.parse_args(arguments)
    mixups = mixup.JUDGED[options.device] if options.judged else _SHAPES["mixup"]
    wanted = options.shapes or [*mixups, *loss.JUDGED[options.device]]
    chosen = {op: [shape for shape in _SHAPES[op] if shape in wanted] for op in options.ops}
    options.plan = {op: names for op, names in chosen.items() if names}
    if not options.plan:
        parser.error(f"--shapes names none of {', '.join(_SHAPES[options.ops[0]])}")
    return options


def _machine(op: backends.Op, device: torch.device, info: dict[str, Any]) -> dict[str, str]:
    """Describe the machine, with nothing that identifies it: results get pasted in public."""
    hardware = f"{info.get('cpu', {}).get('brand_raw', 'CPU')}, {torch.get_num_threads()} threads"
    versions = f"eal-kernels {__version__}, torch {torch.__version__}"
    dtype, dtypes = torch.float32, "fp32"
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability()
        hardware = f"{torch.cuda.get_device_name()} (sm_{major}{minor}), {hardware}"
        for triton in importlib.metadata.distributions(name="triton"):
            versions += f", triton {triton.version}"
        dtype, dtypes = torch.float16, "fp16 queries and keys, fp32 embeddings"
    if op == "loss":
        dtype = loss.product_dtype(device)
        dtypes = f"fp32 tensors, products in {str(dtype).removeprefix('torch.')}"
    return {
        "device": device.type,
        "hardware": hardware,
        "versions": f"{versions}, Python {platform.python_version()}",
        "dtypes": dtypes,
        "auto": backends.automatic(device, dtype, op)[0],
    }


def _one_row_a_line(results: dict[str, Any]) -> str:
    text = json.dumps(results, ensure_ascii=False)
    return re.sub(r'(?<=[\[ ])(\{"shape")', r"\n\1", text).replace(" \n", "\n") + "\n"


if __name__ == "__main__":
    sys.exit(main())

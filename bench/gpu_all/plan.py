"""The steps, with their sizes and their shares of the time on a GPU and on a CPU."""

import os
from functools import partial
from typing import Any

from bench.gpu_all import readers
from bench.gpu_all.machine import cores
from bench.gpu_all.runner import PROGRAMS, Step, present, read_json

SECONDS = 525
MACHINE = Step("machine", 30, ["-m", "bench.gpu_all.machine", "{folder}/machine.json"], needs=())

_TRAINER = (
    "torch", "filelock", "numba", "numpy", "regex", "rich", "sacrebleu", "safetensors",
    "sentencepiece",
)  # fmt: skip
_ONE_RANK = "test_one_joined_rank_trains_as_a_lone_process_and_only_its_waits_are_long"
_TRAINER_TESTS = f"""
    tests/nmt/training/test_graphs.py tests/nmt/test_objective.py
    tests/nmt/training/test_ranks.py::{_ONE_RANK}
"""
_MIXUP_TESTS = """
    tests/kernels/test_values.py tests/kernels/test_masks.py tests/kernels/test_layouts.py
    tests/kernels/test_autograd.py tests/kernels/test_compile.py
    tests/kernels/triton/test_precision.py
    tests/kernels/cuda/test_tiling.py tests/kernels/cuda/test_launch.py
"""
_GPU_BYTES_A_WORKER = 4 * 2**30
_CPU_TESTS = 24

Card = dict[str, Any]


def steps(cards: list[Card]) -> list[Step]:
    """The tests come last: they can use any time that is left, and wind up when there is none."""
    gpu = bool(cards)
    race = "-m bench.train --parts train --deadline {seconds} --json {folder}/race.json --presets"
    race += " base" if gpu else " tiny --rounds 3"
    training = ["-m", "bench.gpu_all.training", "{folder}"]
    return [
        _build(45 if gpu else 60, cards),
        Step("self-check", 55 if gpu else 20, ["-m", "eal_kernels"], readers.self_check),
        Step("training run", 55 if gpu else 80, training, readers.training, _TRAINER),
        Step("training race", 90 if gpu else 100, race.split(), readers.race),
        _benchmark("mixup", 60 if gpu else 25, "wmt wmt-32k" if gpu else "wmt --no-compile"),
        _benchmark("loss", 75 if gpu else 80, "32k 256k" if gpu else "4k"),
        _tests("trainer", 35 if gpu else 40, _TRAINER_TESTS, cards, _TRAINER),
        _tests("loss", 40 if gpu else 45, "tests/kernels/loss", cards),
        _tests("mixup", 40 if gpu else 45, _MIXUP_TESTS, cards),
    ]


def _build(seconds: float, cards: list[Card]) -> Step:
    # Each architecture costs a compilation. Every nvcc has 7.5, and newer cards run 9.0's PTX.
    capabilities = {min(tuple(card["capability"]), (9, 0)) for card in cards} or {(7, 5)}
    own = ";".join(f"{major}.{minor}+PTX" for major, minor in sorted(capabilities))
    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST") if not cards else None
    environment = {"EAL_BUILD_CUDA": "1", "TORCH_CUDA_ARCH_LIST": architectures or own}
    return Step("build", seconds, ["csrc/build.py"], readers.build, PROGRAMS, environment)


def _benchmark(op: str, seconds: float, shapes: str) -> Step:
    arguments = f"-m bench.op --ops {op} --seconds 0.3 --out {{folder}} --shapes {shapes}".split()
    read = partial(read_json, pattern="loss-*.json" if op == "loss" else "op-*.json")
    return Step(f"{op} benchmark", seconds, arguments, read, ("torch", "pytest_benchmark"))


def _tests(
    name: str, seconds: float, paths: str, cards: list[Card], needs: tuple[str, ...] = ("torch",)
) -> Step:
    arguments = f"""
        -m pytest -q --tb=short --disable-warnings --continue-on-collection-errors
        -p no:cacheprovider -p bench.gpu_all.pytest_plugin --outcomes={{folder}}/outcomes
        --wind-up={{seconds}} {"" if cards else f"--sample={_CPU_TESTS}"} {paths}
    """.split()
    workers = min(cores(), 8, cards[0]["bytes"] // _GPU_BYTES_A_WORKER if cards else 8)
    if workers > 1 and present("xdist"):
        # One test at a time for each worker keeps the order.
        arguments += [f"--numprocesses={workers}", "--maxschedchunk=1"]
    # Under CI a missing tool would fail its tests.
    environment = {"OMP_NUM_THREADS": "1", "PYTEST_ADDOPTS": "", "CI": ""}
    # Its status is also 1 when a file's only fault is that it imports a missing package.
    needs += ("pytest",)
    return Step(f"{name} tests", seconds, arguments, readers.tests, needs, environment, ends=(0, 1))

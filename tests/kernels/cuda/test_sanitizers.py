"""The emulation under AddressSanitizer and ThreadSanitizer, and proof that its checks can fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.cases import sample
from tests.kernels.cuda.harness import CSRC, ROOT, build, gxx, require

RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so"}
PYTEST = "import pytest, sys; sys.exit(pytest.main())"
ONE_CASE = """
import pathlib, sys, torch
from tests.kernels.cases import Backend, Shape
from tests.kernels.cuda.harness import on_cpu
from tests.kernels.loss import cases as loss
cuda = Backend("cuda", torch.device("cpu"))
with on_cpu(csrc=pathlib.Path(sys.argv[1])) as state:
    case = cuda.case("fp16", shape=Shape(1, 20), ratio=1.0)
    unaligned = torch.zeros(case.key.numel() + 1, dtype=torch.float16)[1:].view_as(case.key)
    cuda.run(case.but(key=unaligned))
    loss.Backend(cuda.name, cuda.device).run(loss.make_case())
sys.exit("race between blocks" if state.races else 0)
"""


def run_python(variant, code, *arguments):
    """Return the exit status and the output of a Python whose emulation is this variant."""
    environment = os.environ | {
        "EAL_EMULATION": variant,
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",  # ThreadSanitizer does not know OpenMP's barriers
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2",
        "TSAN_OPTIONS": "halt_on_error=1",
    }
    if variant in RUNTIMES:
        # Without libstdc++ loaded early, the runtime dies at torch's first C++ exception.
        names = RUNTIMES[variant], "libstdc++.so"
        paths = [gxx(f"-print-file-name={name}").strip() for name in names]
        require(Path(paths[0]).is_file(), f"g++ has no {names[0]}")
        environment["LD_PRELOAD"] = " ".join(paths)
        code = f"import os; del os.environ['LD_PRELOAD']  # not for the compilers\n{code}"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def assert_clean(sanitizer, *arguments):
    build(sanitizer)  # here a missing g++ skips the test, and there it would pass it
    options = "-q", "-s", "-k", "cuda", "-p", "no:cacheprovider"
    status, output = run_python(sanitizer, PYTEST, *options, *arguments)
    assert status == 0, output
    assert "Sanitizer" not in output
    assert " passed" in output


@pytest.mark.parametrize("sanitizer", RUNTIMES)
def test_a_sample_of_the_suite_is_clean(sanitizer):
    loss = "edge_of_a_vector", "too_large_to_copy", "past_its_row", "all_options"
    chosen = f"cuda and ({' or '.join(('tiling', 'layouts', *loss))})"
    files = (
        "tests/kernels/cuda/test_tiling.py",
        "tests/kernels/test_layouts.py",
        "tests/kernels/loss",
    )
    assert_clean(sanitizer, *files, "-k", chosen)


PIECES = {
    "values": ("tests/kernels/test_values.py", "-k", "cuda and not 1024_tokens"),
    "longest": ("tests/kernels/test_values.py::test_1024_tokens_of_width_1024_are_right",),
    "masks": ("tests/kernels/test_masks.py",),
    "layouts": ("tests/kernels/test_layouts.py",),
    "autograd": ("tests/kernels/test_autograd.py",),
    "compile": ("tests/kernels/test_compile.py",),
    "tiling": ("tests/kernels/cuda/test_tiling.py",),
    "loss": ("tests/kernels/loss", "-k", "cuda and not traffic"),
}


@pytest.mark.full
@pytest.mark.parametrize("sanitizer", RUNTIMES)
@pytest.mark.parametrize("piece", PIECES)
def test_the_whole_suite_is_clean(sanitizer, piece):
    assert_clean(sanitizer, "--full", *PIECES[piece])


# The variant, the file, the right text, the wrong text, and what must then be reported.
FAULTS = {
    "global-overrun": (
        "address",
        "forward.cu",
        "p.rows_of(task.sentence)[p.sources] =",
        "p.rows_of(task.sentence)[p.sources + 1] =",
        "AddressSanitizer: heap-buffer-overflow",
    ),
    "missing-barrier": (
        "thread",
        "forward.cu",
        "  __syncthreads();\n",
        "",
        "ThreadSanitizer: data race",
    ),
    "shared-overrun": (
        "address",
        "forward.cu",
        "slot < kRows)",
        "slot <= kRows)",
        "AddressSanitizer: global-buffer-overflow",
    ),
    "missing-barrier-before-wmma-store": (
        "thread",
        "tiles.cuh",
        "  __syncthreads();  // other warps",
        "  // other warps",
        "ThreadSanitizer: data race",
    ),
    "missing-barrier-between-groups-of-slots": (
        "thread",
        "backward.cu",
        "    __syncthreads();  // the last weights",
        "    // the last weights",
        "ThreadSanitizer: data race",
    ),
    "target-side-overrun": (
        "address",
        "backward.cu",
        "n < end ? n : kNoRow",
        "n",
        "AddressSanitizer: heap-buffer-overflow",
    ),
    "two-blocks-write-one-place": (
        "traffic",
        "forward.cu",
        "if (slot < sample_size) return;",
        "",
        "race between blocks",
    ),
    "unaligned-wide-load": (
        "plain",
        "launch.cuh",
        "reinterpret_cast<uintptr_t>(data) % 16 == 0",
        "true",
        "misaligned address",
    ),
    "loss-row-overrun": (
        "address",
        "loss.cu",
        "if (column < l.entries) add_column",
        "add_column",
        "AddressSanitizer: heap-",  # or a use after free, as the heap happens to lie
    ),
    "loss-missing-barrier": (
        "thread",
        "loss.cu",
        "  __syncthreads();  // which also",
        "  // which also",
        "ThreadSanitizer: data race",
    ),
    "unaligned-wmma-row": ("plain", "tiles.cuh", "? 16 : 4", "? 8 : 4", "start on 32 bytes"),
    "divergent-barrier": (
        "plain",
        "forward.cu",
        "if (rows <= 0) return;",
        "if (team_row<T>() >= rows) return;",
        "never reach a barrier",
    ),
}


@pytest.mark.parametrize(
    "fault", sample([(name,) for name in FAULTS], [("global-overrun",), ("missing-barrier",)])
)
def test_a_planted_fault_is_caught(fault, tmp_path):
    variant, name, right, wrong, report = FAULTS[fault]
    csrc = Path(shutil.copytree(CSRC, tmp_path / "csrc"))
    text = (csrc / name).read_text()
    assert text.count(right) == 1
    (csrc / name).write_text(text.replace(right, wrong))
    build(variant, csrc)
    status, output = run_python(variant, ONE_CASE, csrc)
    assert status != 0
    assert report in output

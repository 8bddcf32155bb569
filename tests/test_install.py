"""The package as pip installs it, with no nvcc, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Run Python code with an installed copy first on its path."""
    folder = tmp_path_factory.mktemp("install")
    source, site = folder / "source", folder / "site"
    built = shutil.ignore_patterns("*.so", "build.json", "__pycache__")
    for name in ("eal_kernels", "model", "csrc"):
        shutil.copytree(ROOT / name, source / name, ignore=built)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, source)
    path = [part for part in os.get_exec_path() if not shutil.which("nvcc", path=part)]
    environment = {k: v for k, v in os.environ.items() if k not in ("CUDA_HOME", "EAL_BUILD_CUDA")}
    environment |= {"PATH": os.pathsep.join(path), "TRITON_INTERPRET": "0"}
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"
    subprocess.run([*pip, "--target", site, source], env=environment, check=True)

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=environment | {"PYTHONPATH": str(site)},
            capture_output=True, text=True,
        )  # fmt: skip

    return run


def test_the_installed_op_passes_its_self_check_without_the_cuda_library(installed):
    outcome = installed("-m", "eal_kernels")
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert "not built" in outcome.stdout


def test_only_the_interpreter_extra_asks_for_triton_and_development_has_it(installed):
    code = "from importlib.metadata import requires; print(*requires('eal-kernels'), sep='\\n')"
    required = installed("-c", code).stdout.splitlines()
    assert [line for line in required if "extra ==" not in line] == ["torch>=2.10"]
    [triton] = [line for line in required if line.startswith("triton")]
    assert 'extra == "interpreter"' in triton
    assert any("interpreter" in line and 'extra == "dev"' in line for line in required)


def test_the_installed_trainer_has_its_command_and_recipes(installed):
    assert "translate" in installed("site/bin/eal", "--help").stdout
    code = "import eal_nmt.recipes as r; print(r.__file__, r.with_preset(r.read_recipe('demo')))"
    assert re.search(r"/site/eal_nmt/.*'model.heads': 4", installed("-c", code).stdout)


def test_without_the_train_extra_eal_says_what_to_install(installed):
    outcome = installed("-S", "site/bin/eal", "demo")  # -S hides all other installed packages
    [line] = outcome.stderr.splitlines()
    assert (outcome.returncode, "[train]" in line) == (1, True)

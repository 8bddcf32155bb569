"""The build's switches and packages, with a stand-in for nvcc in a copy of the project."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from csrc import build
from eal_kernels.backends.cuda_backend import library
from tests.kernels.cuda.harness import ROOT, require

CODES = {"12.9": "sm_60 sm_70 sm_75 sm_80 sm_86 sm_90", "13.0": "sm_75 sm_80 sm_86 sm_90"}
# Its output is its command line, so a test can read the targets from the "library".
FAKE_NVCC = """#!/bin/sh
case $1 in
  --version) echo "Cuda compilation tools, release {version}, V{version}.1";;
  --list-gpu-code) echo {codes};;
  *) [ -z "$BROKEN" ] || {{ echo "forward.cu(1): error: planted" >&2; exit 1; }}
     echo call >> "$0.log"; for output; do :; done; echo "$@" > "$output";;
esac
"""


class Project:
    def __init__(self, folder):
        self.root, self.path = folder / "a checkout", folder / "on path"
        self.environment = {"PATH": str(self.path / "bin")}
        ignore = shutil.ignore_patterns("__pycache__", "*.egg-info", build.LIBRARY, build.RECORD)
        for name in ("csrc", "eal_kernels", "model"):
            shutil.copytree(ROOT / name, self.root / name, ignore=ignore)
        for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "Makefile"):
            shutil.copy(ROOT / name, self.root)
        (self.path / "bin").mkdir(parents=True)
        ninja = shutil.which("ninja", path=f"{sys.prefix}/bin{os.pathsep}{os.environ['PATH']}")
        require(ninja, "the build needs ninja")
        (self.path / "bin" / "ninja").symlink_to(ninja)

    def add_nvcc(self, version, home=None):
        nvcc = (home or self.path) / "bin" / "nvcc"
        nvcc.parent.mkdir(parents=True, exist_ok=True)
        nvcc.write_text(FAKE_NVCC.format(version=version, codes=CODES.get(version, "")))
        nvcc.chmod(0o755)
        return nvcc.with_suffix(".log")

    def python(self, *arguments, fails=False, **switches):
        inherited = {
            name: os.environ[name] for name in ("HOME", "LD_LIBRARY_PATH") if name in os.environ
        }
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.root,
            env=inherited | self.environment | switches,
            capture_output=True,
            text=True,
        )
        assert bool(result.returncode) == fails, result.stderr
        assert "Traceback" not in result.stderr
        return result.stderr

    def build(self, **arguments):
        return self.python("csrc/build.py", **arguments)

    def package(self, kind, **arguments):
        """Call the hook that pip calls, and return what it makes, or else its messages."""
        shutil.rmtree(self.root / "dist", ignore_errors=True)
        code = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
        messages = self.python("-c", code, **arguments)
        return messages if arguments.get("fails") else next((self.root / "dist").iterdir())

    @property
    def record(self):
        return json.loads((self.root / build.PACKAGE / build.RECORD).read_text())

    @property
    def library(self):
        return self.root / build.PACKAGE / build.LIBRARY


@pytest.fixture
def project(tmp_path):
    if sys.platform != "linux":
        pytest.skip("the library builds on Linux only")
    return Project(tmp_path)


def test_nvcc_12_builds_for_four_gpus_and_newer_ones(project):
    project.add_nvcc("12.9")
    project.build()
    targets = ["sm_70", "sm_75", "sm_80", "sm_90", "compute_90"]
    assert project.record == {"nvcc": "12.9", "targets": targets, "notes": []}
    assert all(f"code={target} " in project.library.read_text() for target in targets)


def test_nvcc_13_says_that_sm_70_is_missing_and_what_to_install(project):
    project.add_nvcc("13.0")
    for text in (project.build(), *project.record["notes"]):
        assert "cannot target sm_70" in text
        assert "install CUDA 12.9" in text
    assert project.record["targets"] == ["sm_75", "sm_80", "sm_90", "compute_90"]


def test_cuda_home_comes_before_path_if_it_has_an_nvcc(project, tmp_path):
    project.add_nvcc("13.0")
    assert "had no bin/nvcc" in project.build(CUDA_HOME=str(tmp_path / "home"))
    assert project.record["nvcc"] == "13.0"
    project.add_nvcc("12.9", tmp_path / "home")
    project.build(CUDA_HOME=str(tmp_path / "home"))
    assert project.record["nvcc"] == "12.9"


def test_conda_forges_compiler_beside_nvcc_is_taken_unless_another_is_named(project):
    project.add_nvcc("12.9")
    project.build()
    assert "-ccbin" not in project.library.read_text()
    compiler = project.path / "bin" / f"{platform.machine()}-conda-linux-gnu-g++"
    compiler.touch(0o755)
    project.build()
    assert f"-ccbin {compiler} " in project.library.read_text()
    project.build(NVCC_CCBIN="g++-13")
    assert "-ccbin g++-13 " in project.library.read_text()


@pytest.mark.parametrize(("version", "reason"), [(None, "No nvcc"), ("10.1", "too old")])
def test_no_usable_nvcc_is_an_error_only_if_the_library_is_demanded(project, version, reason):
    if version:
        project.add_nvcc(version)
    assert reason in project.build()
    assert reason in project.record["notes"][0]
    assert not project.library.exists()
    assert reason in project.build(EAL_BUILD_CUDA="1", fails=True)


def test_the_switch_skips_the_build_and_keeps_an_earlier_library(project):
    log = project.add_nvcc("12.9")
    project.build(EAL_BUILD_CUDA="0")
    assert not log.exists()
    assert project.record["notes"] == ["EAL_BUILD_CUDA was 0."]
    project.build()
    assert "stays as it was" in project.build(EAL_BUILD_CUDA="0")
    assert project.library.exists()
    assert project.record["nvcc"] == "12.9"


@pytest.mark.parametrize(
    ("switches", "message"),
    [
        ({"EAL_BUILD_CUDA": "yes"}, "must be 0, 1 or unset"),
        ({"TORCH_CUDA_ARCH_LIST": "V100"}, "holds 'V100'"),
        ({"TORCH_CUDA_ARCH_LIST": "7.0;8.0"}, "install CUDA 12.9"),
        ({"BROKEN": "1"}, "error: planted"),
    ],
)
def test_a_build_that_cannot_do_as_asked_fails_and_says_why(project, switches, message):
    project.add_nvcc("13.0")
    messages = project.build(fails=True, **switches)
    assert message in messages
    assert "EAL_BUILD_CUDA=0 skips" in messages


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("7.0", "sm_70"),
        ("7.0 8.6+PTX;7.0", "sm_70 sm_86 compute_86"),
        ("Volta;9.0a", "sm_70 compute_70 sm_90a"),
        ("12.0+PTX", "sm_120 compute_120"),
        (" ", ""),
    ],
)
def test_the_list_of_architectures_is_read_as_torch_reads_it(text, targets):
    assert build.parse_targets(text) == targets.split()


def test_ptx_alone_can_be_built_and_only_a_change_compiles_again(project):
    log = project.add_nvcc("12.9")
    project.build()
    project.build(TORCH_CUDA_ARCH_LIST="compute_70")
    flags = [word for word in project.library.read_text().split() if "gencode" in word]
    assert flags == ["-gencode=arch=compute_70,code=compute_70"]
    log.unlink()
    project.build()
    assert not log.exists()
    assert "code=sm_90" in project.library.read_text()
    header = project.root / "csrc" / "view.cuh"
    os.utime(header, (header.stat().st_atime, project.library.stat().st_mtime + 10))
    project.build()
    assert log.read_text().count("call") == len(list(header.parent.glob("*.cu"))) + 1


@pytest.mark.parametrize(("version", "ptx"), [("12.9", "compute_70"), ("13.0", "compute_75")])
def test_the_ptx_target_tests_the_oldest_ptx_and_then_restores_the_library(project, version, ptx):
    project.add_nvcc(version)
    require(make := shutil.which("make"), "this test needs make")
    variables = f"PYTHON={sys.executable}", "PYTEST=-c 'print(open(\"$(RECORD)\").read())'"
    command = [make, "-s", "gpu-test-ptx", *variables, f"RECORD={build.PACKAGE / build.RECORD}"]
    tested = subprocess.check_output(command, cwd=project.root, env=project.environment)
    assert json.loads(tested)["targets"] == [ptx]
    assert "sm_90" in project.record["targets"]


def test_a_wheel_is_tied_to_the_platform_only_if_it_holds_the_library(project):
    project.add_nvcc("13.0")
    project.build()  # neither this library nor the first wheel's may reach the second wheel
    for switch, tag in [("1", "-py3-none-linux_"), ("0", "-py3-none-any")]:
        wheel = project.package("wheel", EAL_BUILD_CUDA=switch)
        assert tag in wheel.name
        with zipfile.ZipFile(wheel) as archive:
            assert (f"{build.PACKAGE}/{build.LIBRARY}" in archive.namelist()) == (switch == "1")
            record = archive.read(f"{build.PACKAGE}/{build.RECORD}").decode()
        assert ("cannot target sm_70" if switch == "1" else "EAL_BUILD_CUDA was 0") in record


def test_an_sdist_holds_the_sources_and_nothing_built(project):
    log = project.add_nvcc("12.9")
    project.build()
    log.unlink()
    with tarfile.open(project.package("sdist")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {f"csrc/{path.name}" for path in (ROOT / "csrc").glob("*.*")} <= names
    assert not [name for name in names if name.endswith((build.LIBRARY, build.RECORD))]
    assert not log.exists()


def test_an_editable_install_builds_in_place_and_hides_no_failure(project):
    project.add_nvcc("12.9")
    project.package("editable")
    assert project.library.exists()
    failure = project.package("editable", BROKEN="1", EAL_BUILD_CUDA="1", fails=True)
    assert "error: planted" in failure
    project.package("editable", BROKEN="1")
    assert "error: planted" in project.record["notes"][0]
    assert not project.library.exists()


def break_ninja(project):
    ninja = project.path / "bin" / "ninja"
    ninja.unlink()
    ninja.write_text("no program")
    ninja.chmod(0o755)


@pytest.mark.parametrize(
    ("switches", "damage", "cause"),
    [
        ({"BROKEN": "1"}, None, "(forward.cu(1): error: planted)"),
        ({"TORCH_CUDA_ARCH_LIST": "7.0"}, None, "asks for sm_70"),
        ({}, break_ninja, "Exec format error"),
    ],
    ids=["compile", "plan", "tool"],
)
def test_a_build_that_nobody_asked_for_fails_into_a_pure_wheel_that_gives_the_cause(
    project, switches, damage, cause, tmp_path, monkeypatch
):
    project.add_nvcc("13.0")
    if damage:
        damage(project)
    wheel = project.package("wheel", **switches)
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    [about] = (tmp_path / "site").glob("*.dist-info/WHEEL")
    assert "Root-Is-Purelib: true" in about.read_text()
    monkeypatch.setattr(library, "FOLDER", tmp_path / "site" / build.PACKAGE)
    assert not (library.FOLDER / build.LIBRARY).exists()
    assert library.describe().startswith("not built. The build failed: ")
    assert cause in library.describe()


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "a.h(1): warning: first\nb.h(2): error: second\n1 error detected",
            "b.h(2): error: second",
        ),
        ("gcc: No such file or directory", "gcc: No such file or directory"),
        ("", "it gave no message"),
    ],
)
def test_the_cause_is_the_compilers_first_error_and_not_ninjas_words(output, cause):
    before = "[1/3] nvcc a.o\nFAILED: [code=1] a.o\n/error/nvcc -c a.cu\n"
    after = "\nninja: build stopped: subcommand failed.\n"
    assert build._first_error(before + output + after) == cause

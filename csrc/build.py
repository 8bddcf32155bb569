"""Builds the CUDA library with nvcc and ninja. It needs no torch.

setup.py calls this module. `python csrc/build.py` builds in place, for a checkout with no install.
EAL_BUILD_CUDA, CUDA_HOME, NVCC_CCBIN and TORCH_CUDA_ARCH_LIST steer both; see docs/gpu.md.
"""

import argparse
import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

CSRC = Path(__file__).resolve().parent
PACKAGE = Path("eal_kernels/backends/cuda_backend")
LIBRARY = "libeal_kernels.so"
# pip hides a successful build's output, so `describe()` repeats it from this file.
RECORD = "build.json"

DEFAULT_TARGETS = ("sm_70", "sm_75", "sm_80", "sm_90")
# The names that torch accepts in TORCH_CUDA_ARCH_LIST.
FAMILIES = {
    "Maxwell": "5.0;5.2+PTX",
    "Pascal": "6.0;6.1+PTX",
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;12.0+PTX",
}
OLDEST_NVCC = (11, 2)
NO_VOLTA = (
    "nvcc {version} cannot target sm_70, so a V100 cannot use this build. For a V100, install "
    "CUDA 12.9 as docs/gpu.md shows, set CUDA_HOME to it and build again."
)


class BuildError(Exception):
    def __str__(self) -> str:
        return (
            f"{self.args[0]}\nEAL_BUILD_CUDA=0 skips the CUDA library; all else works without it."
        )


class Plan(NamedTuple):
    """What to build. With no `nvcc` nothing is, and `notes` says why."""

    notes: tuple[str, ...]
    nvcc: str | None = None
    version: str | None = None
    targets: tuple[str, ...] = ()  # sm_XY is machine code and compute_XY is PTX
    host_compiler: str | None = None  # None leaves the choice to nvcc


def make_plan(oldest_ptx: bool = False) -> Plan:
    switch = os.environ.get("EAL_BUILD_CUDA", "")
    if switch not in ("", "0", "1"):
        raise BuildError(f"EAL_BUILD_CUDA must be 0, 1 or unset, not {switch!r}.")
    if switch == "0":
        return Plan(("EAL_BUILD_CUDA was 0.",))
    plan = _plan_with_any_nvcc(oldest_ptx)
    if plan.nvcc is None and switch == "1":
        raise BuildError(f"EAL_BUILD_CUDA is 1, but the build cannot run. {' '.join(plan.notes)}")
    return plan


def plan_after(error: Exception) -> Plan:
    """Let an install go on without the library, unless EAL_BUILD_CUDA says that it must not."""
    if os.environ.get("EAL_BUILD_CUDA"):
        raise error
    cause = error.args[0] if isinstance(error, BuildError) else f"{type(error).__name__}: {error}"
    return Plan((f"The build failed: {cause}", "EAL_BUILD_CUDA=1 makes that stop the install."))


def _plan_with_any_nvcc(oldest_ptx: bool) -> Plan:
    if sys.platform != "linux":
        return Plan(("The library builds on Linux only.",))
    home = os.environ.get("CUDA_HOME")
    nvcc = shutil.which(str(Path(home, "bin", "nvcc"))) if home else None
    notes = [f"CUDA_HOME ({home}) had no bin/nvcc."] if home and not nvcc else []
    nvcc = nvcc or shutil.which("nvcc")
    if nvcc is None:
        advice = "No nvcc was found in CUDA_HOME or on PATH. Install CUDA 12.9 and build again."
        return Plan((*notes, advice))

    release = re.search(r"release (\d+)\.(\d+)", _ask(nvcc, "--version"))
    if release is None:
        raise BuildError(f"{nvcc} --version names no release.")
    version = f"{release[1]}.{release[2]}"
    if (int(release[1]), int(release[2])) < OLDEST_NVCC:
        return Plan((*notes, f"nvcc {version} is too old. Install CUDA 12.9 and build again."))
    supported = _ask(nvcc, "--list-gpu-code").split()
    if "sm_70" not in supported:
        notes.append(NO_VOLTA.format(version=version))

    targets = [] if oldest_ptx else parse_targets(os.environ.get("TORCH_CUDA_ARCH_LIST", ""))
    missing = [t for t in targets if t.replace("compute", "sm").rstrip("af") not in supported]
    if missing:
        raise BuildError(
            f"TORCH_CUDA_ARCH_LIST asks for {', '.join(missing)}, but nvcc {version} has only "
            f"{', '.join(supported)}. {' '.join(notes)}"
        )
    if not targets:
        targets = [target for target in DEFAULT_TARGETS if target in supported]
        if not targets:
            raise BuildError(f"nvcc {version} has no default target. Set TORCH_CUDA_ARCH_LIST.")
        ptx = [target.replace("sm", "compute") for target in targets]
        targets = ptx[:1] if oldest_ptx else [*targets, ptx[-1]]
    path = Path(nvcc).absolute()
    return Plan(tuple(notes), str(path), version, tuple(targets), _host_compiler(path))


def _host_compiler(nvcc: Path) -> str | None:
    """Prefer conda-forge's g++ beside nvcc, since the system's g++ or glibc may be too new for it.

    That one comes with a C library's headers of its own, and needs no activated environment.
    """
    beside = nvcc.with_name(f"{platform.machine()}-conda-linux-gnu-g++")
    return os.environ.get("NVCC_CCBIN") or shutil.which(str(beside))


def _ask(nvcc: str, flag: str) -> str:
    try:
        result = subprocess.run([nvcc, flag], capture_output=True, text=True)
    except OSError as error:
        raise BuildError(f"{nvcc} does not run: {error}") from None
    if result.returncode:
        raise BuildError(f"{nvcc} {flag} failed: {result.stderr.strip()}")
    return result.stdout


def parse_targets(text: str) -> list[str]:
    """Read TORCH_CUDA_ARCH_LIST as torch does. Also, `compute_70` asks for PTX alone."""
    for family, entries in FAMILIES.items():
        text = text.replace(family, entries)
    targets = []
    for entry in re.findall(r"[^;,\s]+", text):
        if re.fullmatch(r"compute_\d+", entry):
            targets.append(entry)
        elif match := re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)*", entry):
            kinds = ("sm", "compute") if match[3] else ("sm",)
            targets += [f"{kind}_{match[1]}{match[2]}" for kind in kinds]
        else:
            raise BuildError(f"TORCH_CUDA_ARCH_LIST holds {entry!r}; write it like '7.0;8.0+PTX'.")
    return list(dict.fromkeys(targets))


def build(plan: Plan, destination: Path, work: Path) -> None:
    """Leave in `destination` the record, and the library exactly if the plan has an nvcc."""
    destination.mkdir(parents=True, exist_ok=True)
    library = _compile(plan, work) if plan.nvcc else None
    # A new file, since overwriting a library crashes the processes that have loaded it.
    (destination / LIBRARY).unlink(missing_ok=True)
    if library:
        shutil.copy(library, destination / LIBRARY)
    record = {"nvcc": plan.version, "targets": plan.targets, "notes": plan.notes}
    (destination / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    outcome = f"built for {', '.join(plan.targets)}" if library else "not built"
    print(f"The CUDA library is {outcome}.", *plan.notes, file=sys.stderr)


def _compile(plan: Plan, work: Path) -> Path:
    rules = _ninja_rules(plan)
    # One folder for each configuration, so that switching back compiles nothing.
    work = work / hashlib.sha256(rules.encode()).hexdigest()[:12]
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("w") as lock:
        os.lockf(lock.fileno(), os.F_LOCK, 0)  # ninja does not guard its folder
        (work / "build.ninja").write_text(rules, encoding="utf-8")
        result = subprocess.run(
            [_find_ninja()], cwd=work, capture_output=True, text=True, errors="replace"
        )
    output = result.stdout + result.stderr
    print(output, end="", file=sys.stderr)
    if result.returncode:
        raise BuildError(
            f"{plan.nvcc} could not build the CUDA library ({_first_error(output)}). If the "
            "system's g++ or glibc is too new for it, docs/gpu.md has a toolkit with its own."
        )
    return work / LIBRARY


def _first_error(output: str) -> str:
    # ninja repeats a failed command, on the line after FAILED, before the command's own output.
    lines = re.sub(r"(?m)^(FAILED: .*\n.*|\[\d+/\d+\] .*|ninja: build stopped.*)$", "", output)
    messages = [line.strip() for line in lines.splitlines() if line.strip()]
    errors = [line for line in messages if re.search(r"(?i)\b(error|fatal)\b", line)]
    return (errors or messages or ["it gave no message"])[0]


def _ninja_rules(plan: Plan) -> str:
    def escaped(path: Path) -> str:
        return re.sub(r"[$ :]", r"$\g<0>", str(path))

    codes = [f"-gencode=arch=compute_{t.partition('_')[2]},code={t}" for t in plan.targets]
    host = ["-ccbin", plan.host_compiler] if plan.host_compiler else []
    flags = [*host, "-Wno-deprecated-gpu-targets", *codes]
    nvcc = shlex.join([str(plan.nvcc), *flags]).replace("$", "$$")
    headers = " ".join(map(escaped, sorted([*CSRC.glob("*.h"), *CSRC.glob("*.cuh")])))
    objects = {f"{source.stem}.o": escaped(source) for source in sorted(CSRC.glob("*.cu"))}
    # The CUDA runtime is linked statically and hidden, so it cannot clash with torch's own.
    lines = [
        f"# nvcc {plan.version}",
        "rule compile",
        f"  command = {nvcc} -std=c++17 -O3 --threads 0"
        " -Xcompiler=-fPIC,-fvisibility=hidden -c $in -o $out",
        "  description = nvcc $out",
        "rule link",
        f"  command = {nvcc} -shared -cudart=static -Xlinker=--exclude-libs=ALL $in -o $out",
        "  description = nvcc $out",
        *(f"build {name}: compile {source} | {headers}" for name, source in objects.items()),
        f"build {LIBRARY}: link {' '.join(objects)}",
    ]
    return "\n".join(lines) + "\n"


def _find_ninja() -> str:
    # A virtual environment that is not activated has its programs beside its Python.
    ninja = shutil.which("ninja") or shutil.which("ninja", path=Path(sys.executable).parent)
    if ninja is None:
        raise BuildError("The CUDA library needs ninja to build: pip install ninja.")
    return ninja


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--oldest-ptx",
        action="store_true",
        help="build PTX alone, for sm_70 or with nvcc 13 for sm_75, so that a newer GPU runs a "
        "V100's code path",
    )
    arguments = parser.parse_args()
    destination = CSRC.parent / PACKAGE
    try:
        plan = make_plan(arguments.oldest_ptx)
        if plan.nvcc is None and (destination / LIBRARY).exists():
            print("The CUDA library stays as it was built before.", *plan.notes, file=sys.stderr)
        else:
            build(plan, destination, CSRC.parent / "build" / "cuda")
    except BuildError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

"""Builds the packages and, where there is an nvcc, the CUDA library. See pyproject.toml too."""

import functools
import sys
from pathlib import Path

from setuptools import Command, Distribution, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build

sys.path.insert(0, str(Path(__file__).resolve().parent))
from csrc import build as cuda


class MaybeBinary(Distribution):
    @functools.cached_property
    def plan(self) -> cuda.Plan:
        try:
            return cuda.make_plan()
        except Exception as error:
            return cuda.plan_after(error)

    def has_ext_modules(self) -> bool:
        return self.plan.nvcc is not None


class BuildCuda(Command):
    """A command of its own, since an editable install swallows the errors of a changed build_py."""

    description = "build the CUDA library"

    def initialize_options(self) -> None:
        self.build_lib = self.build_temp = None
        self.editable_mode = False

    def finalize_options(self) -> None:
        self.set_undefined_options("build_py", ("build_lib", "build_lib"))
        self.set_undefined_options("build", ("build_temp", "build_temp"))

    def run(self) -> None:
        root = Path() if self.editable_mode else Path(str(self.build_lib))
        folders = root / cuda.PACKAGE, Path(str(self.build_temp))
        try:
            cuda.build(self.distribution.plan, *folders)
        except Exception as error:
            self.distribution.plan = cuda.plan_after(error)
            cuda.build(self.distribution.plan, *folders)

    def get_output_mapping(self) -> dict[str, str]:
        names = [cuda.RECORD, cuda.LIBRARY] if self.distribution.plan.nvcc else [cuda.RECORD]
        return {f"{self.build_lib}/{cuda.PACKAGE / n}": str(cuda.PACKAGE / n) for n in names}

    def get_outputs(self) -> list[str]:
        return list(self.get_output_mapping())


class Build(build):
    sub_commands = [*build.sub_commands, ("build_cuda", None)]  # noqa: RUF012


class Wheel(bdist_wheel):
    def run(self) -> None:
        # Only the build tells whether there is a library, and the wheel's layout and tag follow.
        if not self.skip_build:
            self.run_command("build")
        self.root_is_pure = not self.distribution.has_ext_modules()
        super().run()

    def get_tag(self) -> tuple[str, str, str]:
        # ctypes loads the library, so it is tied to the platform but to no version of Python.
        return "py3", "none", super().get_tag()[2]


try:
    setup(
        packages=find_packages(include=["eal_kernels*"]) + find_packages("model"),
        distclass=MaybeBinary,
        cmdclass={"bdist_wheel": Wheel, "build": Build, "build_cuda": BuildCuda},
    )
except cuda.BuildError as error:
    sys.exit(f"error: {error}")

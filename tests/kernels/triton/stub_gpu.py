"""Runs the backend's real host code and Triton's real compiler against a driver with no GPU.

Kernels are defined either for the interpreter or for the compiler, so these functions run in a
process of their own: see the `compiler` fixture.
"""

import collections
import contextlib
import dataclasses
import os
import re
import subprocess
import tempfile
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from eal_kernels.backends import triton_backend
from eal_kernels.backends.interface import LossOptions, Options, allocate_saved
from eal_kernels.backends.triton_backend import loss, mixup, support
from eal_kernels.backends.triton_backend.launch import Kernel

MIXUP_KERNELS = (mixup.mix_rows, mixup.embedding_gradients, mixup.attention_gradients)
KERNELS = (*MIXUP_KERNELS, loss.row_kernel)


class StubDriver:
    """Records launches. Device d's current stream is 100 + d."""

    def __init__(self, arch):
        self.arch = arch
        self.device = 0
        self.launches = []
        self.utils = SimpleNamespace(
            load_binary=lambda name, cubin, shared, device: (name, device, 0, 0, 1024),
            unload_module=lambda module: None,
            get_device_properties=lambda device: {"max_shared_mem": 2**31},
        )

    def get_current_device(self):
        return self.device

    def get_current_stream(self, device):
        return 100 + device

    def get_current_target(self):
        return GPUTarget("cuda", self.arch, 32)

    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, loaded_on, launch_info, described, before, after, *args):
            addresses = [a.data_ptr() if isinstance(a, torch.Tensor) else a for a in args]
            self.launches.append(
                SimpleNamespace(
                    grid=(x, y, z), stream=stream, current=self.device, loaded_on=loaded_on,
                    binary=metadata.hash, args=addresses,
                )
            )  # fmt: skip

        return launch

    @contextlib.contextmanager
    def switch(self, device):
        with mock.patch.object(self, "device", getattr(device, "index", device)):
            yield


class OnGpu(torch.Tensor):
    """A CPU tensor that claims to be on a CUDA device."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    gpu = 0

    def get_device(self):
        return self.gpu


@contextlib.contextmanager
def stubbed_gpu(arch):
    stub = StubDriver(arch)
    for kernel in KERNELS:
        kernel.binaries.clear()
        kernel.function.device_caches.clear()
    support._probe.device_caches.clear()
    support._why_no_toolchain.cache_clear()
    mixup._tile_widths.cache_clear()
    driver.set_active(stub)
    with (
        mock.patch("torch.cuda.device", stub.switch),
        mock.patch("torch.cuda.get_device_capability", return_value=divmod(arch, 10)),
    ):
        yield stub


@dataclasses.dataclass(frozen=True)
class Call:
    """A forward and backward pass. The default is the headline's, in a short batch."""

    batch: int = 2
    sources: int = 30
    targets: int = 30
    heads: int = 8
    head_dim: int = 64
    width: int = 512
    dtype: torch.dtype = torch.bfloat16
    emb_dtype: torch.dtype = torch.float32
    pooling: str = "mean"
    layout: str = "contiguous"
    masks: bool = True
    needs: tuple = (True, True, True, True)
    tf32: bool = False
    device: int = 0

    def empty(self, length, tail, dtype):
        shape = (self.batch, length, *tail)
        if self.layout == "time-major":
            return torch.empty(length, self.batch, *tail, dtype=dtype).transpose(0, 1)
        if self.layout == "head-major" and len(tail) == 2:
            return torch.empty(self.batch, tail[0], length, tail[1], dtype=dtype).transpose(1, 2)
        if self.layout == "offset":
            return torch.empty(torch.Size(shape).numel() + 1, dtype=dtype)[1:].view(shape)
        if self.layout == "padded-rows" and tail:
            return torch.empty(*shape[:-1], shape[-1] + 1, dtype=dtype)[..., :-1]
        if self.layout == "every-other":
            return torch.empty(*shape, 2, dtype=dtype)[..., 0]
        return torch.empty(shape, dtype=dtype)

    def run(self, watch=None):
        heads = (self.heads, self.head_dim)
        query = self.empty(self.targets, heads, self.dtype).as_subclass(OnGpu)
        query.gpu = self.device
        key = self.empty(self.sources, heads, self.dtype)
        source = self.empty(self.sources, (self.width,), self.emb_dtype)
        target = self.empty(self.targets, (self.width,), self.emb_dtype)
        draws = source_mask = target_mask = None
        if self.masks:
            draws = torch.empty(self.batch, self.sources)
            # Cut from one mask, so that the second one's alignment changes with the length.
            both = self.empty(self.sources + self.targets, (), torch.bool)
            source_mask, target_mask = both.split([self.sources, self.targets], dim=1)
        options = Options(0.2, 0.1, 0.125, self.pooling)
        saved = allocate_saved(query, key, self.pooling)
        torch.backends.cuda.matmul.fp32_precision = "tf32" if self.tf32 else "none"
        with watch or contextlib.nullcontext():
            triton_backend.forward(
                query, key, source, target, draws, source_mask, target_mask, options, saved
            )
            triton_backend.backward(
                source, query, key, target, target_mask, options, saved, self.needs
            )


@dataclasses.dataclass(frozen=True)
class LossCall:
    """One launch of the loss's row kernel."""

    dtype: torch.dtype = torch.bfloat16
    passes: int = 2
    tokens: int = 3
    entries: int = 32_000
    gradient: bool = True
    softcap: float | None = None

    def run(self):
        shape = self.tokens, self.passes, -(-self.entries // 8) * 8
        logits = torch.empty(shape, dtype=self.dtype).as_subclass(OnGpu)
        labels = torch.empty(self.tokens, dtype=torch.int64)
        terms = torch.empty(self.tokens, 2 * self.passes - 1)
        factors = torch.ones(()).expand_as(terms) if self.gradient else None
        options = LossOptions(0.9, 1e-5, 2.0, self.softcap, ignore_index=-100)
        loss.loss_rows(logits, labels, terms, factors, options, self.entries)


def binaries(arch, call):
    """Compile a call's launches, and describe each binary."""
    with stubbed_gpu(arch):
        call.run()
    return [_describe(binary) for kernel in KERNELS for binary in kernel.binaries.values()]


def _describe(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    amounts = {name: int(amount) for name, amount in re.findall(r"(\w+):(\d+)", usage)}
    return SimpleNamespace(
        name=binary.name,
        shared=binary.metadata.shared,
        registers=amounts["REG"],
        spilled=amounts["STACK"] + amounts["LOCAL"],
        instructions=re.findall(r"^\s*(?:@!?%p\d+\s+)?([a-z]\w*\.\S+)", binary.asm["ptx"], re.M),
    )


def fusion_where_it_is_off_by_default(call):
    """Say of each launch, and of the probe, whether it is compiled with fused multiply-adds."""
    fused = []

    def record(compile, **_):
        fused.append(compile["enable_fp_fusion"])
        return True

    with (
        stubbed_gpu(90),
        mock.patch.dict(os.environ, TRITON_DEFAULT_FP_FUSION="0"),
        mock.patch.object(triton.knobs.runtime, "jit_cache_hook", record),
    ):
        call.run()
        triton_backend.why_unavailable(torch.device("cuda:0"), call.dtype)
    return fused


def launches(calls):
    """Return what reaches the driver, and the device that is current after each call."""
    devices_after = []
    with stubbed_gpu(90) as stub:
        for call in calls:
            call.run()
            devices_after.append(stub.device)
    return SimpleNamespace(launches=stub.launches, devices_after=devices_after)


def repeated_launches(call):
    """Make each launch twice: through Triton's look-up, then through the backend's."""
    once = Kernel.launch

    def twice(kernel, *args):
        once(kernel, *args)
        with mock.patch.object(kernel, "function", None):
            once(kernel, *args)

    with mock.patch.object(Kernel, "launch", twice):
        return launches([call]).launches


def torch_calls(call):
    """Count the operators that the backend calls."""
    seen = collections.Counter()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen[str(operator)] += 1
            return operator(*args, **(kwargs or {}))

    with stubbed_gpu(90), _without_compiling():
        call.run(Watch())
    return seen


@contextlib.contextmanager
def _without_compiling():
    """Yield a list that gains Triton's key at each launch, which goes no further."""
    keys = []

    def record(key, **_):
        keys.append(key)
        return True

    with mock.patch.object(triton.knobs.runtime, "jit_cache_hook", record):
        yield keys


def cache_keys(calls):
    """Return the backend's key and Triton's own for each launch."""
    ours = []
    with stubbed_gpu(90), _without_compiling() as tritons:
        for call in calls:
            call.run()
            ours += [(i, kernel.binaries.popitem()[0]) for i, kernel in enumerate(MIXUP_KERNELS)]
    return list(zip(ours, tritons, strict=True))


def why_unavailable(arch, device, dtype, launcher_error=None):
    with stubbed_gpu(arch) as stub:
        if launcher_error:
            stub.launcher_cls = mock.Mock(side_effect=launcher_error)
        return triton_backend.why_unavailable(torch.device(device), dtype)

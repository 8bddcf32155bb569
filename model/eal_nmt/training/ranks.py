"""The processes of a data-parallel run, as `torchrun` starts them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from eal_nmt.system import progress
from eal_nmt.system.devices import choose_device, first_line, use_device
from eal_nmt.system.errors import UserError

# The other ranks wait for the first while it encodes a large corpus or validates.
_LONGEST_WAIT = timedelta(hours=6)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    cpu_group: distributed.ProcessGroup | None = None  # for long waits; a lone process has none

    @property
    def main(self) -> bool:
        """Whether this is the rank that writes the run folder and speaks to the user."""
        return self.rank == 0

    def note(self, text: str) -> None:
        """Tell the user what happened to this rank alone, even if it is not the one that speaks."""
        progress.mute(False)
        progress.say(f"note: {text}" if self.count == 1 else f"note from rank {self.rank}: {text}")
        progress.mute(not self.main)

    def any(self, flag: bool) -> bool:
        """Wait for all ranks, and say whether any set its flag. This does not wait for a GPU."""
        if self.cpu_group is None:
            return flag
        votes = torch.tensor([int(flag)])
        with self._naming_loss():
            distributed.all_reduce(votes, group=self.cpu_group)
        return bool(votes)

    def wait(self) -> None:
        self.any(False)

    def add_up(self, tensor: Tensor) -> None:
        """Sum over the ranks, in place. All must get here within the backend's time limit."""
        if self.cpu_group is not None:
            with self._naming_loss():
                distributed.all_reduce(tensor)

    def copy_from_main(self, tensors: Iterable[Tensor]) -> None:
        if self.cpu_group is not None:
            self.wait()  # a rank on another machine may still be encoding the corpus
            with self._naming_loss():
                for tensor in tensors:
                    distributed.broadcast(tensor.detach(), 0)

    @contextmanager
    def _naming_loss(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise UserError(
                f"rank {self.rank} lost another rank: {first_line(error)}. See that one's error, "
                "or on GPUs run with NCCL_DEBUG=WARN."
            ) from error


@contextmanager
def join_ranks(device_name: str) -> Iterator[Ranks]:
    device = choose_device(device_name, int(os.environ.get("LOCAL_RANK", "0")))
    # Cluster tools set WORLD_SIZE too; only a launcher also gives each process its RANK.
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        with use_device(device):
            yield Ranks(device)
        return
    if ":" in device_name and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1:
        raise UserError(f"--device {device_name} would put all ranks on one GPU. Use cuda.")
    with use_device(device), connected(device) as ranks:
        yield ranks


@contextmanager
def connected(device: torch.device) -> Iterator[Ranks]:
    try:
        # Gradients keep the backend's time limit, so that a hang soon frees the GPUs.
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        cpu_group = distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    except (ValueError, RuntimeError) as error:
        remedy = "Start with torchrun"
        if "gloo" in str(error).lower():
            remedy = "Set GLOO_SOCKET_IFNAME to the network interface that reaches them, as eth0"
        raise UserError(f"cannot join the other ranks: {first_line(error)}. {remedy}.") from error
    ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size(), cpu_group)
    progress.mute(not ranks.main)
    try:
        yield ranks
    finally:
        progress.mute(False)
    # Not after an error: NCCL's teardown would wait for ranks that are waiting for this one.
    distributed.destroy_process_group()

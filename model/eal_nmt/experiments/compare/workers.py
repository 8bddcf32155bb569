"""Runs tasks one by one in this process, or side by side in processes of their own."""

import multiprocessing
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import torch

from eal_nmt.experiments.compare.tasks import Task
from eal_nmt.settings import require, whole
from eal_nmt.system import progress
from eal_nmt.system.devices import find_device
from eal_nmt.system.errors import UserError
from eal_nmt.system.process import keep_freed_memory
from eal_nmt.system.progress import say
from eal_nmt.system.stopping import Stopped, StopRequest


def choose_slots(devices: str | Sequence[str], jobs: int) -> list[str]:
    """Return a device for each run that may train at one time. `auto` is every GPU."""
    require(whole(1), jobs=jobs)
    devices = list(devices) if isinstance(devices, list | tuple) else [str(devices)]
    if devices == ["auto"]:
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())] or devices
    return [str(find_device(name)) for name in devices] * jobs


def run_tasks(tasks: list[Task], slots: list[str]) -> list[Task]:
    """Return the tasks that failed. One that diverges, say, does not keep the others waiting."""
    waiting, free = list(tasks), list(slots)
    failed: list[Task] = []
    running: dict[BaseProcess, tuple[Task, str]] = {}
    threads = max(1, torch.get_num_threads() // Counter(slots).get("cpu", len(slots)))

    def next_ready() -> Task | None:
        unfinished = [*waiting, *failed, *(task for task, _ in running.values())]
        blocked = {task.folder for task in unfinished}
        for index, task in enumerate(waiting):
            parent = task.waits_for()
            if parent is None or parent.folder not in blocked:
                say(f"{task.name}: task {len(tasks) - len(waiting) + 1} of {len(tasks)}")
                return waiting.pop(index)
        return None

    if len(slots) == 1:
        while task := next_ready():
            if not _attempt(task, slots[0]):
                failed.append(task)
        return failed
    with StopRequest() as stop:
        while not stop.signal_number:
            while free and (task := next_ready()):
                context, device = multiprocessing.get_context("spawn"), free.pop(0)
                worker = context.Process(target=_work, args=(task, device, threads))
                worker.start()
                running[worker] = task, device
            if not running:
                break
            wait([process.sentinel for process in running], timeout=0.5)
            for process in [process for process in running if process.exitcode is not None]:
                task, device = running.pop(process)
                free.append(device)
                if process.exitcode:
                    failed.append(task)
        for process in running:
            process.terminate()  # which makes it save
        for process in running:
            process.join()
        stop.check()
    return failed


def _attempt(task: Task, device: str) -> bool:
    try:
        task.run(device)
    except (UserError, OSError) as error:
        say(f"{task.name} failed: {error}")
        return False
    finally:
        torch.cuda.empty_cache()
    return True


def _work(task: Task, device: str, threads: int) -> None:
    """Run in a process of its own."""
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on as SIGTERM
    torch.set_num_threads(threads)
    progress.share_terminal(f"[{task.name}] ")
    try:
        sys.exit(0 if _attempt(task, device) else 1)
    except Stopped as stop:
        sys.exit(128 + stop.signal_number)

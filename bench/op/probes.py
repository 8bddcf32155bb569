"""Measures what a wall clock does not show: the time in kernels, and the peak of memory."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Step = Callable[[], object]


def kernel_seconds(step: Step, wall: float, device: torch.device) -> float:
    """Return the part of a step's `wall` time that Python and the launches do not take."""
    if device.type == "cuda":
        steps, repeats = (8, 5) if wall < 2e-3 else (1, 3 if wall < 0.02 else 1)
        return statistics.median(_queued_seconds(step, wall, steps) for _ in range(repeats))
    repeats = 3 if wall < 1 else 1
    return wall * statistics.median(_share_in_operators(step) for _ in range(repeats))


def peak_bytes(step: Step, device: torch.device) -> int:
    """Return the most memory that a step holds at once beyond its inputs, results included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    held = peak = 0
    for event in _trace(step, memory=True)[0]:
        if event["name"] == "[memory]":
            held += event["args"]["Bytes"]
            peak = max(peak, held)
    return peak


def _queued_seconds(step: Step, wall: float, steps: int) -> float:
    """Stall the GPU while Python queues some steps, then time them running back to back.

    Unlike the profiler this needs no CUPTI, which containers often deny.
    """
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for patience in (4, 16):
        torch.cuda._sleep(int(patience * steps * min(wall, 2e-3) * 2e9))  # cycles at about 2 GHz
        start.record()
        for _ in range(steps):
            step()
        end.record()
        queued_in_time = not start.query()
        end.synchronize()
        if queued_in_time:
            break
    # A step that waits for the GPU is never queued in time, and its waits then count.
    return start.elapsed_time(end) / 1e3 / steps


def _share_in_operators(step: Step) -> float:
    events, seconds = _trace(step, memory=False)
    busy = until = 0.0
    for event in events:
        if event["name"].startswith(("aten::", "## Call CompiledFxGraph")) and event["ts"] >= until:
            busy += event["dur"]
            until = event["ts"] + event["dur"]
    return busy / 1e6 / seconds


def _trace(step: Step, *, memory: bool) -> tuple[list[dict[str, Any]], float]:
    """Profile one step on the CPU, and return its events in order and its duration."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=memory) as profile:
        start = time.perf_counter()
        step()
        seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profile.export_chrome_trace(str(path))
        events = json.loads(path.read_text())["traceEvents"]
    return sorted((e for e in events if "ts" in e and "name" in e), key=lambda e: e["ts"]), seconds

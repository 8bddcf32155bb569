"""The three files of a run: a summary, each step's results, and all that the steps printed."""

import fcntl
import json
from pathlib import Path
from typing import Any

from bench.common import Comparison, comparisons_table, table
from bench.gpu_all.privacy import scrub

SUMMARY, JSON, LOG = "gpu-all.md", "gpu-all.json", "gpu-all.log"

# Its status (passed, failed or overran), seconds, notes and results.
Step = dict[str, Any]


def read(out: Path) -> dict[str, Step]:
    return json.loads((out / JSON).read_bytes()) if (out / JSON).exists() else {}


def add(out: Path, name: str, step: Step, output: str) -> None:
    """Record a step, in place of an earlier run of it."""
    with (out / LOG).open("a", encoding="utf-8") as log:
        fcntl.flock(log, fcntl.LOCK_EX)  # steps end side by side
        log.write(scrub(f"==== {name}: {step['status']} after {step['seconds']} s\n{output}\n"))
        steps = read(out) | {name: scrub(step)}
        text = json.dumps(steps, indent=1, ensure_ascii=False)
        (out / JSON).write_text(text + "\n", encoding="utf-8")
        (out / SUMMARY).write_text(summary(steps) + "\n", encoding="utf-8")


def summary(steps: dict[str, Step]) -> str:
    rows, comparisons = [], []
    for name, step in steps.items():
        rows.append([name, step["status"], "; ".join(step["notes"]), str(step["seconds"])])
        comparisons += [Comparison(*each) for each in step["results"].get("comparisons", [])]
    text = table(["Step", "Status", "Notes", "Seconds"], rows, text_columns=3)
    return f"{text}\n\n{comparisons_table(comparisons)}" if comparisons else text

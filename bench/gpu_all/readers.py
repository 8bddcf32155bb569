"""What each step found, from the files that it left and from its output."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from bench.gpu_all.runner import Findings, missing_package, read_json

# The demo's model passes this easily, unless training is broken.
_LEAST_BLEU = 70


def _rows(path: Path) -> list[dict[str, Any]]:
    """Read JSON lines, but for a last one that a kill cut short."""
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def build(folder: Path, output: str) -> Findings:
    return Findings({"output": output.splitlines()[-5:]})


def self_check(folder: Path, output: str) -> Findings:
    # Only the torch backend is meant to run on a CPU, whose part of the output comes first.
    cards = output.partition("\ncuda:")[2]
    refusals = re.findall(r"^  (\w+: cannot run.*)", cards, re.MULTILINE)
    return Findings({"output": output.splitlines()}, refusals)


def tests(folder: Path, output: str) -> Findings:
    rows = _rows(folder / "outcomes")
    for row in rows:
        if row["outcome"] == "failed" and (note := missing_package(row["text"])):
            row.update(outcome="skipped", text=note)
    if not rows:
        return Findings({}, faults=["no test ran"])
    failed = [row for row in rows if row["outcome"] == "failed"]
    skips = Counter(row["text"] for row in rows if row["outcome"] == "skipped")
    counts = Counter(row["outcome"] for row in rows)
    return Findings(
        {"counts": dict(counts), "failures": failed[:50]},
        [f"{count} skipped: {reason}" for reason, count in skips.most_common()],
        [f"{len(failed)} failed, first {failed[0]['test']}"] if failed else [],
    )


def race(folder: Path, output: str) -> Findings:
    findings = read_json(folder, output)
    gaps = [
        f"{result['name']} {result['status']}: {result['note']}"
        for section in findings.results.get("sections", [])
        for result in section["results"]
        if result["status"] != "ok"
    ]
    return findings._replace(gaps=gaps)


def training(folder: Path, output: str) -> Findings:
    metrics, path = _rows(folder / "run" / "metrics.jsonl"), folder / "run" / "test.json"
    if not path.exists():
        return Findings({"metrics": metrics} if metrics else {}, faults=["it reached no score"])
    test = json.loads(path.read_bytes())
    learned = test["bleu"] >= _LEAST_BLEU
    target = {"claim": "test BLEU", "bound": _LEAST_BLEU, "value": test["bleu"], "relation": "≥"}
    target["verdict"] = "met" if learned else "MISSED"
    results = {"targets": [target], "test": test, "metrics": metrics}
    return Findings(results, faults=[] if learned else ["the model did not learn"])

"""What a report is about: one run, or the arms of a comparison."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.api import Model
from eal_nmt.runs.comparison import ComparisonFolder
from eal_nmt.comparison.table import Table
from eal_nmt.system.errors import UserError
from eal_nmt.report.findings import Findings, examine
from eal_nmt.training.evaluation import SAMPLE, HeldOut, read_sample
from eal_nmt.runs.metrics import read_metrics
from eal_nmt.runs.folder import RunFolder


class Subject(NamedTuple):
    name: str
    settings: dict[str, Any]
    curves: list[list[dict[str, Any]]]  # the log of each seed
    findings: Findings | None  # from the first seed, if its weights and some text are at hand


class Report(NamedTuple):
    title: str
    tables: list[Table]
    subjects: list[Subject]


def gather(path: Path, text: list[list[str]] | None, to: str | None, device: str) -> Report:
    def findings(run: RunFolder) -> Findings | None:
        if not run.weights_path.exists():
            return None
        model = Model(run.path, device)
        if text is not None:
            sources, targets = (lines[:SAMPLE] for lines in text)
            return examine(model, HeldOut("", model.record.language(to), sources, targets))
        sample = read_sample(run)
        return sample and examine(model, sample)

    title, comparison = path.resolve().name, ComparisonFolder(path)
    if not comparison.summary_path.exists():
        run = RunFolder(path)
        subject = Subject(title, run.record().settings.values(), [read_metrics(run)], findings(run))
        return Report(title, _test_scores(run), [subject])
    tables, arms = comparison.summary()
    subjects = [
        Subject(
            arm,
            seeds[0]["settings"],
            [seed["curve"] for seed in seeds],
            findings(RunFolder(comparison.run(arm, seeds[0]["settings"]["train.seed"]))),
        )
        for arm, seeds in arms.items()
        if seeds
    ]
    if not subjects:
        raise UserError(f"{path} has no table yet. `eal compare` with --no-train writes one.")
    return Report(title, tables, subjects)


def _test_scores(run: RunFolder) -> list[Table]:
    cells = [["Set", "BLEU", "chrF", "Weights of update", "Signature"]]
    for path in sorted(run.path.glob("test*.json")):
        if path.with_suffix(".hyp").exists():
            try:
                scores = json.loads(path.read_bytes())
                figures = f"{scores['bleu']:.2f}", f"{scores['chrf']:.2f}", f"{scores['update']:,}"
                cells.append([path.stem, *figures, scores["signature"]])
            except (ValueError, KeyError, TypeError) as error:
                raise UserError(f"{path} is damaged, or not ours: {error!r}.") from error
    return [Table("Test scores", cells, "")] if len(cells) > 1 else []

"""What a report is about: one run, or the arms of a comparison."""

from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.data.corpus import Bitext, reading
from eal_nmt.data.holdout import HeldOut
from eal_nmt.report.findings import PAIRS, Findings, examine
from eal_nmt.runs.comparison import ComparisonFolder, Table
from eal_nmt.runs.corpora import validation_pairs
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.scores import stored_scores
from eal_nmt.system.devices import choose_device
from eal_nmt.system.errors import UserError


class Subject(NamedTuple):
    name: str
    settings: dict[str, Any]
    curves: list[list[dict[str, Any]]]  # the log of each seed
    findings: Findings | None  # from the first seed, if its weights and some text are at hand


class Report(NamedTuple):
    title: str
    tables: list[Table]
    subjects: list[Subject]


def gather(path: Path, text: Bitext | None, to: str | None, device: str) -> Report:
    def findings(run: RunFolder) -> Findings | None:
        if not run.weights_path.exists():
            return None
        record = run.record()
        if text is None:
            with reading(quiet=True) as reader:
                sample = validation_pairs(run, reader)
        else:
            sources, targets = (list(islice(side, PAIRS)) for side in (text.source, text.target))
            sample = HeldOut("", record.language(to), sources, targets)
        return sample and examine(run.translator(choose_device(device)), record, sample)

    title, comparison = path.resolve().name, ComparisonFolder(path)
    if not comparison.summary_path.exists():
        run = RunFolder(path)
        subject = Subject(title, run.record().settings.values(), [run.rows()], findings(run))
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
    cells = [["Set", "BLEU", "chrF", "Sources in training", "Weights of update", "Signature"]]
    for name, scores in stored_scores(run).items():
        seen = "{sources:,} of {lines:,}".format(**scores["overlap"]) if "overlap" in scores else ""
        figures = f"{scores['bleu']:.2f}", f"{scores['chrf']:.2f}", seen, f"{scores['update']:,}"
        cells.append([name, *figures, scores["signature"]])
    return [Table("Test scores", cells, "")] if len(cells) > 1 else []

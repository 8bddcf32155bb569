"""What a report is about: one run, or the arms of a comparison."""

from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.alignment.interface import split_pairs
from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import Reading, choose_reading
from eal_nmt.data.formats.corpus import Bitext, reading
from eal_nmt.data.holdout import HeldOut
from eal_nmt.experiments.gold_set import GoldSet
from eal_nmt.experiments.report.findings import PAIRS, Findings, examine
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


def gather(
    path: Path, text: Bitext | None, gold: GoldSet | None, to: str | None, device: str
) -> Report:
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
        if sample is None:
            return None
        return examine(run.load(choose_device(device)), _reading(run), sample)

    def scored(runs: dict[str, RunFolder]) -> list[Table]:
        return [] if gold is None else [_alignment_scores(runs, gold, device)]

    title, comparison = path.resolve().name, ComparisonFolder(path)
    if not comparison.summary_path.exists():
        run = RunFolder(path)
        subject = Subject(title, run.record().settings.values(), [run.rows()], findings(run))
        return Report(title, _test_scores(run) + scored({title: run}), [subject])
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
    runs = [
        RunFolder(comparison.run(arm, seed["settings"]["train.seed"]))
        for arm, seeds in arms.items()
        for seed in seeds
    ]
    if gold and (gone := [run.path for run in runs if not run.weights_path.exists()]):
        raise UserError(f"--gold needs the weights of each run, and {gone[0]} has none.")
    return Report(title, tables + scored({run.path.name: run for run in runs}), subjects)


def _reading(run: RunFolder) -> Reading:
    return choose_reading(run.record(), run.weights_update() or 0)


def _alignment_scores(runs: dict[str, RunFolder], gold: GoldSet, device: str) -> Table:
    cells = [["Run", "Valid BLEU, greedy", "AER", "Precision", "Recall", "Reading"]]
    for name, run in runs.items():
        trained, reading = run.load(choose_device(device)), _reading(run)
        aligner = RunAligner(trained, run.record().language(gold.language), reading)
        pairs = split_pairs(zip(gold.sources, gold.targets, strict=True))
        rates = gold.rates(links for links, _ in aligner.align_words(pairs))
        update = run.weights_update()
        bleu = next((row.get("valid_bleu") for row in run.rows() if row["update"] == update), None)
        figures = "" if bleu is None else f"{bleu:.2f}", *(f"{rate:.1f}" for rate in rates)
        cells.append([name, *figures, str(reading)])
    return Table("Word links", cells, f"Those of `eal align --model`, on {len(gold.gold):,} pairs.")


def _test_scores(run: RunFolder) -> list[Table]:
    cells = [["Set", "BLEU", "chrF", "Sources in training", "Weights of update", "Signature"]]
    for name, scores in stored_scores(run).items():
        seen = "{sources:,} of {lines:,}".format(**scores["overlap"]) if "overlap" in scores else ""
        figures = f"{scores['bleu']:.2f}", f"{scores['chrf']:.2f}", seen, f"{scores['update']:,}"
        cells.append([name, *figures, scores["signature"]])
    return [Table("Test scores", cells, "")] if len(cells) > 1 else []

"""`eal report` from end to end: about one run, or about the arms of a comparison."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from eal_nmt.alignment.links.gold import GoldFiles
from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import Reading, choose_reading
from eal_nmt.data.formats.corpus import Bitext, Files, reading
from eal_nmt.data.formats.output import open_output
from eal_nmt.data.holdout import HeldOut
from eal_nmt.experiments.gold_set import GoldSet, read_gold_set
from eal_nmt.experiments.report.findings import PAIRS, Findings, Subject, examine
from eal_nmt.experiments.report.page import write_page
from eal_nmt.runs.comparison import ComparisonFolder, Table
from eal_nmt.runs.corpora import validation_pairs
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.scores import stored_scores
from eal_nmt.system.devices import choose_device
from eal_nmt.system.errors import UserError


def write(
    path: Path,
    out: Path | None,
    text: Files | None,
    gold: GoldFiles | None,
    to: str | None,
    device: str,
) -> Path:
    if to and text is None and gold is None:
        raise UserError("--to goes with --text or --gold.")
    if not path.is_dir():
        raise UserError(f"{path} is not a run or a comparison: there is no such folder.")
    out, title = out or path / "report.html", path.resolve().name
    inputs = [*(text.paths() if text else []), *(gold.corpus.paths() if gold else [])]
    output = open_output(out, inputs, (".html", ".htm"))
    with reading() as reader:
        pairs = reader.corpus(text) if text else None
        gold_set = read_gold_set(gold, reader) if gold else None
        findings = partial(_findings, text=pairs, to=to, device=device)
        if ComparisonFolder(path).summary_path.exists():
            tables, subjects, runs = _of_comparison(ComparisonFolder(path), findings)
        else:
            run = RunFolder(path)
            subjects = [Subject(title, run.record().settings.values(), [run.rows()], findings(run))]
            tables, runs = _test_scores(run), {title: run}
    if gold_set:
        tables.append(_alignment_scores(runs, gold_set, device))
    with output as file:
        file.write(write_page(title, tables, subjects).encode())
    return out


def _of_comparison(
    folder: ComparisonFolder, findings: Callable[[RunFolder], Findings | None]
) -> tuple[list[Table], list[Subject], dict[str, RunFolder]]:
    tables, arms = folder.summary()
    subjects, runs = [], dict[str, RunFolder]()
    for arm, seeds in arms.items():
        paths = [folder.run(arm, seed["settings"]["train.seed"]) for seed in seeds]
        runs |= {path.name: RunFolder(path) for path in paths}
        if seeds:
            settings, curves = seeds[0]["settings"], [seed["curve"] for seed in seeds]
            subjects.append(Subject(arm, settings, curves, findings(RunFolder(paths[0]))))
    if not subjects:
        raise UserError(f"{folder.path} has no table yet. `eal compare --no-train` writes one.")
    return tables, subjects, runs


def _findings(run: RunFolder, text: Bitext | None, to: str | None, device: str) -> Findings | None:
    if not run.weights_path.exists():
        return None
    if text is None:
        with reading(quiet=True) as reader:
            sample = validation_pairs(run, reader)
    else:
        sources, targets = (list(islice(side, PAIRS)) for side in (text.source, text.target))
        sample = HeldOut("", run.record().language(to), sources, targets)
    if sample is None:
        return None
    return examine(run.load(choose_device(device)), _reading(run), sample)


def _reading(run: RunFolder) -> Reading:
    return choose_reading(run.record(), run.weights_update() or 0)


def _alignment_scores(runs: dict[str, RunFolder], gold: GoldSet, device: str) -> Table:
    if gone := [run.path for run in runs.values() if not run.weights_path.exists()]:
        raise UserError(f"--gold needs the weights of each run, and {gone[0]} has none.")
    cells = [["Run", "Valid BLEU, greedy", "AER", "Precision", "Recall", "Reading"]]
    for name, run in runs.items():
        trained, reading = run.load(choose_device(device)), _reading(run)
        aligner = RunAligner(trained, run.record().language(gold.language), reading)
        rates = gold.rates(links for links, _ in aligner.align_words(gold.pairs))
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

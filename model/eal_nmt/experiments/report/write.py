"""`eal report` from end to end."""

from pathlib import Path

from eal_nmt.alignment.links.gold import GoldFiles
from eal_nmt.data.formats.corpus import Files, reading
from eal_nmt.data.formats.output import open_output
from eal_nmt.experiments.gold_set import read_gold_set
from eal_nmt.experiments.report.page import write_page
from eal_nmt.experiments.report.subjects import gather
from eal_nmt.system.errors import UserError


def write(
    run: Path,
    out: Path | None,
    text: Files | None,
    gold: GoldFiles | None,
    to: str | None,
    device: str,
) -> Path:
    if to and text is None and gold is None:
        raise UserError("--to goes with --text or --gold.")
    if not run.is_dir():
        raise UserError(f"{run} is not a run or a comparison: there is no such folder.")
    path = out or run / "report.html"
    inputs = [*(text.paths() if text else []), *(gold.corpus.paths() if gold else [])]
    output = open_output(path, inputs, (".html", ".htm"))
    with reading() as reader:
        pairs = reader.corpus(text) if text else None
        report = gather(run, pairs, read_gold_set(gold, reader) if gold else None, to, device)
    with output as file:
        file.write(write_page(report).encode())
    return path

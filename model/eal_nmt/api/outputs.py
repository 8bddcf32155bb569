"""Calls that turn a run into something for other people and tools."""

from pathlib import Path

from eal_nmt.api import Gold, as_gold, checked_output
from eal_nmt.data.formats.corpus import AnyPath, Corpus, as_files, reading
from eal_nmt.export import export
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole


def write_report(
    run: AnyPath,
    out: AnyPath | None = None,
    *,
    text: Corpus | None = None,
    gold: Gold | None = None,
    gold_base: int | None = None,
    gold_reversed: bool | None = None,
    to: str | None = None,
    device: str = "auto",
) -> Path:
    """Write one page about a run or a comparison, and return its path."""
    from eal_nmt.experiments.gold_set import read_gold_set
    from eal_nmt.experiments.report.page import write_page
    from eal_nmt.experiments.report.subjects import gather

    if to and text is None and gold is None:
        raise UserError("--to goes with --text or --gold.")
    files, path = None if text is None else as_files(text), Path(out or Path(run, "report.html"))
    aligned = as_gold(gold, gold_base, gold_reversed, to)
    inputs = [*(files.paths() if files else []), *(aligned.corpus.paths() if aligned else [])]
    target = checked_output(path, inputs, (".html", ".htm"))
    with reading() as reader:
        sample, scored = files and reader.corpus(files), aligned and read_gold_set(aligned, reader)
        report = gather(Path(run), sample, scored, to, device)
    write_whole(target, write_page(report).encode())
    return path


def export_model(run: AnyPath, out: AnyPath, *, format: str, int8: bool = False) -> list[str]:
    """Write the folder `out`, and return the tags of which one must start each source, if any."""
    return export(Path(run), format, Path(out), int8=int8)

"""Calls that turn a run into something for other people and tools."""

from pathlib import Path

from eal_nmt.api import Gold, as_gold, as_path
from eal_nmt.data.formats.corpus import AnyPath, Corpus, as_files
from eal_nmt.export import export
from eal_nmt.system import files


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
    from eal_nmt.experiments.report.write import write

    corpus = None if text is None else as_files(text)
    gold_files = as_gold(gold, gold_base, gold_reversed, to)
    return write(files.as_path(run), as_path(out), corpus, gold_files, to, device)


def export_model(run: AnyPath, out: AnyPath, *, format: str, int8: bool = False) -> list[str]:
    """Write the folder `out`, and return the tags of which one must start each source, if any."""
    return export(files.as_path(run), format, files.as_path(out), int8=int8)

"""Calls that turn a run into something for other people and tools."""

from pathlib import Path

from eal_nmt.api import checked_output
from eal_nmt.data.corpus import AnyPath, Corpus, as_files, reading
from eal_nmt.export import export
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole


def write_report(
    run: AnyPath,
    out: AnyPath | None = None,
    *,
    text: Corpus | None = None,
    to: str | None = None,
    device: str = "auto",
) -> Path:
    """Write one page about a run or a comparison, and return its path."""
    from eal_nmt.report.page import write_page
    from eal_nmt.report.subjects import gather

    if to and text is None:
        raise UserError("--to goes with --text.")
    files, path = None if text is None else as_files(text), Path(out or Path(run, "report.html"))
    target = checked_output(path, files.paths() if files else [], (".html", ".htm"))
    with reading() as reader:
        report = gather(Path(run), files and reader.corpus(files), to, device)
    write_whole(target, write_page(report).encode())
    return path


def export_model(run: AnyPath, out: AnyPath, *, format: str, int8: bool = False) -> list[str]:
    """Write the folder `out`, and return the tags of which one must start each source, if any."""
    return export(Path(run), format, Path(out), int8=int8)

"""Calls that translate or rescore a file of any size."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from eal_nmt.data.formats.corpus import SOURCE, Corpus, as_files, reading
from eal_nmt.data.formats.lines import as_bytes, in_chunks
from eal_nmt.data.formats.output import open_output
from eal_nmt.data.formats.text import Text
from eal_nmt.data.links import LINES_TO_CHECK
from eal_nmt.runs import rescoring
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath
from eal_nmt.system.progress import Progress
from eal_nmt.translation.loading import LoadedRun, open_pipeline
from eal_nmt.translation.options import Options
from eal_nmt.translation.results import format_rows, name_warned_lines

# Enough lines to fill batches of like lengths. More would only take memory.
_CHARACTERS_AT_ONCE, _CHARACTERS_ON_A_GPU = 2**17, 2**20


def translate(
    run: AnyPath | Sequence[AnyPath],
    source: AnyPath = "-",
    output: AnyPath = "-",
    *,
    device: str = "auto",
    **keywords: Any,
) -> None:
    """Translate a file into a file, by one run or an ensemble. `-` is standard input or output.

    The `keywords` are the fields of `Options`.
    """
    options = Options(**keywords)
    glossary = None if isinstance(options.glossary, Mapping) else options.glossary
    destination = open_output(output, [source, glossary])
    names: Any = run if isinstance(run, list | tuple) else [run]
    runs = [LoadedRun(name, device) for name in names]
    pipeline = open_pipeline(runs, options)
    size = _CHARACTERS_ON_A_GPU if runs[0].trained.device.type == "cuda" else _CHARACTERS_AT_ONCE
    with reading() as reader, destination as file:
        text = (reader.stream if destination.is_stream else reader.side)(source, SOURCE)
        chunks = in_chunks(text, size) if isinstance(text, Text) else text
        count, first = text.lines if isinstance(text, Text) else None, 1
        with Progress("translating", count, bar=count is not None) as progress:
            for chunk in chunks:
                translations = pipeline.translate(chunk, progress.advance)
                name_warned_lines(translations, first)
                file.write(as_bytes(format_rows(translations, first, options)))
                file.flush()
                first += len(chunk)


def rescore(
    run: AnyPath, corpus: Corpus, *, to: str | None = None, device: str = "auto"
) -> Iterator[rescoring.Rescored]:
    """Yield each pair's log p(target|source). A fault in the files raises before the first."""
    model = LoadedRun(run, device)
    language = model.record.language(to)
    with reading() as reader:
        text = reader.corpus(as_files(corpus))
        for side in (text.source, text.target):
            model.trained.subwords.require_short(side, side.name)
        sources, targets = zip(*islice(text.pairs(), LINES_TO_CHECK), strict=True)
        if rescoring.goes_the_other_way(model.trained, sources, targets, language):
            raise UserError(f"{run} translates in the other direction. Swap the source and target.")
        pairs = text.pairs()
        with Progress("rescoring", text.source.lines) as progress:
            while chunk := list(islice(pairs, LINES_TO_CHECK)):
                sources, targets = zip(*chunk, strict=True)
                yield from rescoring.rescore(model.trained, sources, targets, language)
                progress.advance(len(chunk))

"""Calls that translate or rescore a file of any size."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from eal_nmt.api import checked_output, require
from eal_nmt.api.model import Model
from eal_nmt.data.formats.corpus import SOURCE, AnyPath, Corpus, as_files, reading
from eal_nmt.data.formats.lines import STDIN, as_bytes, in_chunks, packing
from eal_nmt.data.formats.text import Text
from eal_nmt.data.links import LINES_TO_CHECK, to_pharaoh
from eal_nmt.settings import whole
from eal_nmt.system.devices import explain_oom
from eal_nmt.system.files import replacing
from eal_nmt.system.progress import Progress
from eal_nmt.translation import rescoring
from eal_nmt.translation.pipeline import Options, Pipeline
from eal_nmt.translation.rescoring import Rescored
from eal_nmt.translation.translator import Translation

# Enough lines to fill batches of like lengths. More would only take memory.
_CHARACTERS_AT_ONCE, _CHARACTERS_ON_A_GPU = 2**17, 2**20


def translate(
    run: AnyPath | Sequence[AnyPath],
    source: AnyPath = "-",
    output: AnyPath = "-",
    *,
    n_best: int | None = None,
    links: bool = False,
    device: str = "auto",
    **options: Any,
) -> None:
    """Translate a file into a file, by one run or an ensemble. `-` is standard input or output.

    The `options` are the fields of `Options`.
    """
    given, path = Options(**options), Path(output)
    given.search(1 if n_best is None else n_best)  # before any weights are read
    models = [Model(own, device) for own in ([run] if isinstance(run, str | PathLike) else run)]
    require(whole(1), runs=len(models))
    pipeline = Pipeline(models, given, n_best or 1)
    inputs = [source, None if isinstance(given.glossary, Mapping) else given.glossary]
    streams, opened = _open_output(path, inputs)
    with reading() as reader, opened as file, packing(file, path) as packed:
        text = reader.stream(source, SOURCE) if streams else reader.side(source, SOURCE)
        count = text.lines if isinstance(text, Text) else None
        on_gpu = models[0].translator.device.type == "cuda"
        size = _CHARACTERS_ON_A_GPU if on_gpu else _CHARACTERS_AT_ONCE
        chunks = in_chunks(text, size) if isinstance(text, Text) else text
        done = 0
        with Progress("translating", count, bar=count is not None) as progress:
            for chunk in chunks:
                found = pipeline.translate(chunk, progress.advance, links)
                numbered = enumerate(found, done + 1)
                packed.write(as_bytes(row for n, own in numbered for row in _rows(n, own, n_best)))
                packed.flush()
                done += len(chunk)


def _rows(number: int, found: Translation, n_best: int | None) -> Iterator[str]:
    for rank, text in enumerate(found.texts[: n_best or 1]):
        before = [str(number), f"{found.scores[rank]:.4f}"] if n_best else []
        yield "\t".join([*before, text, *map(to_pharaoh, found.links[rank : rank + 1])])


def _open_output(
    path: Path, inputs: list[AnyPath | None]
) -> tuple[bool, AbstractContextManager[BinaryIO]]:
    """Also return whether a reader gets each line as it is written."""
    if path == STDIN:
        sys.stdout.flush()
        return True, nullcontext(sys.stdout.buffer)
    if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
        return True, path.open("ab")  # a pipe, a device or /dev/stdout must not be replaced
    return False, replacing(checked_output(path, inputs))


def rescore(
    run: AnyPath, corpus: Corpus, *, to: str | None = None, device: str = "auto"
) -> Iterator[Rescored]:
    """Yield each pair's log p(target|source). A fault in the files raises before the first."""
    model = Model(run, device)
    language = model.record.language(to)
    with reading() as reader, explain_oom("Split the longest lines."):
        text = reader.corpus(as_files(corpus))
        for side in (text.source, text.target):
            model.translator.subwords.require_short(side, side.name)
        sources, targets = zip(*islice(text.pairs(), LINES_TO_CHECK), strict=True)
        model._require_direction(sources, targets, language)
        pairs = text.pairs()
        with Progress("rescoring", text.source.lines) as progress:
            while chunk := list(islice(pairs, LINES_TO_CHECK)):
                sources, targets = zip(*chunk, strict=True)
                yield from rescoring.rescore(model.translator, sources, targets, language)
                progress.advance(len(chunk))

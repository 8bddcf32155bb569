"""Calls on a trained run's weights."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from eal_nmt.alignment.attention import Aligner, Views
from eal_nmt.alignment.picks import Aligned, join
from eal_nmt.alignment.readings import choose_reading
from eal_nmt.api import as_lines, checked_output, require
from eal_nmt.data.corpus import SOURCE, AnyPath, reading
from eal_nmt.data.lines import STDIN, as_bytes, in_chunks, packing
from eal_nmt.data.links import Links
from eal_nmt.data.text import require_parallel
from eal_nmt.decoding.translator import SearchSettings, Translation, name_doubtful_lines
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.scores import Tested
from eal_nmt.settings import NOT_NEGATIVE, whole
from eal_nmt.system.devices import choose_device, naming_exhaustion
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import replacing
from eal_nmt.system.progress import Progress

# Enough lines to fill batches of like lengths. More would only take memory.
_CHARACTERS_AT_ONCE = 2**17


class Model:
    """A run's weights on a device."""

    def __init__(self, run: AnyPath, device: str = "auto") -> None:
        self.path = Path(run)
        self.record = RunFolder(self.path).record()
        self.translator = RunFolder(self.path).translator(choose_device(device))
        self._update = RunFolder(self.path).weights_update() or 0
        self.tests: dict[str, Tested] = {}  # by name, if it comes from `train`

    def translate(
        self,
        lines: Sequence[str],
        *,
        to: str | None = None,
        beam: int = SearchSettings.beam,
        length_penalty: float = SearchSettings.length_penalty,
        whole_lines: bool = False,
    ) -> list[str]:
        """Return one translation for each line. `to` is needed by a run with several languages."""
        lines, search = (
            as_lines(lines),
            SearchSettings(beam, length_penalty, whole_lines=whole_lines),
        )
        found = self._translations(lines, len(lines), self.record.language(to), search)
        return [translation.text for translation in found]

    def _translations(
        self, lines: Iterable[str], count: int, language: str | None, search: SearchSettings
    ) -> Iterator[Translation]:
        require(whole(1), beam=search.beam, batch_tokens=search.batch_tokens)
        require(NOT_NEGATIVE, length_penalty=search.length_penalty)
        first = 1
        with Progress("translating", count) as progress:
            for chunk in in_chunks(lines, _CHARACTERS_AT_ONCE):
                with naming_exhaustion("Lower --batch-tokens or --beam."):
                    found = self.translator.translate(chunk, language, search, progress.advance)
                name_doubtful_lines(found, first)
                first += len(found)
                yield from found

    def align(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        *,
        to: str | None = None,
        reading: str | None = None,
        layer: int | str | None = None,
    ) -> list[Links]:
        """Return each pair's links as (source word, target word), counted from 0."""
        return [pair.links for pair in self.aligned(sources, targets, to, reading, layer)]

    def aligned(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        to: str | None = None,
        reading: str | None = None,
        layer: int | str | None = None,
    ) -> Iterator[Aligned]:
        """Like `align`, but yield pair by pair, and with the weights behind the links."""
        return (join(*views, None) for views in self._weighed(sources, targets, to, reading, layer))

    def _weighed(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        to: str | None,
        reading: str | None,
        layer: int | str | None,
    ) -> Iterator[Views]:
        sources, targets = as_lines(sources), as_lines(targets)
        require_parallel("the source", len(sources), "the target", len(targets))
        chosen = choose_reading(self.record, self._update, reading, layer)
        aligner = Aligner(self.translator, self.record.language(to), chosen)
        with naming_exhaustion("Split the longest lines."):
            if aligner.fits_better_swapped(sources, targets):
                raise UserError(
                    f"{self.path} translates this text in the other direction. Swap the source and "
                    "the target, or the runs."
                )
            yield from aligner.weigh(sources, targets)


def load(run: AnyPath, *, device: str = "auto") -> Model:
    """Open a folder that `eal train` or `train` wrote."""
    return Model(run, device)


def translate(
    run: AnyPath,
    source: AnyPath = "-",
    output: AnyPath = "-",
    *,
    to: str | None = None,
    beam: int = SearchSettings.beam,
    length_penalty: float = SearchSettings.length_penalty,
    n_best: int | None = None,
    batch_tokens: int = SearchSettings.batch_tokens,
    whole_lines: bool = False,
    device: str = "auto",
) -> None:
    """Translate a file of any size into a file. `-` is standard input or output."""
    require(whole(1), n_best=1 if n_best is None else n_best, beam=beam)
    if (n_best or 1) > beam:
        raise UserError(f"--n-best {n_best} needs --beam {n_best} or more.")
    language = RunFolder(Path(run)).record().language(to)
    search = SearchSettings(beam, length_penalty, batch_tokens, whole_lines)
    model, opened = Model(run, device), _open_output(Path(output), source)
    with reading() as reader, opened as file, packing(file, Path(output)) as packed:
        text = reader.side(source, SOURCE)
        for number, found in enumerate(model._translations(text, text.lines, language, search), 1):
            ranked = zip(found.scores[:n_best], found.texts, strict=False)
            rows = (f"{number}\t{score:.4f}\t{line}" for score, line in ranked)
            packed.write(as_bytes(rows if n_best else [found.text]))


def _open_output(path: Path, source: AnyPath) -> AbstractContextManager[BinaryIO]:
    if path == STDIN:
        sys.stdout.flush()
        return nullcontext(sys.stdout.buffer)
    if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
        return path.open("ab")  # a pipe, a device or /dev/stdout must not be replaced
    return replacing(checked_output(path, [source]))

"""The Python API: load a run, translate and align with it, and train a new one."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

from eal_nmt import recipes
from eal_nmt.alignment.attention import Aligned, Aligner
from eal_nmt.alignment.readings import choose_reading
from eal_nmt.data.corpus import Files
from eal_nmt.data.links import Links
from eal_nmt.data.text import require_parallel
from eal_nmt.system.devices import choose_device, naming_exhaustion
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress
from eal_nmt.settings import NOT_NEGATIVE, whole
from eal_nmt.training import train as training
from eal_nmt.runs.folder import RunFolder
from eal_nmt.training.start import Request
from eal_nmt.system.stopping import Stopped
from eal_nmt.decoding.translator import SearchSettings, name_doubtful_lines

AnyPath = str | PathLike[str]
Corpus = AnyPath | tuple[AnyPath, AnyPath] | Files


class Model:
    """A run's weights on a device."""

    def __init__(self, run: AnyPath, device: str = "auto") -> None:
        self.path = Path(run)
        self.record = RunFolder(self.path).record()
        self.translator = RunFolder(self.path).translator(choose_device(device))

    def translate(
        self,
        lines: Sequence[str],
        *,
        to: str | None = None,
        beam: int = SearchSettings.beam,
        length_penalty: float = SearchSettings.length_penalty,
    ) -> list[str]:
        """Return one translation for each line. `to` is needed by a run with several languages."""
        for name, value, rule in (
            ("beam", beam, whole(1)),
            ("length_penalty", length_penalty, NOT_NEGATIVE),
        ):
            if not rule.holds(value):
                raise UserError(f"{name} must be {rule.words}, not {value!r}.")
        lines, search = _as_lines(lines), SearchSettings(beam, length_penalty)
        with Progress("translating", len(lines)) as progress, naming_exhaustion("Lower the beam."):
            found = self.translator.translate(
                lines, self.record.language(to), search, progress.advance
            )
        name_doubtful_lines([(t.parts, t.cut) for t in found])
        return [translation.text for translation in found]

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
        sources, targets = _as_lines(sources), _as_lines(targets)
        require_parallel("the source", len(sources), "the target", len(targets))
        chosen = choose_reading(self.record.settings, self.record.guided, reading, layer)
        aligner = Aligner(self.translator, self.record.language(to), chosen)
        with naming_exhaustion("Split the longest lines."):
            if aligner.fits_better_swapped(sources, targets):
                raise UserError(
                    f"{self.path} translates this text in the other direction. Swap the source and "
                    "the target, or the runs."
                )
            yield from aligner.align(sources, targets)


def load(run: AnyPath, *, device: str = "auto") -> Model:
    """Open a folder that `eal train` or `train` wrote."""
    return Model(run, device)


def train(
    corpus: Corpus | list[Corpus],
    out: AnyPath,
    *,
    valid: Corpus | list[Corpus] | None = None,
    test: Corpus | list[Corpus] | None = None,
    preset: str | None = None,
    recipe: str | None = None,
    settings: Mapping[str, object] | None = None,
    init_from: AnyPath | None = None,
    device: str = "auto",
) -> Model:
    """Train or resume as `eal train` does, and return the best weights.

    A corpus is a TSV file, a (source, target) pair of files, or `Files`. An interrupt saves the
    run and raises `KeyboardInterrupt`.
    """
    values = {} if recipe is None else recipes.read_recipe(recipe)
    values = recipes.with_preset(values | ({} if preset is None else {"preset": preset}))
    request = Request(
        _as_files(corpus), _as_files(valid), Path(out), _as_files(test),
        values | {**(settings or {})}, None if init_from is None else Path(init_from), device,
    )  # fmt: skip
    if not request.train:
        raise UserError("there is no corpus to train on.")
    try:
        training.train(request)
    except Stopped as stop:
        raise KeyboardInterrupt from stop
    gc.collect()  # the optimiser's state is held by a cycle, and a notebook goes on
    return load(out, device=device)


def _as_lines(lines: Sequence[str]) -> list[str]:
    if isinstance(lines, str):
        raise TypeError("give a list of sentences, not one string: [sentence].")
    # What `readlines` returns would otherwise keep its line end as part of the last word.
    return [line.rstrip("\r\n") for line in lines]


def _as_files(given: Corpus | list[Corpus] | None) -> list[Files]:
    found = []
    for corpus in given if isinstance(given, list) else [] if given is None else [given]:
        source, target, language, links = Files(*corpus if isinstance(corpus, tuple) else [corpus])
        found.append(Files(Path(source), target and Path(target), language, links and Path(links)))
    return found

"""Calls on a trained run's weights."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eal_nmt.alignment.aligner import Aligner
from eal_nmt.alignment.neural.attention import RunAligner
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.api import as_lines
from eal_nmt.data.formats.text import require_parallel
from eal_nmt.data.links import Links
from eal_nmt.runs import rescoring
from eal_nmt.runs.scores import Tested
from eal_nmt.system.files import AnyPath
from eal_nmt.system.progress import Progress
from eal_nmt.translation.loading import LoadedRun, open_pipeline
from eal_nmt.translation.options import Options
from eal_nmt.translation.results import Translation, name_warned_lines


class Aligned(NamedTuple):
    weights: np.ndarray  # [source words, target words]
    links: Links


class Model(LoadedRun):
    """A run's weights on a device."""

    def __init__(self, run: AnyPath, device: str = "auto") -> None:
        super().__init__(run, device)
        self.tests: dict[str, Tested] = {}  # by name, if it comes from `train`

    def translate(self, lines: Sequence[str], **options: Any) -> list[str]:
        """Return one translation for each line. The `options` are the fields of `Options`."""
        options.setdefault("links", False)
        return [line.text for line in self.translations(lines, **options)]

    def translations(self, lines: Sequence[str], **options: Any) -> list[Translation]:
        """Return each line's translation whole: with its score, links, n best and warnings."""
        options.setdefault("links", True)
        lines, pipeline = as_lines(lines), open_pipeline([self], Options(**options))
        with Progress("translating", len(lines)) as progress:
            translations = pipeline.translate(lines, progress.advance)
        name_warned_lines(translations)
        return translations

    def rescore(
        self, sources: Sequence[str], targets: Sequence[str], *, to: str | None = None
    ) -> list[rescoring.Rescored]:
        """Return each pair's log p(target|source), in all and for each token."""
        sources, targets = as_lines(sources), as_lines(targets)
        require_parallel("the source", len(sources), "the target", len(targets))
        self.trained.subwords.require_short(sources, "the source")
        self.trained.subwords.require_short(targets, "the target")
        return rescoring.rescore(self.trained, sources, targets, self.record.language(to))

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
        chosen = choose_reading(self.record, self.update, reading, layer)
        language = self.record.language(to)
        aligner = Aligner(RunAligner(self.trained, language, chosen, str(self.path)))
        return (Aligned(pair.probs, pair.links) for pair in aligner.aligned(sources, targets))


def load(run: AnyPath, *, device: str = "auto") -> Model:
    """Open a folder that `eal train` or `train` wrote."""
    return Model(run, device)

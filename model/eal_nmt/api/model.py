"""Calls on a trained run's weights."""

from collections.abc import Iterator, Sequence
from typing import Any

from eal_nmt.alignment.neural.attention import RunAligner, Views
from eal_nmt.alignment.neural.extraction import Aligned, extract_links
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.api import as_lines
from eal_nmt.data.formats.text import require_parallel
from eal_nmt.data.links import Links
from eal_nmt.runs.scores import Tested
from eal_nmt.system.devices import explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath
from eal_nmt.system.progress import Progress
from eal_nmt.translation import rescoring
from eal_nmt.translation.loading import LoadedRun, open_pipeline
from eal_nmt.translation.options import Options
from eal_nmt.translation.rescoring import Rescored
from eal_nmt.translation.results import name_warned_lines
from eal_nmt.translation.translator import Translator


class Model(LoadedRun):
    """A run's weights on a device."""

    def __init__(self, run: AnyPath, device: str = "auto") -> None:
        super().__init__(run, device)
        self.translator = Translator(self.trained)
        self.tests: dict[str, Tested] = {}  # by name, if it comes from `train`

    def translate(self, lines: Sequence[str], **options: Any) -> list[str]:
        """Return one translation for each line. The `options` are the fields of `Options`."""
        lines, pipeline = as_lines(lines), open_pipeline([self], Options(**options))
        with Progress("translating", len(lines)) as progress:
            translations = pipeline.translate(lines, progress.advance)
        name_warned_lines(translations)
        return [translation.text for translation in translations]

    def rescore(
        self, sources: Sequence[str], targets: Sequence[str], *, to: str | None = None
    ) -> list[Rescored]:
        """Return each pair's log p(target|source), in all and for each token."""
        sources, targets = self._pairs(sources, targets)
        with explain_oom("Split the longest lines."):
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
        return (
            extract_links(*views, None)
            for views in self._weighed(sources, targets, to, reading, layer)
        )

    def _weighed(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        to: str | None,
        reading: str | None,
        layer: int | str | None,
    ) -> Iterator[Views]:
        sources, targets = self._pairs(sources, targets)
        chosen = choose_reading(self.record, self.update, reading, layer)
        aligner = RunAligner(self.trained, self.record.language(to), chosen)
        with explain_oom("Split the longest lines."):
            self._require_direction(sources, targets, self.record.language(to))
            yield from aligner.weigh(sources, targets)

    def _pairs(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[str], list[str]]:
        sources, targets = as_lines(sources), as_lines(targets)
        require_parallel("the source", len(sources), "the target", len(targets))
        for name, lines in (("the source", sources), ("the target", targets)):
            self.trained.subwords.require_short(lines, name)
        return sources, targets

    def _require_direction(
        self, sources: Sequence[str], targets: Sequence[str], language: str | None
    ) -> None:
        if rescoring.goes_the_other_way(self.trained, sources, targets, language):
            raise UserError(
                f"{self.path} translates this text in the other direction. Swap the source and "
                "the target, or the runs."
            )


def load(run: AnyPath, *, device: str = "auto") -> Model:
    """Open a folder that `eal train` or `train` wrote."""
    return Model(run, device)

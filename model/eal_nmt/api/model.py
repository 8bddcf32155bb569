"""Calls on a trained run's weights."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eal_nmt.alignment.neural.attention import RunAligner, Views
from eal_nmt.alignment.neural.extraction import Aligned, extract_links
from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.api import as_lines
from eal_nmt.data.formats.corpus import AnyPath
from eal_nmt.data.formats.text import require_parallel
from eal_nmt.data.links import Links
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.scores import Tested
from eal_nmt.system.devices import DTYPES, choose_device, choose_precision, explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress
from eal_nmt.transformer import Transformer
from eal_nmt.translation import rescoring
from eal_nmt.translation.pipeline import Options, Pipeline
from eal_nmt.translation.rescoring import Rescored
from eal_nmt.translation.translator import Translator


class Model:
    """A run's weights on a device."""

    def __init__(self, run: AnyPath, device: str = "auto") -> None:
        self.path = Path(run)
        self.record = RunFolder(self.path).record()
        self.trained = RunFolder(self.path).load(choose_device(device))
        self.translator = Translator(self.trained)
        self._update = RunFolder(self.path).weights_update() or 0
        self.tests: dict[str, Tested] = {}  # by name, if it comes from `train`
        self._by_precision = {"fp32": self.translator.model}

    def translate(self, lines: Sequence[str], **options: Any) -> list[str]:
        """Return one translation for each line. The `options` are the fields of `Options`."""
        lines, pipeline = as_lines(lines), Pipeline([self], Options(**options))
        with Progress("translating", len(lines)) as progress:
            return [found.text for found in pipeline.translate(lines, progress.advance)]

    def rescore(
        self, sources: Sequence[str], targets: Sequence[str], *, to: str | None = None
    ) -> list[Rescored]:
        """Return each pair's log p(target|source), in all and for each token."""
        sources, targets = self._pairs(sources, targets)
        with explain_oom("Split the longest lines."):
            return rescoring.rescore(self.translator, sources, targets, self.record.language(to))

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

    def _cast(self, precision: str) -> Transformer:
        """Return the weights in a precision. Under autocast, each step would cast them anew."""
        device = self.translator.device
        lacks_bf16 = device.type == "cuda" and choose_precision("auto", device) != "bf16"
        if precision == "bf16" and lacks_bf16:
            raise UserError("--precision bf16 needs a GPU of sm_80 or newer. Use fp16.")
        if precision not in self._by_precision:
            with explain_oom("Use --precision fp32, which needs no copy of the weights."):
                weights = copy.deepcopy(self.translator.model).to(DTYPES[precision])
            self._by_precision[precision] = weights
        return self._by_precision[precision]

    def _weighed(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        to: str | None,
        reading: str | None,
        layer: int | str | None,
    ) -> Iterator[Views]:
        sources, targets = self._pairs(sources, targets)
        chosen = choose_reading(self.record, self._update, reading, layer)
        aligner = RunAligner(self.trained, self.record.language(to), chosen)
        with explain_oom("Split the longest lines."):
            self._require_direction(sources, targets, self.record.language(to))
            yield from aligner.weigh(sources, targets)

    def _pairs(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[list[str], list[str]]:
        sources, targets = as_lines(sources), as_lines(targets)
        require_parallel("the source", len(sources), "the target", len(targets))
        for name, lines in (("the source", sources), ("the target", targets)):
            self.translator.subwords.require_short(lines, name)
        return sources, targets

    def _require_direction(
        self, sources: Sequence[str], targets: Sequence[str], language: str | None
    ) -> None:
        if rescoring.goes_the_other_way(self.translator, sources, targets, language):
            raise UserError(
                f"{self.path} translates this text in the other direction. Swap the source and "
                "the target, or the runs."
            )


def load(run: AnyPath, *, device: str = "auto") -> Model:
    """Open a folder that `eal train` or `train` wrote."""
    return Model(run, device)

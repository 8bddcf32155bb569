"""The former interface, for the callers that have not yet moved to `Pipeline`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eal_nmt.runs.trained import TrainedModel
from eal_nmt.translation.options import Options
from eal_nmt.translation.pipeline import Pipeline


@dataclass(frozen=True)
class SearchSettings:
    beam: int = Options.beam
    length_penalty: float = Options.length_penalty
    whole_lines: bool = False


class Translation(NamedTuple):
    text: str
    doubts: set[str]


class Translator:
    def __init__(self, trained: TrainedModel) -> None:
        self.trained, self.model, self.subwords = trained, trained.model, trained.subwords

    def translate(
        self,
        lines: Sequence[str],
        language: str | None,
        settings: SearchSettings,
        advance: Callable[[int], None],
    ) -> list[Translation]:
        options = Options(to=language, restore=False, **vars(settings))
        translations = Pipeline(self.trained, options).translate(lines, advance)
        return [Translation(line.text, set(line.warnings)) for line in translations]

"""From run folders to a pipeline: ensembles, half precision and the reverse model."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from eal_nmt.alignment.neural.readings import choose_reading
from eal_nmt.runs.folder import RunFolder
from eal_nmt.system.devices import DTYPES, choose_device, choose_precision, explain_oom
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path
from eal_nmt.transformer import Transformer
from eal_nmt.translation.options import Options
from eal_nmt.translation.pipeline import Pipeline
from eal_nmt.translation.search import NoisyChannel


class LoadedRun:
    """A run's weights on a device."""

    def __init__(self, run: AnyPath, device: str = "auto") -> None:
        self.path = as_path(run)
        folder = RunFolder(self.path)
        self.record = folder.record()
        self.trained = folder.load(choose_device(device))
        self.update = folder.weights_update() or 0
        self._by_precision = {"fp32": self.trained.model}

    def in_precision(self, precision: str) -> Transformer:
        """Cast the weights once. Under autocast, each step would cast them anew."""
        device = self.trained.device
        lacks_bf16 = device.type == "cuda" and choose_precision("auto", device) != "bf16"
        if precision == "bf16" and lacks_bf16:
            raise UserError("--precision bf16 needs a GPU of sm_80 or newer. Use fp16.")
        if precision not in self._by_precision:
            with explain_oom("Use --precision fp32, which needs no copy of the weights."):
                model = copy.deepcopy(self.trained.model).to(DTYPES[precision])
            self._by_precision[precision] = model
        return self._by_precision[precision]


def open_pipeline(runs: Sequence[LoadedRun], options: Options) -> Pipeline:
    """Several runs translate as an ensemble, and the first gives the links."""
    if not runs:
        raise UserError("give at least one run to translate with.")
    first, channel = runs[0], None
    for run in runs:
        _require_compatible(first, run)
        language = run.record.language(options.to)
    if options.reverse_model:
        reverse = LoadedRun(options.reverse_model, str(first.trained.device))
        source_language = reverse.record.language(options.source_language, "--from")
        channel = NoisyChannel(reverse.trained, source_language, options)
    models = [run.in_precision(options.precision) for run in runs]
    # These readings need no numba, whose start would take longer than many a translation.
    name = "joint" if first.record.guided else "combined"
    reading = choose_reading(first.record, first.update, name)
    return Pipeline(first.trained, replace(options, to=language), reading, models, channel)


def _require_compatible(first: LoadedRun, other: LoadedRun) -> None:
    def corpora(run: LoadedRun, *sides: str) -> set[tuple[str, ...]]:
        return {tuple(text[side]["sha256"] for side in sides) for text in run.record.data["train"]}

    if other.record.subwords_digest != first.record.subwords_digest:
        raise UserError(
            f"{other.path} has other subwords than {first.path}, so they cannot translate "
            f"together. Train with --subwords {first.path / 'subwords.model'}."
        )
    trained_on = corpora(first, "source", "target")
    forward, reverse = corpora(other, "source", "target"), corpora(other, "target", "source")
    if trained_on & reverse and not trained_on & forward:
        raise UserError(
            f"{other.path} translates in the other direction than {first.path}. To rerank by it, "
            "give it as --reverse-model."
        )

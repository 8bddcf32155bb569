"""Validation during training, and the test sets after it. Both score the model's raw output."""

from collections.abc import Callable

import torch

from eal_nmt import bleu
from eal_nmt.batch import PAD
from eal_nmt.data.batches import Batches
from eal_nmt.data.encoding import EncodedCorpus
from eal_nmt.data.holdout import HeldOut
from eal_nmt.runs.folder import TrainedModel
from eal_nmt.settings import TrainSettings
from eal_nmt.system.progress import Progress
from eal_nmt.training.updater import Updater
from eal_nmt.translation.options import Options
from eal_nmt.translation.pipeline import Pipeline


class Validation:
    """Measures the loss per token with no smoothing, and BLEU by greedy search."""

    def __init__(
        self, sets: list[HeldOut], corpora: list[EncodedCorpus], settings: TrainSettings
    ) -> None:
        self.sets, self._tokenizer = sets, settings.bleu_tokenizer
        self._batches = list(Batches(corpora, settings.batch_tokens).each_pair_once())

    @torch.no_grad()
    def __call__(
        self, updater: Updater, trained: TrainedModel, advance: Callable[[int], None]
    ) -> dict[str, float]:
        updater.ema.eval()
        loss, tokens = 0.0, 0
        for batch in self._batches:
            with updater.autocast():
                # Not through `__call__`, which may be compiled for training.
                losses = updater.ema.forward(batch.to(trained.device), False)
            loss += losses.terms["loss"].item()
            tokens += int((batch.labels != PAD).sum())
            advance(0)
        bleus = {}
        for name, language, sources, references in self.sets:
            pipeline = Pipeline(trained, Options(to=language, beam=1, restore=False))
            texts = [translation.text for translation in pipeline.translate(sources, advance)]
            bleus[f"valid_bleu{name}"] = bleu.bleu(texts, references, self._tokenizer)
        return {"valid_loss": loss / tokens, "valid_bleu": sum(bleus.values()) / len(bleus)} | bleus


def translate_set(trained: TrainedModel, held: HeldOut, label: str) -> list[str]:
    pipeline = Pipeline(trained, Options(to=held.language, restore=False))
    with Progress(label, len(held.sources)) as progress:
        return [line.text for line in pipeline.translate(held.sources, progress.advance)]

"""Validation during training, and the test sets after it."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from eal_nmt.decoding import bleu
from eal_nmt.data.batches import Batches
from eal_nmt.data.corpus import Bitext, Corpus
from eal_nmt.data.subwords import PAD
from eal_nmt.data.text import as_bytes
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole
from eal_nmt.system.progress import Progress, say
from eal_nmt.settings import TrainSettings
from eal_nmt.runs.folder import RunFolder
from eal_nmt.training.updater import Updater
from eal_nmt.decoding.translator import SearchSettings, Translator

SAMPLE = 1000


class HeldOut(NamedTuple):
    name: str  # tells several sets apart, as `.de`; empty if there is only one
    language: str | None
    sources: list[str]
    references: list[str]


def held_out(bitexts: Sequence[Bitext]) -> list[HeldOut]:
    names = [f".{bitext.language}" for bitext in bitexts]
    if len(set(names)) < len(names):
        names = [f".{number}" for number in range(1, len(names) + 1)]
    return [
        HeldOut(name * (len(names) > 1), text.language, text.source.read(), text.target.read())
        for name, text in zip(names, bitexts, strict=True)
    ]


def keep_sample(run: RunFolder, held: HeldOut) -> None:
    """Store some validation pairs in the run, so that its report needs no other file."""
    sample = held._replace(sources=held.sources[:SAMPLE], references=held.references[:SAMPLE])
    write_whole(run.sample_path, json.dumps(sample._asdict(), ensure_ascii=False).encode())


def read_sample(run: RunFolder) -> HeldOut | None:
    try:
        return HeldOut(**json.loads(run.sample_path.read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise UserError(f"{run.sample_path} is damaged: {error!r}. Delete it.") from error


class Validation:
    """Measures the loss per token with no smoothing, and BLEU by greedy search."""

    def __init__(self, sets: list[HeldOut], corpora: list[Corpus], settings: TrainSettings) -> None:
        self._sets, self._tokenizer = sets, settings.bleu_tokenizer
        self._batches = list(Batches(corpora, settings.batch_tokens).each_pair_once())

    @torch.no_grad()
    def __call__(
        self, updater: Updater, translator: Translator, advance: Callable[[int], None]
    ) -> dict[str, float]:
        updater.objective.eval()
        loss, tokens = 0.0, 0
        for batch in self._batches:
            with updater.autocast():
                # Past `__call__`, which may be compiled for training.
                losses = updater.objective.forward(batch.to(translator.device), False)
            loss += losses.terms[0].item()
            tokens += int((batch.labels != PAD).sum())
            advance(0)
        bleus = {}
        for name, language, sources, references in self._sets:
            found = translator.translate(sources, language, SearchSettings(beam=1), advance)
            texts = [translation.text for translation in found]
            bleus[f"valid_bleu{name}"] = bleu.bleu(texts, references, self._tokenizer)[0]
        return {"valid_loss": loss / tokens, "valid_bleu": sum(bleus.values()) / len(bleus)} | bleus


def translate_set(translator: Translator, held: HeldOut, label: str) -> list[str]:
    with Progress(label, len(held.sources)) as progress:
        found = translator.translate(
            held.sources, held.language, SearchSettings(), progress.advance
        )
    return [translation.text for translation in found]


def run_tests(
    run: RunFolder, sets: list[HeldOut], device: torch.device
) -> dict[str, bleu.Scores]:
    """Translate with the run's best weights, and keep the translations and scores in its folder."""
    translator, results = run.translator(device), {}
    tokenizer = run.record().settings.train.bleu_tokenizer
    for held in sets:
        name = f"test{held.name}"
        texts = translate_set(translator, held, f"translating {name}")
        path = run.path / f"{name}.hyp"
        scores = results[name] = bleu.score(texts, held.references, tokenizer)
        write_whole(path, as_bytes(texts))
        write_whole(
            path.with_suffix(".json"),
            as_bytes([json.dumps(scores._asdict() | {"update": run.weights_update()})]),
        )
        say(f"the translations are in {path}")
    return results

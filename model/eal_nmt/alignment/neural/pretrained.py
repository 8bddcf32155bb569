"""Evidence from a Hugging Face translation model."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedConfig

from eal_kernels import capture_attention
from eal_kernels.hf import families
from eal_kernels.hf.languages import set_languages
from eal_nmt.alignment.interface import Advance, WordPair
from eal_nmt.alignment.neural.attention import by_word, read_weights
from eal_nmt.alignment.neural.base import NeuralAligner, Sentence, SentencePair
from eal_nmt.alignment.neural.encoder import EncoderAligner
from eal_nmt.alignment.neural.extraction import SoftAlignment, Views, extract_links
from eal_nmt.alignment.neural.hub import WordTokenizer, explain_loading
from eal_nmt.alignment.neural.readings import Reading, require_layer
from eal_nmt.alignment.options import AlignerOptions
from eal_nmt.alignment.statistical import estimation
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, say

_ATTENTIONS = ("shift", "plain", "transposed")
_MOST_TOKENS = 1024  # where the model names no limit
_PAIRS_TO_CHOOSE = 200


def open_pretrained(
    name: str, device: torch.device, options: AlignerOptions, classes: Mapping[str, Any]
) -> NeuralAligner:
    with explain_loading(name):
        kind = PreTrainedConfig.get_config_dict(name)[0].get("model_type", "")
        loader = classes[kind].config_class if kind in classes else AutoConfig
        config = loader.from_pretrained(name, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False)
        # Where its files are missing, transformers builds one that knows no word.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise ValueError("it has no tokenizer")
        if not config.is_encoder_decoder:
            return EncoderAligner(name, config, tokenizer, device, options)
        loader = classes.get(kind, AutoModelForSeq2SeqLM)
        model = loader.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        model = families.find_translator(model).to(device).eval()
    return TranslatorAligner(name, model, tokenizer, options)


class TranslatorAligner(NeuralAligner):
    def __init__(self, name: str, model: Any, tokenizer: Any, options: AlignerOptions) -> None:
        self.name, self.device, self._model = name, model.device, model
        self.most_subwords = getattr(model.config, "max_position_embeddings", _MOST_TOKENS)
        self._layers = families.cross_attentions(model, "average")
        prefix = self._prefix(tokenizer, options)
        self._sides = (
            WordTokenizer(tokenizer, "text", prefix),
            WordTokenizer(tokenizer, "text_target"),
        )
        reading = options.reading or "hmm"
        if reading not in ("hmm", *_ATTENTIONS):
            raise UserError(f"a translation model has the readings hmm, {', '.join(_ATTENTIONS)}.")
        require_layer(options.layer, len(self._layers))
        names = _ATTENTIONS if reading == "hmm" else [reading]
        layers: list[int | str] = [*range(1, len(self._layers) + 1), "average"]
        layers = [options.layer] if options.layer else layers
        self._candidates = [Reading(*parts) for parts in product(names, layers)]
        self.reading = Reading(reading, layers[0])
        self._readings, self._chosen_on = self._candidates[:1], 0

    def _prefix(self, tokenizer: Any, options: AlignerOptions) -> str:
        """Tell the tokenizer the languages, or return the prefix that tells the model."""
        source, target, prefix = options.source_language, options.to, options.prefix
        if prefix is not None and not hasattr(tokenizer, "set_tgt_lang_special_tokens"):
            return prefix
        tasks = getattr(self._model.config, "task_specific_params", None) or {}
        if choices := [task.split("_")[1::2] for task in tasks if task.startswith("translation_")]:
            if [source, target] in choices:
                return tasks[f"translation_{source}_to_{target}"].get("prefix", "")
            listed = ", ".join("--from {} --to {}".format(*choice) for choice in choices)
            raise UserError(f"{self.name} needs --prefix, or one of: {listed}.")
        try:
            return set_languages(tokenizer, source, target) or prefix or ""
        except ValueError as error:
            raise UserError(f"{self.name} needs --from and --to: {error}") from error

    def encode(self, lines: Sequence[Sequence[str]], is_target: bool) -> list[Sentence]:
        return self._sides[is_target].sentences(lines)

    def read_words(self, pairs: list[WordPair], done: int, advance: Advance) -> list[Views]:
        filled = [pair for pair in pairs if all(pair)]
        if len(self._candidates) > 1 and min(len(filled), _PAIRS_TO_CHOOSE) > self._chosen_on:
            self._encode_pairs(pairs, done)  # so that a long line is refused by its true number
            self._choose(filled)
        return super().read_words(pairs, done, advance)

    def _choose(self, pairs: list[WordPair]) -> None:
        """Take the reading whose links agree best with the statistical aligner's."""
        sample = pairs[:: max(1, len(pairs) // _PAIRS_TO_CHOOSE)][:_PAIRS_TO_CHOOSE]
        statistical, _ = estimation.train(pairs, METHODS["hmm"])
        trial = copy(self)
        trial._readings = self._candidates
        each = trial.read_all(self._encode_pairs(sample, 0))
        shared, both = np.zeros((2, len(self._candidates)))
        for (theirs, _), views in zip(statistical.align_words(sample), each, strict=True):
            for index, (ours, _) in enumerate(extract_links([view]) for view in views):
                shared[index] += len(ours & theirs)
                both[index] += len(ours) + len(theirs)
        agreement = 2 * shared / both.clip(1)
        best = self._candidates[int(agreement.argmax())]
        self._readings, self._chosen_on = [best], len(sample)
        say(
            f"{self.name}: chose the {best}, which agrees best with a statistical "
            f"aligner (F1 {100 * agreement.max():.0f} on {counted(len(sample), 'pair')})"
        )

    def read(self, batch: list[SentencePair]) -> list[Views]:
        ids, labels = (
            pad_sequence([torch.tensor(side.ids) for side in sides], True, -100).to(self.device)
            for sides in zip(*batch, strict=True)
        )
        masks, model = (ids != -100, labels != -100), self._model
        with ExitStack() as stack:
            seen = [stack.enter_context(capture_attention(layer)) for layer in self._layers]
            # The two halves are called apart, which spares the logits.
            source, attended = ids.where(masks[0], model.config.pad_token_id), masks[0].long()
            model.get_decoder()(
                input_ids=families.decoder_inputs(model, labels),
                encoder_hidden_states=model.get_encoder()(source, attended)[0],
                encoder_attention_mask=attended,
                use_cache=False,
            )
        layers = [(captured.query, captured.key) for captured in seen]
        views: list[Views] = [[] for _ in batch]
        for reading in self._readings:
            weights = read_weights(layers, *masks, reading, seen[0].scale).cpu().numpy()
            for pair_views, matrix, pair in zip(views, weights, batch, strict=True):
                pair_views.append(SoftAlignment(by_word(matrix, *pair, reading.name), reading.name))
        return views

"""Evidence from a pretrained multilingual encoder: the similarity of the two sides' subwords."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from eal_nmt.alignment.interface import Alignment, WordPair
from eal_nmt.alignment.neural.base import NeuralAligner, Sentence, SentencePair
from eal_nmt.alignment.neural.extraction import SoftAlignment, Views
from eal_nmt.alignment.neural.hub import WordTokenizer
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.alignment.options import AlignerOptions
from eal_nmt.data.batches import by_length
from eal_nmt.system.errors import UserError

_LABSE_VOCABULARY = 501_153  # which tells it, under any name, from other BERTs
_SHARPNESS = 26  # the factor on a cosine
_CPU_PASS_TOKENS = 512  # Larger passes are no faster, and hold more padding.


class _Compared(Alignment):
    """Two unrelated sentences get links too, but between states that are less alike."""

    def by(self, view: SoftAlignment) -> Self:
        self._scores = view
        return self

    def linked_share(self) -> float:
        """Each link counts by its probability and by the best cosine of its words' subwords."""
        cosines = self._scores.weights / _SHARPNESS
        for axis, lengths in enumerate(self._scores.subwords or ()):
            cosines = np.maximum.reduceat(cosines, np.cumsum(lengths) - lengths, axis)
        return 2 * float((self.probs * cosines).sum()) / sum(self.probs.shape)


class EncoderAligner(NeuralAligner):
    most_subwords = 4096

    def __init__(
        self, name: str, config: Any, tokenizer: Any, device: torch.device, options: AlignerOptions
    ) -> None:
        if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            raise ValueError(f"{config.model_type} is not an encoder of BERT's kind")
        unused = options.reverse_model, options.source_language, options.to, options.prefix
        if any(unused) or options.reading not in (None, "hmm"):
            raise UserError(
                f"{name} is an encoder, which reads any language in both directions and has only "
                "the hmm reading. Leave out --from, --to, --prefix, --reverse-model and --reading."
            )
        layers, layer = config.num_hidden_layers, options.layer
        if layer is None:
            is_labse = config.vocab_size == _LABSE_VOCABULARY
            layer = math.ceil(layers * (6 if is_labse else 7) / 12)
        if not (isinstance(layer, int) and 1 <= layer <= layers):
            raise UserError(f"the layer of {name} must be from 1 to {layers}, not {layer!r}.")
        self.name, self.device, self.reading = name, device, Reading("hmm", layer)
        config.num_hidden_layers = layer
        model, report = transformers.AutoModel.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True,
            trust_remote_code=False,
        )  # fmt: skip
        if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
            raise ValueError(f"its weights lack {missing[0]}")
        self._model, self._pad = model.to(device).eval(), tokenizer.pad_token_id or 0
        self._words = WordTokenizer(tokenizer)
        # RoBERTa and its kin leave their first two positions unused.
        positions = min(tokenizer.model_max_length, config.max_position_embeddings - 2)
        self._window = positions - len(self._words.before) - len(self._words.after)

    def encode(self, lines: Sequence[Sequence[str]], is_target: bool) -> list[Sentence]:
        return [Sentence.of_words(words) for words in self._words.subwords(lines)]

    def read(self, batch: list[SentencePair]) -> list[Views]:
        states = self._states([side.ids for pair in batch for side in pair])
        # Less its sentence's mean, a state loses what all words of a language have in common. The
        # mean is shrunk, or a sentence of one word would lose everything.
        units = [normalize(line - line.sum(0) / (len(line) + 2)) for line in states]
        scores = (_SHARPNESS * x @ y.T for x, y in zip(units[::2], units[1::2], strict=True))
        return [
            [SoftAlignment(matrix.cpu().numpy(), "hmm", (source.lengths(), target.lengths()))]
            for matrix, (source, target) in zip(scores, batch, strict=True)
        ]

    def link(
        self, evidence: list[Views], pairs: list[WordPair], heuristic: str | None
    ) -> list[Alignment]:
        alignments = zip(super().link(evidence, pairs, heuristic), evidence, strict=True)
        return [_Compared(*alignment).by(view) for alignment, [view] in alignments]

    def _states(self, lines: list[list[int]]) -> list[Tensor]:
        """Return each line's [subwords, width]. A long line is encoded in equal parts."""
        before, after = self._words.before, self._words.after
        parts = [np.array_split(ids, math.ceil(len(ids) / self._window)) for ids in lines]
        inputs = [torch.tensor([*before, *part, *after]) for line in parts for part in line]
        sizes, outputs = list(map(len, inputs)), {}
        on_gpu = self.device.type == "cuda"
        for group in by_length(sizes, sum(sizes) if on_gpu else _CPU_PASS_TOKENS):
            ids = pad_sequence([inputs[n] for n in group], True, -1).to(self.device)
            states = self._model(ids.where(ids >= 0, self._pad), (ids >= 0).long())[0]
            for n, row in zip(group, states, strict=True):
                outputs[n] = row[len(before) : sizes[n] - len(after)]
        in_order = (outputs[n] for n in range(len(inputs)))
        return [torch.cat([next(in_order) for _ in line]) for line in parts]

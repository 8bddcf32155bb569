"""Links from the cross-attention of a Hugging Face translation model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, islice, product
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from eal_kernels import capture_attention
from eal_kernels.hf import families
from eal_nmt.alignment.neural.attention import Views, by_word, read_weights
from eal_nmt.alignment.neural.extraction import SoftAlignment
from eal_nmt.alignment.neural.readings import Reading, require_layer
from eal_nmt.alignment.statistical import estimation
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.data.batches import by_length
from eal_nmt.data.links import split_words
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, say

READINGS = ("shift", "plain", "transposed")
_MOST_TOKENS = 1024  # where the model has no limit of its own
_BATCH_TOKENS, _PAIRS_AT_ONCE = 2048, 2000
_PAIRS_TO_TRAIN, _PAIRS_TO_CHOOSE = 20_000, 200


class _Side(NamedTuple):
    ids: list[int]
    first: int  # where the words start, after any marks and the prefix
    lengths: list[int]  # of the words


class Pretrained:
    def __init__(
        self,
        name: str,
        device: torch.device,
        languages: tuple[str | None, str | None],
        prefix: str | None,
        classes: Mapping[str, Any] | None = None,
    ) -> None:
        """`languages` are those of the source and the target.

        `classes` are by model type. They stand in for the code in a folder, which is never run.
        """
        self.name, self.device = name, device
        try:
            kind = transformers.PreTrainedConfig.get_config_dict(name)[0].get("model_type", "")
            known = (classes or {}).get(kind)
            config = known.config_class.from_pretrained(name) if known else None
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, config=config, trust_remote_code=False
            )
            model = (known or transformers.AutoModelForSeq2SeqLM).from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False
            )
            self.model = families.find_translator(model).to(device).eval()
        except (OSError, TypeError, ValueError) as error:
            raise UserError(
                f"{name} is neither a run nor a Hugging Face translation model that can be "
                f"loaded: {str(error).splitlines()[0]}"
            ) from error
        self.layers = families.cross_attentions(self.model, "average")
        self.most = getattr(self.model.config, "max_position_embeddings", _MOST_TOKENS)
        prefix = self._set_languages(*languages, prefix)
        self.marks = self._marks("text", prefix), self._marks("text_target", "")

    def _set_languages(self, source: str | None, target: str | None, prefix: str | None) -> str:
        """Tell the tokenizer the languages, or return the prefix that tells the model."""
        tokenizer, pieces = self.tokenizer, self.tokenizer.get_vocab()
        if hasattr(tokenizer, "set_tgt_lang_special_tokens"):
            known = getattr(tokenizer, "lang_code_to_id", None) or pieces
            if source not in known or target not in known:
                raise UserError(f"{self.name} needs --from and --to, in its own language codes.")
            tokenizer.src_lang, tokenizer.tgt_lang = source, target
            return prefix or ""
        if prefix is not None:
            return prefix
        tasks = getattr(self.model.config, "task_specific_params", None) or {}
        tasks = {name: own for name, own in tasks.items() if name.startswith("translation_")}
        if tasks:
            if task := tasks.get(f"translation_{source}_to_{target}"):
                return task.get("prefix", "")
            choices = (
                name.replace("translation_", "--from ").replace("_to_", " --to ") for name in tasks
            )
            raise UserError(f"{self.name} needs --prefix, or one of: {', '.join(choices)}.")
        tags = {p[2:].rstrip("<>"): p for p in pieces if p[:2] + p[-1:] in (">><", "<2>")}
        if tags and target not in tags:
            raise UserError(f"{self.name} needs --to, such as {', '.join(sorted(tags)[:5])}.")
        return tags.get(target, "")

    def _marks(self, side: str, prefix: str) -> tuple[list[int], list[int]]:
        """Return the ids that stand before a side's words, and those after."""
        whole = self.tokenizer(**{side: "a"}).input_ids
        word, start = self._ids(side, ["a"])[0], 0
        while whole[start] != word[0]:
            start += 1
        told = self._ids(side, [prefix.strip()])[0] if prefix.strip() else []
        return whole[:start] + told, whole[start + len(word) :]

    def _ids(self, side: str, texts: list[str]) -> list[list[int]]:
        found = self.tokenizer(**{side: texts}, add_special_tokens=False).input_ids if texts else []
        return [ids or [self.tokenizer.unk_token_id] for ids in found]

    def _encode(self, lines: Sequence[str], which: int) -> list[_Side]:
        """Encode each word on its own, as it would stand within a sentence."""
        side, (before, after) = ("text", "text_target")[which], self.marks[which]
        split = [split_words(line) for line in lines]
        words = [*dict.fromkeys(chain(*split))]
        # Byte-level subwords take a word's start from the space before it.
        space = " " * ("Ġ" in self.tokenizer.tokenize(" a")[0])
        known = dict(zip(words, self._ids(side, [space + word for word in words]), strict=True))
        each = ([known[word] for word in line] for line in split)
        return [
            _Side([*before, *chain(*own), *after], len(before), [*map(len, own)]) for own in each
        ]

    def _chunks(
        self, sources: Sequence[str], targets: Sequence[str]
    ) -> Iterator[list[tuple[_Side, _Side]]]:
        for start in range(0, len(sources), _PAIRS_AT_ONCE):
            chunk = slice(start, start + _PAIRS_AT_ONCE)
            yield list(
                zip(self._encode(sources[chunk], 0), self._encode(targets[chunk], 1), strict=True)
            )

    def weigh(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        how: str | None,
        layer: int | str | None,
    ) -> Iterator[Views]:
        """Yield each pair's weights in order. A line that is too long is refused before any."""
        if how not in (None, *READINGS):
            raise UserError(f"a Hugging Face model has the readings {', '.join(READINGS)}.")
        require_layer(layer, len(self.layers))
        for number, pair in enumerate(chain.from_iterable(self._chunks(sources, targets)), 1):
            if max(len(side.ids) for side in pair) > self.most:
                raise UserError(
                    f"line {number} has over {self.most:,} of {self.name}'s subwords on a side. "
                    "Put one sentence on each line."
                )
        layers: list[int | str] = [layer] if layer else [*range(1, len(self.layers) + 1), "average"]
        candidates = [Reading(*own) for own in product([how] if how else READINGS, layers)]
        reading = self._choose(sources, targets, candidates) if candidates[1:] else candidates[0]
        for pairs in self._chunks(sources, targets):
            yield from ((own, None) for [own] in self._read(pairs, [reading]))

    def _choose(
        self, sources: Sequence[str], targets: Sequence[str], candidates: list[Reading]
    ) -> Reading:
        """Take the reading whose links agree best with an HMM's, which needs no gold."""
        filled = (
            pair for pair in zip(sources, targets, strict=True) if all(map(split_words, pair))
        )
        if not (pairs := list(islice(filled, _PAIRS_TO_TRAIN))):
            return candidates[0]
        hmm = estimation.train(pairs, METHODS["hmm"])
        sample = pairs[:: max(1, len(pairs) // _PAIRS_TO_CHOOSE)][:_PAIRS_TO_CHOOSE]
        shared, both = np.zeros((2, len(candidates)))
        [encoded] = self._chunks(*zip(*sample, strict=True))
        for (theirs, _), views in zip(
            hmm.apply(sample), self._read(encoded, candidates), strict=True
        ):
            for index, ours in enumerate(view.links() for view in views):
                shared[index] += len(ours & theirs)
                both[index] += len(ours) + len(theirs)
        agreement = 2 * shared / both
        best = candidates[int(agreement.argmax())]
        say(
            f"{self.name}: chose the {best}, which agrees best with the HMM "
            f"(F1 {100 * agreement.max():.0f} on {counted(len(sample), 'pair')})"
        )
        return best

    def _read(
        self, pairs: list[tuple[_Side, _Side]], readings: list[Reading]
    ) -> list[list[SoftAlignment]]:
        shapes = ((len(source.lengths), len(target.lengths)) for source, target in pairs)
        found = [[SoftAlignment(np.zeros(shape), own.how) for own in readings] for shape in shapes]
        whole = [index for index, pair in enumerate(pairs) if all(side.lengths for side in pair)]
        sizes = [max(len(side.ids) for side in pairs[index]) for index in whole]
        for group in by_length(sizes, _BATCH_TOKENS):
            indices = [whole[place] for place in group]
            each = self._weights([pairs[index] for index in indices], readings)
            for place, (reading, weights) in enumerate(zip(readings, each, strict=True)):
                for index, own in zip(indices, weights.cpu().numpy(), strict=True):
                    source, target = pairs[index]
                    words = own[source.first :, target.first :], source.lengths, target.lengths
                    pooled = by_word(*words, reading.how == "transposed")
                    found[index][place] = SoftAlignment(pooled, reading.how)
        return found

    @torch.inference_mode()
    def _weights(self, pairs: list[tuple[_Side, _Side]], readings: list[Reading]) -> list[Tensor]:
        ids, labels = (
            pad_sequence([torch.tensor(side.ids) for side in sides], True, -100).to(self.device)
            for sides in zip(*pairs, strict=True)
        )
        masks = ids != -100, labels != -100
        with ExitStack() as stack:
            seen = [stack.enter_context(capture_attention(layer)) for layer in self.layers]
            # The two halves are called apart, which spares the logits.
            source, attended = ids.where(masks[0], self.model.config.pad_token_id), masks[0].long()
            self.model.get_decoder()(
                input_ids=families.decoder_inputs(self.model, labels),
                encoder_hidden_states=self.model.get_encoder()(source, attended)[0],
                encoder_attention_mask=attended,
                use_cache=False,
            )
        layers = [(own.query, own.key) for own in seen]
        return [read_weights(layers, *masks, reading, seen[0].scale) for reading in readings]

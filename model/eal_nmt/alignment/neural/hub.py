"""What the two kinds of Hugging Face model share: loading, and subwords for given words."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import transformers
from safetensors import SafetensorError

from eal_nmt.alignment.neural.base import Sentence
from eal_nmt.system.devices import explain_oom, first_line
from eal_nmt.system.errors import UserError


@contextmanager
def explain_loading(name: str) -> Iterator[None]:
    """Also silence transformers, which would list each weight that we leave out on purpose."""
    logging: Any = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        with explain_oom("Give --device cpu."):
            yield
    except (OSError, RuntimeError, SafetensorError, TypeError, ValueError) as error:
        raise UserError(
            f"{name} is neither a run nor a Hugging Face encoder or translation model that can be "
            f"loaded: {first_line(error)}."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


class WordTokenizer:
    """Encodes each word by itself, as it would stand within a sentence of one side."""

    def __init__(self, tokenizer: Any, side: str = "text", prefix: str = "") -> None:
        self._tokenizer, self._side = tokenizer, side
        # Byte-level subwords take a word's start from the space before it.
        self._space = " " if "Ġ" in tokenizer.tokenize(" a")[0] else ""
        example, [word] = tokenizer(**{side: "a"}).input_ids, self._ids(["a"])
        start = example.index(word[0])
        self.before, self.after = example[:start], example[start + len(word) :]
        if prefix.strip():
            self.before += self._ids([prefix.strip()], is_text=False)[0]

    def subwords(self, lines: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        words = list(dict.fromkeys(chain(*lines)))
        ids = dict(zip(words, self._ids([self._space + word for word in words]), strict=True))
        return [[ids[word] for word in line] for line in lines]

    def sentences(self, lines: Sequence[Sequence[str]]) -> list[Sentence]:
        return [Sentence.of_words(words, self.before, self.after) for words in self.subwords(lines)]

    def _ids(self, texts: list[str], is_text: bool = True) -> list[list[int]]:
        """In text, a word such as `</s>` is spelt out. A prefix may be a language tag."""
        if not texts:
            return []
        options = {"add_special_tokens": False, "split_special_tokens": is_text, "verbose": False}
        encoded = self._tokenizer(**{self._side: texts}, **options)
        return [ids or [self._tokenizer.unk_token_id] for ids in encoded.input_ids]

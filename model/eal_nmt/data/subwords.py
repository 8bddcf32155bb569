"""Joint BPE subwords with byte fallback, learned by SentencePiece."""

import hashlib
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from eal_nmt.batch import BOS, EOS, PAD, UNKNOWN, Ids
from eal_nmt.settings import DataSettings
from eal_nmt.system.errors import UserError

WORD_START = "▁"
MOST_SUBWORDS = 8192  # on a side of a pair that is scored or aligned
# Line breaks and terminal controls. A translation that held one would shift or hide other lines.
UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")
# SentencePiece skips lines of over 4,192 bytes, so the learner is given their beginnings.
_LEARNED_CHARACTERS = 1000
_SPECIAL_IDS: dict[str, Any] = {"pad_id": PAD, "unk_id": UNKNOWN, "bos_id": BOS, "eos_id": EOS}


def _normalise(line: str) -> str:
    # NFC only: SentencePiece's default would turn `m²` into `m2`.
    return unicodedata.normalize("NFC", line).strip()


def _tag(language: str) -> str:
    return f"<2{language}>"


class Subwords:
    """Ids come in this order: PAD, UNKNOWN, BOS, EOS, language tags, 256 bytes, learned pieces."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.digest = self.digest_of(model)
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.pieces: list[str] = self._processor.id_to_piece(list(range(len(self._processor))))
        self.first_text_id = self.pieces.index("<0x00>")
        self.languages = [tag[2:-1] for tag in self.pieces[EOS + 1 : self.first_text_id]]

    @staticmethod
    def digest_of(model: bytes) -> str:
        return hashlib.sha256(model).hexdigest()

    def __len__(self) -> int:
        return len(self.pieces)

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Encode on all cores. A blank line has no tokens."""
        return self._processor.encode([_normalise(line) for line in lines])

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Encode each word alone, since a word may hold what a line would be split at."""
        # A word that is nothing but `WORD_START` still needs a place.
        alone = self._processor.piece_to_id(WORD_START)
        return [ids or [alone] for ids in self._processor.encode(list(words), num_threads=1)]

    def locate(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Yield each subword's id, and where it starts, after any space, and ends in the text."""
        normal, places = self._processor.normalize(text, with_offsets=True)
        start = end = 0
        for index in self._processor.encode(text):
            if not self.continues_character(index):
                is_byte = self.first_text_id <= index < self.first_text_id + 256
                start, end = end, end + (1 if is_byte else len(self.pieces[index]))
            yield index, places[start + normal.startswith(WORD_START, start)], places[end]

    def require_short(self, lines: Iterable[str], name: str) -> None:
        for number, line in enumerate(lines, 1):
            # A character is at most 4 bytes, and NFC at most triples a text.
            if 12 * len(line) > MOST_SUBWORDS and len(self.encode([line])[0]) > MOST_SUBWORDS:
                raise UserError(
                    f"line {number} of {name} has over {MOST_SUBWORDS:,} subwords. "
                    "Put one sentence on each line."
                )

    def decode(self, ids: list[int]) -> str:
        # Several bytes in a row can spell what `unsafe_ids` cannot rule out one by one.
        return UNSAFE.sub(" ", self._processor.decode(ids)).strip()

    def share_in_bytes(self, ids: Ids) -> float:
        """Return the share of tokens that spell a character for which there is no subword."""
        tokens = np.asarray(ids, np.int64) - self.first_text_id
        return np.count_nonzero((tokens >= 128) & (tokens < 256)) / max(1, len(tokens))

    def continues_character(self, index: int) -> bool:
        """Whether a token is a byte of a character, other than its first."""
        return re.fullmatch("<0x[89AB].>", self.pieces[index]) is not None

    def tag(self, language: str | None) -> list[int]:
        """Return what goes before a source sentence that is to be translated into `language`."""
        return [] if language is None else [self.pieces.index(_tag(language))]

    def unsafe_ids(self) -> list[int]:
        """Return the ids that no translation may hold: special tokens and control characters."""
        texts = self._processor.decode([[index] for index in range(len(self))])
        return [
            index
            for index, text in enumerate(texts)
            if index != EOS and (index < self.first_text_id or UNSAFE.search(text))
        ]


def _learned_part(lines: Iterable[str]) -> list[str]:
    return [text for line in lines if (text := _normalise(line)[:_LEARNED_CHARACTERS])]


def count_characters(lines: Sequence[str], coverage: float) -> int:
    """Return how many of the most frequent characters make up this share of the text."""
    code_points = np.frombuffer("".join(_learned_part(lines)).encode("utf-32-le"), "<u4")
    covered = np.cumsum(np.sort(np.unique(code_points, return_counts=True)[1])[::-1])
    return int(np.searchsorted(covered, coverage * len(code_points))) + 1


def learn(lines: Sequence[str], settings: DataSettings, languages: Sequence[str]) -> bytes:
    """Learn a model of `settings.subwords` pieces, or of fewer if the text has no more."""
    texts = _learned_part(lines)
    if not texts:
        raise UserError("the training files hold only blank lines.")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=settings.subwords,
            hard_vocab_limit=False,
            character_coverage=settings.character_coverage,
            byte_fallback=True,
            normalization_rule_name="identity",
            control_symbols=[_tag(language) for language in languages],
            minloglevel=2,
            **_SPECIAL_IDS,
        )
    except RuntimeError as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"data.subwords is {settings.subwords}, but the characters of the training text "
                f"need {needed[1]} with the special tokens and bytes. Words need some thousands "
                "more. With --preset auto and no data.subwords, the size follows from the text."
            ) from error
        raise UserError(f"cannot learn subwords from the training text: {error}") from error
    return model.getvalue()


def adopt(path: Path, languages: Sequence[str]) -> bytes:
    """Renumber a SentencePiece model's pieces in our order. It cuts a text as it did."""
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    try:
        content = path.read_bytes()
        model = ModelProto.FromString(content)
        sentencepiece.SentencePieceProcessor().load_from_serialized_proto(content)
    except (OSError, RuntimeError, DecodeError) as error:
        raise UserError(f"cannot read {path} as a SentencePiece model: {error}") from error
    Piece, trainer, normalizer = ModelProto.SentencePiece, model.trainer_spec, model.normalizer_spec
    if trainer.treat_whitespace_as_suffix or not normalizer.add_dummy_prefix:
        raise UserError(f"{path} must mark the start of each word, as SentencePiece's defaults do.")
    special = ["<pad>", "<unk>", "<s>", "</s>", *map(_tag, languages)]
    pieces = [Piece(piece=text, type=Piece.CONTROL) for text in special]
    pieces[UNKNOWN].type = Piece.UNKNOWN
    pieces += [Piece(piece=f"<0x{byte:02X}>", type=Piece.BYTE) for byte in range(256)]
    text_types = Piece.NORMAL, Piece.USER_DEFINED, Piece.UNUSED
    pieces += [p for p in model.pieces if p.type in text_types and p.piece not in special]
    # A file from a run stays bit for bit, so that the two runs can form an ensemble.
    if [(p.piece, p.type) for p in pieces] == [(p.piece, p.type) for p in model.pieces]:
        return content
    names = dict(zip(("pad_piece", "unk_piece", "bos_piece", "eos_piece"), special, strict=False))
    trainer.MergeFrom(type(trainer)(byte_fallback=True, **_SPECIAL_IDS, **names))
    trainer.ClearField("input")  # the paths of its training text
    trainer.ClearField("model_prefix")
    adopted = ModelProto(pieces=pieces, trainer_spec=trainer, normalizer_spec=normalizer)
    return adopted.SerializeToString()

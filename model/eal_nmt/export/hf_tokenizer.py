"""Our subwords as a `tokenizer.json`.

Marian's and Pegasus's tokenizer classes apply no NFC and take a `</s>` in the text for EOS.
The general class runs whatever steps the file lists, so it can follow `Subwords` in full.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from eal_nmt.batch import BOS, EOS, PAD, UNKNOWN
from eal_nmt.data.subwords import UNSAFE, WORD_START, Subwords
from eal_nmt.export import tokenization_tagged
from eal_nmt.export.exportable import Exportable
from eal_nmt.system.errors import UserError

# What `str.strip` removes, which is more than the `\s` of their regular expressions.
_BLANK = f"[{''.join(filter(str.isspace, map(chr, range(0x3001))))}]"
_MARGINS = rf"\A{_BLANK}+|{_BLANK}+\z"


def write_tokenizer(run: Exportable, folder: Path) -> None:
    pieces = run.subwords.pieces
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": pieces[PAD],
        "unk_token": pieces[UNKNOWN],
        "bos_token": pieces[BOS],
        "eos_token": pieces[EOS],
        "additional_special_tokens": pieces[EOS + 1 : run.subwords.first_text_id],
        "split_special_tokens": True,  # text that spells a special token is only text
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": run.most_positions,
    }
    if run.only_tag or run.tags_to_choose:
        code = Path(tokenization_tagged.__file__)
        (folder / code.name).write_bytes(code.read_bytes())
        config["auto_map"] = {"AutoTokenizer": [None, f"{code.stem}.TokenizersBackend"]}
        config["tags_to_choose"] = run.tags_to_choose
    tokenizer = build_tokenizer(run.subwords, run.only_tag, run.tags_to_choose)
    (folder / "tokenizer.json").write_text(tokenizer.to_str(pretty=True), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")


def build_tokenizer(subwords: Subwords, only_tag: str | None, tags: Sequence[str]) -> Tokenizer:
    """`only_tag` goes before every text. One of `tags` counts as a tag where it starts a text."""
    ids = {piece: index for index, piece in enumerate(subwords.pieces)}
    stored = ModelProto.FromString(subwords.model)
    tokenizer = Tokenizer(_model(subwords, stored, tags))
    tokenizer.add_special_tokens(subwords.pieces[: subwords.first_text_id])
    steps = [normalizers.NFC(), normalizers.Replace(Regex(_MARGINS), "")]
    if rules := stored.normalizer_spec.precompiled_charsmap:
        # The rules of a model that the user brought may leave new spaces at the margins.
        steps += [normalizers.Precompiled(rules), normalizers.Replace(Regex(r"\A +"), "")]
    steps += [
        *(normalizers.Replace(Regex(rf"\A{re.escape(t)}{_BLANK}*"), f"{t} ") for t in tags),
        normalizers.Replace(Regex(" +"), WORD_START),
        normalizers.Replace(Regex(rf"{WORD_START}+\z"), ""),
        normalizers.Prepend(WORD_START),
    ]
    if tags:
        any_tag = "|".join(map(re.escape, tags))
        steps.append(normalizers.Replace(Regex(rf"\A{WORD_START}(?={any_tag})"), ""))
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(rf"\A(?:{any_tag})"), "isolated")
    tokenizer.normalizer = normalizers.Sequence(steps)

    before, end = [] if only_tag is None else [only_tag], subwords.pieces[EOS]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=[*before, "$A", end],
        pair=[*before, "$A", "$B", end],
        special_tokens=[(token, ids[token]) for token in (*before, end)],
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace(WORD_START, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Replace(Regex(UNSAFE.pattern), " "),
            decoders.Replace(Regex(_MARGINS), ""),
        ]
    )
    return tokenizer


def _model(subwords: Subwords, stored: Any, tags: Sequence[str]) -> models.Model:
    kind, kinds = stored.trainer_spec.model_type, stored.SentencePiece
    learned = stored.pieces[subwords.first_text_id + 256 :]
    if (
        kind not in (stored.trainer_spec.BPE, stored.trainer_spec.UNIGRAM)
        or any(piece.type != kinds.NORMAL for piece in learned)
        or not stored.normalizer_spec.remove_extra_whitespaces
    ):
        raise UserError(
            "a tokenizer.json cannot follow this run's subwords: it takes a BPE or unigram model "
            "that has no user-defined symbols and joins runs of spaces. Use --format ct2."
        )
    if kind == stored.trainer_spec.UNIGRAM:
        # A special token or a byte that the text spells out must never beat its letters.
        scores = [(p, 0.0 if p in tags else -1e6) for p in subwords.pieces[: -len(learned)]]
        scores += [(piece.piece, piece.score) for piece in learned]
        return models.Unigram(scores, UNKNOWN, True)
    # SentencePiece joins any two neighbours that spell a piece, the lowest id first.
    known = {piece.piece for piece in learned}
    cuts = ((p.piece[:n], p.piece[n:]) for p in learned for n in range(1, len(p.piece)))
    return models.BPE(
        {piece: index for index, piece in enumerate(subwords.pieces)},
        list(filter(known.issuperset, cuts)),
        unk_token=subwords.pieces[UNKNOWN],
        byte_fallback=True,
        # No merges lead to a tag, so it must be looked up whole.
        ignore_merges=bool(tags),
    )

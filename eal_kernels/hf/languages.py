"""A tokenizer's language codes, and the tags that stand for them."""

import re
from collections.abc import Collection
from typing import Any

# These count only among a tokenizer's added tokens, since an ordinary subword can look the same.
_CODE = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")  # mBART's de_DE, NLLB's deu_Latn
_WRAPPED_CODE = re.compile(r"__([a-z]{2,3}(_\w+)?|java|python|javascript|ruby)__")  # M2M100, PLBart
# These start the source and name the target, as Marian's >>deu<< and MADLAD's <2de> do.
_PREFIX_TAG = re.compile(r">>([\w-]+)<<|▁?<2([\w-]+)>")


def set_languages(tokenizer: Any, source: str | None, target: str | None) -> str:
    """Tell a tokenizer the languages, and return the tag that must start each source, if any.

    NLLB, M2M100, mBART and PLBart add their tags themselves. A vocabulary with tags like `>>deu<<`
    or `<2de>` needs only the target. Any other tokenizer has no tags, and is left as it is.

    Raises:
        ValueError: A code that is needed is missing, or is not one of the tokenizer's.
    """
    if _adds_tags(tokenizer):
        codes = _codes(tokenizer)
        tokenizer.src_lang, tokenizer.tgt_lang = _known(source, codes), _known(target, codes)
        return ""
    tags = _prefix_tags(tokenizer)
    return tags[_known(target, tags)].removeprefix("▁") if tags else ""


def check_languages(tokenizer: Any) -> None:
    """Refuse a tokenizer that puts an ordinary subword, or `<unk>`, in a tag's place."""
    if _adds_tags(tokenizer):
        for code in (tokenizer.src_lang, tokenizer.tgt_lang):
            if code is not None:
                _known(code, _codes(tokenizer))


def tag_ids(tokenizer: Any) -> set[int]:
    """Return the ids of all language tags. Tokenizers do not always list them as special."""
    pieces = tokenizer.get_vocab().items()
    ids = {number for piece, number in pieces if _PREFIX_TAG.fullmatch(piece)}
    for number, token in tokenizer.added_tokens_decoder.items():
        if _CODE.fullmatch(token.content) or _WRAPPED_CODE.fullmatch(token.content):
            ids.add(number)
    return ids | {*_listed_codes(tokenizer).values()}


def _adds_tags(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "set_tgt_lang_special_tokens")


def _listed_codes(tokenizer: Any) -> dict[str, int]:
    listed = getattr(tokenizer, "lang_code_to_id", {})
    return {code: number for code, number in listed.items() if number != tokenizer.unk_token_id}


def _codes(tokenizer: Any) -> set[str]:
    """NLLB lists no codes. They are among its added tokens, as is any that a user adds."""
    added = (token.content for token in tokenizer.added_tokens_decoder.values())
    listed = (code.strip("_") for code in _listed_codes(tokenizer))
    return {*filter(_CODE.fullmatch, added), *listed}


def _prefix_tags(tokenizer: Any) -> dict[str, str]:
    matches = filter(None, map(_PREFIX_TAG.fullmatch, tokenizer.get_vocab()))
    tags = {match[1] or match[2]: match[0] for match in matches}
    # Gemma's <2mass> is no language, and nor is MADLAD's <2translate>.
    return {code: tag for code, tag in tags.items() if re.match(r"[a-zA-Z]{2,3}($|[_-])", code)}


def _known(code: str | None, codes: Collection[str]) -> str:
    name = (code or "").strip("_")  # PLBart takes both java and __java__
    if name in codes:
        return name
    nearest = sorted(codes, key=lambda other: (other[:2] != name[:2].lower(), other))
    problem = f"{code!r} is not" if code else "each language must be"
    raise ValueError(
        f"{problem} one of this tokenizer's {len(codes)} language codes, such as "
        f"{', '.join(nearest[:5])}."
    )

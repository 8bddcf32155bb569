"""A validation set taken from the training text, for a run that is given none."""

import heapq
import tempfile
from dataclasses import replace
from hashlib import blake2b
from pathlib import Path
from unicodedata import normalize

from eal_nmt.data.corpus import Bitext
from eal_nmt.data.text import Text, as_bytes, scan
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import counted, say

MOST_PAIRS = 1000
ONE_IN = 20


def hold_out(corpora: list[Bitext], scratch: Path) -> tuple[list[Bitext], list[Bitext]]:
    """Return the training and the validation corpora.

    The choice follows from the text alone, so runs with other seeds validate on the same pairs.
    """
    chosen = [_choose(corpus) for corpus in corpora]
    held = {key for pairs in chosen for key in pairs}
    # Every copy of a chosen source leaves training, or validation would reward learning by heart.
    training = [
        corpus._replace(held_out=tuple(n for n, x in enumerate(corpus.source) if _key(x) in held))
        for corpus in corpora
    ]
    valid = []
    for corpus, pairs in zip(corpora, chosen, strict=True):
        say(f"no --valid: {counted(len(pairs), 'pair')} of {corpus.name} will validate")
        source, target = (
            _as_text([pair[side] for pair in pairs.values()], f"{text.name} (held out)", scratch)
            for side, text in enumerate((corpus.source, corpus.target))
        )
        valid.append(Bitext(source, target, corpus.language))
    return training, valid


def _key(source: str) -> bytes:
    return blake2b(" ".join(normalize("NFC", source).split()).encode(), digest_size=8).digest()


def _choose(corpus: Bitext) -> dict[bytes, tuple[str, str]]:
    """Return pairs with distinct sources: those with the smallest hashes."""
    pairs: dict[bytes, tuple[str, str]] = {}
    for source, target in zip(corpus.source, corpus.target, strict=True):
        if source.strip() and target.strip():
            pairs.setdefault(_key(source), (source, target))
            if len(pairs) > 2 * ONE_IN * MOST_PAIRS:
                pairs = dict(heapq.nsmallest(ONE_IN * MOST_PAIRS, pairs.items()))
    count = min(MOST_PAIRS, len(pairs) // ONE_IN)
    if count == 0:
        raise UserError(
            f"{corpus.name} have under {ONE_IN} different pairs: too few to hold some out. "
            "Give --valid."
        )
    return dict(heapq.nsmallest(count, pairs.items()))


def _as_text(lines: list[str], name: str, scratch: Path) -> Text:
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        file.write(as_bytes(lines))
    return replace(scan(Path(file.name), scratch), name=name)

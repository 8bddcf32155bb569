"""What `eal project` does around the projection: check the lines, align them and report."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from eal_nmt.data.markup import Span, Tag, escape, parse
from eal_nmt.data.words import word_spans


class RawPair(NamedTuple):
    """Two lines without tags, cut into words."""

    source: str
    target: str
    source_words: list[Span]
    target_words: list[Span]


def cut_tagged(source: str, target: str) -> tuple[RawPair, Sequence[Tag]]:
    """Take the tags out of a source, and write its plain target as markup."""
    markup = parse(source, layout=False)
    target = escape(target, markup)
    # The text of up<br/>down is two words.
    cuts = [tag.at for tag in markup.tags if tag.breaks or tag.role == "lone"]
    source_words = [
        (offset + start, offset + end)
        for offset, stop in pairwise([0, *cuts, len(markup.text)])
        for start, end in word_spans(markup.text[offset:stop])
    ]
    return RawPair(markup.text, target, source_words, word_spans(target)), markup.tags

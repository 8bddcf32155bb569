"""What `eal project` does around the projection: check the lines, align them and report."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, tee

from eal_nmt.alignment.interface import RawWords, WordAligner, WordPair
from eal_nmt.alignment.links.projection import AlignedPair, Tagged, project_tags
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.markup import Tag, escape, parse
from eal_nmt.data.words import word_spans
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress, excerpt, name_lines, say


def cut_tagged(source: str, target: str) -> tuple[tuple[RawWords, RawWords], Sequence[Tag]]:
    """Take the tags out of a source, and write its plain target as markup."""
    markup = parse(source, layout=False)
    target = escape(target, markup)
    # The text of up<br/>down is two words.
    cuts = [tag.at for tag in markup.tags if tag.breaks or tag.role == "lone"]
    spans = [
        (offset + start, offset + end)
        for offset, stop in pairwise([0, *cuts, len(markup.text)])
        for start, end in word_spans(markup.text[offset:stop])
    ]
    source_words = RawWords(markup.text, spans, is_markup=True)
    return (source_words, RawWords(target, word_spans(target), is_markup=True)), markup.tags


def word_pairs(text: Bitext) -> Iterator[WordPair]:
    return (cut_tagged(*lines)[0] for lines in text.pairs())


def require_projectable(text: Bitext) -> None:
    """Refuse broken markup, and a target that has the tags already."""
    source_has_tags = target_has_tags = False
    for number, lines in enumerate(text.pairs(), 1):
        source, target = (parse(line, layout=False) for line in lines)
        if source.fault:
            raise UserError(
                f"{text.source.name}, line {number}: {source.fault}. Mend the tag, or write < as "
                "&lt; if it is text."
            )
        shared = {tag.text for tag in source.tags} & {tag.text for tag in target.tags}
        if shared and "&lt;" not in source.text:
            raise UserError(
                f"{text.target.name}, line {number}: it has the tag {excerpt(min(shared))} "
                "already. Give the translation without tags."
            )
        source_has_tags |= bool(source.tags) or "&lt;" in source.text
        target_has_tags |= bool(target.tags)
    if target_has_tags and not source_has_tags:
        raise UserError(
            f"{text.target.name} has tags and {text.source.name} has none. Give the tagged source "
            "first, and then its plain translation."
        )
    if not source_has_tags:
        say(f"note: {text.source.name} has no HTML, XML or XLIFF tag.")


def tag_targets(aligner: WordAligner, text: Bitext) -> Iterator[Tagged]:
    """Yield each target with its source's tags, and at the end name the doubtful lines."""
    ahead, behind = tee(cut_tagged(*lines) for lines in text.pairs())
    words = (pair if tags else ([], []) for pair, tags in ahead)
    doubtful = []
    with Progress("placing tags", text.source.lines) as progress:
        rows = zip(behind, aligner.align_words(words, advance=progress.advance), strict=True)
        for number, ((pair, tags), alignment) in enumerate(rows, 1):
            tagged = project_tags(AlignedPair.of(*pair, alignment.probs), tags)
            if tagged.misplaced:
                doubtful.append(number)
            yield tagged
    if doubtful:
        say(
            f"warning: a tag has no good place in {name_lines(doubtful, None)} of "
            f"{text.target.name}, and stands empty at the edge of its line or of the tag around it."
        )

"""The calls that work on files of word links."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from eal_nmt.alignment.links import lexicon as lexicons
from eal_nmt.alignment.links import symmetrize as joining
from eal_nmt.alignment.links.aer import Rates, rates
from eal_nmt.alignment.links.gold import read_gold
from eal_nmt.alignment.links.phrases import LONGEST, Phrase, phrase_table
from eal_nmt.api import checked_output, require
from eal_nmt.data.formats import corpus as corpora
from eal_nmt.data.formats.corpus import AnyPath, Corpus, as_files
from eal_nmt.data.links import (
    LINES_TO_CHECK,
    Links,
    read_linked,
    read_links,
    require_inside,
    split_words,
)
from eal_nmt.settings import one_of, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole
from eal_nmt.system.progress import counted


def symmetrize(
    forward: AnyPath, reverse: AnyPath, *, how: str, swap_reverse: bool | None = None
) -> Iterator[Links]:
    """Yield the joined links of two files. A fault in either raises before the first line."""
    require(one_of(*joining.HEURISTICS), how=how)
    with corpora.reading() as reader:
        texts = reader.links(forward), reader.links(reverse)
        yield from joining.symmetrize_texts(*texts, how, swap_reverse)


def aer(
    links: AnyPath,
    gold: AnyPath,
    *,
    gold_base: int | None = None,
    gold_reversed: bool | None = None,
) -> Rates:
    """Return the alignment error rate, the precision and the recall, in percent."""
    with corpora.reading() as reader:
        scored, reference = reader.links(links), reader.links(gold)
        sample = list(islice(read_links(scored), LINES_TO_CHECK))
        golds = read_gold(reference, scored, sample, gold_base, gold_reversed)
        return rates(read_links(scored), golds)


def lexicon(corpus: Corpus, links: AnyPath, *, min_count: int = 1) -> list[lexicons.Entry]:
    """Count the linked words of a corpus."""
    require(whole(1), min_count=min_count)
    with corpora.reading() as reader:
        pairs = read_linked(reader.corpus(as_files(corpus)._replace(links=links)))
        return lexicons.lexicon(pairs, min_count)


def phrases(corpus: Corpus, links: AnyPath, *, max_words: int = LONGEST) -> Iterator[Phrase]:
    """Yield the rows of a phrase table. A fault in the files raises before the first."""
    require(whole(1), max_words=max_words)
    with corpora.reading() as reader:
        pairs = read_linked(reader.corpus(as_files(corpus)._replace(links=links)))
        yield from phrase_table(pairs, max_words)


def heatmap(
    corpus: Corpus,
    out: AnyPath,
    *,
    line: int = 1,
    model: AnyPath | None = None,
    links: AnyPath | None = None,
    gold: AnyPath | None = None,
    gold_base: int | None = None,
    gold_reversed: bool | None = None,
    to: str | None = None,
    reading: str | None = None,
    layer: int | str | None = None,
    device: str = "auto",
) -> None:
    """Draw one pair's `links`, or a `model`'s attention, as SVG or PNG."""
    from eal_nmt.experiments.pictures import drawing
    from eal_nmt.experiments.pictures.heat_map import heat_map

    require(whole(1), line=line)
    if (links is None) == (model is None):
        raise UserError("give either links or a model.")
    if links and any((to, reading, layer)):
        raise UserError("--to, --reading and --layer go with --model.")
    files = as_files(corpus)._replace(links=links)
    path = checked_output(out, [*files.paths(), gold], (".svg", ".png"))
    with corpora.reading() as reader:
        text, index = reader.corpus(files), line - 1
        if line > text.source.lines:
            lines = counted(text.source.lines, "line")
            raise UserError(f"--line is {line}, but {text.source.name} has {lines}.")
        pair, weights, marked = next(islice(text.pairs(), index, None)), None, None
        if text.links is not None:
            first = list(islice(read_links(text.links), LINES_TO_CHECK))
            found = next(islice(read_links(text.links), index, None))
            require_inside(found, pair, text.links.name, line)
        elif model is not None:
            from eal_nmt.api.model import Model

            # The first lines show whether the gold is read rightly. Blank ones keep the numbers.
            checked = min(text.source.lines, LINES_TO_CHECK) if gold else 0
            pairs = islice(text.pairs(), max(checked, line))
            kept = (own if n < checked or n == index else ("", "") for n, own in enumerate(pairs))
            sources, targets = zip(*kept, strict=True)
            aligned = list(Model(model, device).aligned(sources, targets, to, reading, layer))
            first, (weights, found) = [own.links for own in aligned[:checked]], aligned[index]
        if gold is not None:
            right = reader.links(gold)
            golds = read_gold(right, text.source, first, gold_base, gold_reversed)
            marked = next(islice(golds, index, None))
            require_inside(marked.allowed, pair, right.name, line)
    source, target = map(split_words, pair)
    picture = drawing.for_file(
        lambda: heat_map(source, target, found, weights, marked),
        Path(out).suffix.lower()[1:],
        [*source, *target],
    )
    write_whole(path, picture)

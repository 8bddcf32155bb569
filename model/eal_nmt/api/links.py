"""The calls that work on files of word links."""

from collections.abc import Iterator
from itertools import islice

from eal_nmt.alignment.links import lexicon as lexicons
from eal_nmt.alignment.links import symmetrize as joining
from eal_nmt.alignment.links.gold import Rates, rates, read_gold
from eal_nmt.alignment.links.phrases import LONGEST, Phrase, phrase_table
from eal_nmt.data.formats import corpus as corpora
from eal_nmt.data.formats.corpus import AnyPath, Corpus, as_files
from eal_nmt.data.links import LINES_TO_CHECK, Links, read_linked, read_links
from eal_nmt.settings import one_of, require, whole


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

"""From the options and a text to an aligner, and to that text's links."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import tee
from typing import Any

from eal_nmt.alignment.aligner import Aligner, counted_words, raw_words
from eal_nmt.alignment.interface import Alignment, Pairs, WordAligner, WordPair
from eal_nmt.alignment.options import AlignerOptions, ModelClasses
from eal_nmt.alignment.scores import as_record, pair_score
from eal_nmt.alignment.statistical import estimation, stored
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.data.formats.corpus import Bitext
from eal_nmt.data.formats.output import Output
from eal_nmt.system.files import AnyPath, as_path
from eal_nmt.system.progress import Progress, say, tracked

_SMALL_TEXT = 10_000  # pairs


def open_aligner(options: AlignerOptions, pairs: Pairs, classes: ModelClasses) -> WordAligner:
    """Open the aligner that the options name, and check the pairs. With none, train one on them."""
    aligner: WordAligner | None = None
    if options.aligner is not None:
        aligner = stored.read(as_path(options.aligner), options.threads)
    if options.model is not None:
        from eal_nmt.alignment.neural.opening import open_models  # It needs torch.

        aligner = open_models(options.model, options, aligner, classes)
    if aligner is None:
        return _train(options, pairs())[0]
    aligner.require_fit(pairs)
    return aligner


def _train(
    options: AlignerOptions, pairs: Iterable[WordPair], heuristic: str | None = None
) -> tuple[WordAligner, Iterator[Alignment]]:
    """With the aligner come the pairs' alignments, for which they are not read again."""
    aligner, blocks = estimation.train(pairs, METHODS[options.method or "hmm"], options.threads)
    lines = sum(len(source.offsets) - 1 for source, _ in blocks)
    if options.method is None and lines <= _SMALL_TEXT:
        say(
            "note: on so small a text, a pretrained encoder makes far fewer errors. Try "
            "--model sentence-transformers/LaBSE, which is a download of 1.9 GB."
        )
    return aligner, aligner.align_encoded(blocks, heuristic)


def align_text(
    text: Bitext,
    options: AlignerOptions,
    classes: ModelClasses,
    jsonl: bool,
    heuristic: str | None,
    save: AnyPath | None,
    scores: Output | None,
) -> Iterator[Any]:
    """Open the aligner at once, and return an iterator of each pair's links or record."""

    def words() -> Iterator[Any]:
        return raw_words(text.pairs()) if jsonl else counted_words(text.source, text.target)

    def results() -> Iterator[Any]:
        pairs, ahead = tee(words())
        with Progress("aligning", text.source.lines) as bar, scores or nullcontext() as file:
            for alignment in aligner.align_words(ahead, heuristic, bar.advance):
                pair = next(pairs)
                if file:
                    file.write(b"%.4f\n" % pair_score(pair, alignment))
                yield as_record(pair, alignment) if jsonl else alignment.links

    if not options.trains:
        aligner = open_aligner(options, words, classes)
        return results()
    aligner, alignments = _train(options, words(), heuristic)
    if save is not None:
        Aligner(aligner).save(save)
    if jsonl or scores:  # These need the words themselves.
        return results()
    return (links for links, _ in tracked(alignments, "aligning", text.source.lines))

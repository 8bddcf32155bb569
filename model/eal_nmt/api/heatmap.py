"""The call that draws one pair."""

from functools import partial
from itertools import islice
from typing import Any

from eal_nmt.alignment.aligner import counted_words
from eal_nmt.alignment.options import JOINS, AlignerOptions
from eal_nmt.api.aligning import open_aligner
from eal_nmt.data.formats.corpus import Corpus, as_files, reading
from eal_nmt.data.formats.output import open_output
from eal_nmt.data.links import read_links, require_inside
from eal_nmt.settings import one_of, optional, require, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath
from eal_nmt.system.progress import counted

_CONTEXT = 200  # lines that a model reads with the pair, since it adapts to its text


def heatmap(
    corpus: Corpus,
    out: AnyPath,
    *,
    line: int = 1,
    links: AnyPath | None = None,
    gold: AnyPath | None = None,
    gold_base: int | None = None,
    gold_reversed: bool | None = None,
    symmetrize: str | None = None,
    **options: Any,
) -> None:
    """Draw one pair's given `links`, or those of the aligner that the `options` name."""
    from eal_nmt.experiments.gold_set import checked_gold
    from eal_nmt.experiments.pictures import drawing
    from eal_nmt.experiments.pictures.heat_map import heat_map

    require(whole(1), line=line)
    require(optional(one_of(*JOINS)), symmetrize=symmetrize)
    chosen, files = AlignerOptions(**options), as_files(corpus)._replace(links=links)
    if links is not None and (chosen.method or symmetrize or not chosen.trains):
        raise UserError("give either --links or an aligner's options.")
    output = open_output(out, [*files.paths(), gold, chosen.aligner], (".svg", ".png", ".pdf"))
    with reading() as reader:
        text, index = reader.corpus(files), line - 1
        if line > text.source.lines:
            lines = counted(text.source.lines, "line")
            raise UserError(f"--line is {line}, but {text.source.name} has {lines}.")
        words = partial(counted_words, text.source, text.target)
        first = index - index % _CONTEXT
        context = list(islice(words(), first, first + _CONTEXT))
        source, target = context[index - first]
        picture = partial(heat_map, source, target)
        if gold is not None:
            golds = checked_gold(text, reader.links(gold), gold_base, gold_reversed)
            picture = partial(picture, gold=golds[index])
        if text.links is not None:
            stored = next(islice(read_links(text.links), index, None))
            require_inside(stored, (" ".join(source), " ".join(target)), text.links.name, line)
            picture = partial(picture, stored)
        else:
            aligner = open_aligner(chosen, words).core
            alignment = list(aligner.align_words(context, symmetrize))[index - first]
            picture = partial(picture, *alignment, aligner.shows())
    content = drawing.for_file(picture, output.suffix[1:], [*source, *target])
    with output as file:
        file.write(content)

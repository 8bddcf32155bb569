"""Calls that find word links: by a statistical aligner, by a run or by a pretrained model."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from eal_nmt.alignment.aligner import Aligner, counted_words
from eal_nmt.alignment.links import tagging
from eal_nmt.alignment.links.projection import Tagged
from eal_nmt.alignment.options import FORMATS, JOINS, AlignerOptions, is_hugging_face
from eal_nmt.alignment.pipeline import align_text, open_aligner
from eal_nmt.data.formats.corpus import Corpus, Files, as_files, reading
from eal_nmt.data.formats.output import open_output
from eal_nmt.data.links import read_links, require_inside
from eal_nmt.settings import one_of, optional, require, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path
from eal_nmt.system.progress import counted

_CONTEXT = 200  # lines that a model reads with the pair of a heat map, since it adapts to its text


def _export_classes() -> Mapping[str, Any]:
    from eal_nmt.export.modeling_rotary import MODELS

    return MODELS


_open = partial(open_aligner, classes=_export_classes)


def train_aligner(corpus: Corpus, *, method: str = "hmm", threads: int | None = None) -> Aligner:
    """Train both directions of a statistical aligner."""
    options = AlignerOptions(method, threads=threads)
    with reading() as reader:
        text = reader.corpus(as_files(corpus))
        return Aligner(_open(options, partial(counted_words, text.source, text.target)))


def load_aligner(file: AnyPath, **options: Any) -> Aligner:
    """Open a saved aligner, a run, or a Hugging Face encoder or translation model."""
    if as_path(file).is_dir() or is_hugging_face(file):
        return Aligner(_open(AlignerOptions(model=file, **options), list))
    return Aligner(_open(AlignerOptions(aligner=file, **options), list))


def align(
    corpus: Corpus,
    *,
    format: str = "pharaoh",
    symmetrize: str | None = None,
    save: AnyPath | None = None,
    scores: AnyPath | None = None,
    **options: Any,
) -> Iterator[Any]:
    """Yield each pair's links, or for `jsonl` a dict. The `options` are `AlignerOptions`' fields.

    An aligner is trained and saved at once. `scores` is written when the last pair is taken.
    """
    require(one_of(*FORMATS), format=format)
    require(optional(one_of(*JOINS)), symmetrize=symmetrize)
    chosen, files = AlignerOptions(**options), as_files(corpus)
    inputs = [*files.paths(), chosen.aligner]
    score_output = None if scores is None else open_output(scores, inputs)
    if save is not None:
        if not chosen.trains:
            raise UserError("--aligner and --model train nothing, so there is nothing for --save.")
        if open_output(save, inputs).path == (score_output and score_output.path):
            raise UserError("--save and --scores name the same file.")

    def run() -> Iterator[Any]:
        with reading() as reader:
            text, jsonl = reader.corpus(files), format == "jsonl"
            lines = align_text(text, chosen, _export_classes, jsonl, symmetrize, save, score_output)
            yield None
            yield from lines

    results = run()
    next(results)  # so that a fault is raised by the call itself
    return results


def project(source: AnyPath, target: AnyPath, **options: Any) -> Iterator[Tagged]:
    """Yield the lines of `target` with the tags of `source`. `options` choose the aligner.

    A fault in either file raises before the first line.
    """
    chosen = AlignerOptions(**options)
    with reading() as reader:
        text = reader.corpus(Files(source, target))
        tagging.require_projectable(text)
        aligner = _open(chosen, lambda: tagging.word_pairs(text))
        yield from tagging.tag_targets(aligner, text)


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
            # Blank pairs keep the lines' numbers, for messages.
            block = partial(chain, [((), ())] * first, context)
            aligner = _open(chosen, words if chosen.model is None else block)
            alignment = list(aligner.align_words(context, symmetrize))[index - first]
            picture = partial(picture, *alignment, aligner.shows)
    content = drawing.for_file(picture, output.suffix[1:], [*source, *target])
    with output as file:
        file.write(content)

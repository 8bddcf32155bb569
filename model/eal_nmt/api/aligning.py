"""Calls that find word links: by a statistical aligner, by a run or by a pretrained model."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice, tee
from typing import TYPE_CHECKING, Any

from eal_nmt.alignment.aligner import Aligner, as_record, counted_words, raw_words
from eal_nmt.alignment.interface import WordPair
from eal_nmt.alignment.options import JOINS, AlignerOptions, is_hugging_face
from eal_nmt.alignment.scores import pair_score
from eal_nmt.data.formats.corpus import Corpus, as_files, reading
from eal_nmt.data.formats.output import open_output
from eal_nmt.settings import one_of, optional, require
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath, as_path
from eal_nmt.system.progress import Progress, say

if TYPE_CHECKING:
    from eal_nmt.alignment.neural.base import NeuralAligner
    from eal_nmt.runs.trained import TrainedModel

FORMATS = ("pharaoh", "jsonl")
_SMALL_TEXT = 10_000  # pairs


def train_aligner(corpus: Corpus, *, method: str = "hmm", threads: int | None = None) -> Aligner:
    """Train both directions of a statistical aligner."""
    options = AlignerOptions(method, threads=threads)
    with reading() as reader:
        text = reader.corpus(as_files(corpus))
        return open_aligner(options, partial(counted_words, text.source, text.target))


def load_aligner(file: AnyPath, **options: Any) -> Aligner:
    """Open a saved aligner, a run, or a Hugging Face encoder or translation model."""
    if as_path(file).is_dir() or is_hugging_face(file):
        return open_aligner(AlignerOptions(model=file, **options), list)
    return open_aligner(AlignerOptions(aligner=file, **options), list)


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
    results = _align(corpus, AlignerOptions(**options), format, symmetrize, save, scores)
    next(results)  # so that a fault is raised by the call itself
    return results


def _align(
    corpus: Corpus,
    options: AlignerOptions,
    format: str,
    heuristic: str | None,
    save: AnyPath | None,
    scores: AnyPath | None,
) -> Iterator[Any]:
    files = as_files(corpus)
    inputs = [*files.paths(), options.aligner]
    score_output = None if scores is None else open_output(scores, inputs)
    if save is not None:
        if not options.trains:
            raise UserError("--aligner and --model train nothing, so there is nothing for --save.")
        if open_output(save, inputs).path == (score_output and score_output.path):
            raise UserError("--save and --scores name the same file.")
    with reading() as reader:
        text = reader.corpus(files)

        def words() -> Iterator[WordPair]:
            if format == "jsonl":
                return raw_words(text.pairs())
            return counted_words(text.source, text.target)

        aligner = open_aligner(options, words)
        if save is not None:
            aligner.save(save)
        yield None
        with Progress("aligning", text.source.lines) as bar, score_output or nullcontext() as file:
            if format == "jsonl":
                for result in aligner.raw(text.pairs(), bar.advance, heuristic):
                    record = as_record(*result)
                    if file:
                        file.write(b"%.4f\n" % record["score"])
                    yield record
            else:
                pairs, again = tee(words())
                for alignment in aligner.core.align_words(again, heuristic, bar.advance):
                    pair = next(pairs)
                    if file:
                        file.write(b"%.4f\n" % pair_score(pair, alignment))
                    yield alignment.links


def open_aligner(options: AlignerOptions, pairs: Callable[[], Iterable[WordPair]]) -> Aligner:
    """Open the aligner that the options name, and check the pairs. With none, train one on them."""
    from eal_nmt.alignment.statistical import estimation, stored
    from eal_nmt.alignment.statistical.aligner import METHODS

    if options.trains:
        trained = estimation.train(pairs(), METHODS[options.method or "hmm"], options.threads)
        if options.method is None and next(islice(pairs(), _SMALL_TEXT, None), None) is None:
            say(
                "note: on so small a text, a pretrained encoder makes far fewer errors. Try "
                "--model sentence-transformers/LaBSE, which is a download of 1.9 GB."
            )
        return Aligner(trained)
    saved = None if options.aligner is None else stored.read(as_path(options.aligner))
    if options.model is None:
        assert saved is not None
        aligner = Aligner(replace(saved, threads=options.threads))
    else:
        model = _open_model(options.model, options, "--to")
        if options.reverse_model is not None:
            swapped = replace(
                options, prefix=None, to=options.source_language, source_language=options.to
            )
            model.reverse = _open_model(options.reverse_model, swapped, "--from")
        elif options.source_language and not is_hugging_face(options.model):
            raise UserError("--from needs a run for the other direction. Give --reverse-model.")
        if saved is not None and model.reading.name != "hmm":
            raise UserError("--aligner goes with a model's hmm reading. Give --reading hmm.")
        model.table = saved
        aligner = Aligner(model)
    aligner.core.require_fit(pairs())
    return aligner


def run_aligner(
    path: AnyPath,
    trained: "TrainedModel",
    *,
    to: str | None = None,
    reading: str | None = None,
    layer: int | str | None = None,
) -> Aligner:
    """Return the aligner of a run whose weights are loaded already."""
    return Aligner(
        _open_run(
            path,
            trained,
            AlignerOptions(None, None, path, to=to, reading=reading, layer=layer),
            "--to",
        )
    )


def _open_model(name: AnyPath, options: AlignerOptions, flag: str) -> "NeuralAligner":
    """`flag` is the option that names the language which this model translates into."""
    from eal_nmt.runs.folder import RunFolder
    from eal_nmt.system.devices import choose_device

    device = choose_device(options.device)
    if not is_hugging_face(name):
        return _open_run(name, RunFolder(as_path(name)).load(device), options, flag)
    if importlib.util.find_spec("transformers") is None:
        raise UserError(f"{name} is no run. For a Hugging Face model, install eal-kernels[hf].")
    from eal_nmt.alignment.neural.pretrained import open_pretrained
    from eal_nmt.export.modeling_rotary import MODELS

    return open_pretrained(str(name), device, options, MODELS)


def _open_run(
    path: AnyPath, trained: "TrainedModel", options: AlignerOptions, flag: str
) -> "NeuralAligner":
    from eal_nmt.alignment.neural.attention import RunAligner
    from eal_nmt.alignment.neural.readings import choose_reading
    from eal_nmt.runs.folder import RunFolder
    from eal_nmt.runs.rescoring import goes_the_other_way

    if options.prefix is not None:
        raise UserError("--prefix goes with a Hugging Face model.")
    run = RunFolder(as_path(path))
    record, update = run.record(), run.weights_update() or 0
    chosen = choose_reading(record, update, options.reading, options.layer)
    language = record.language(options.to, flag)
    check = partial(goes_the_other_way, trained, language=language)
    return RunAligner(trained, language, chosen, str(path), check)

"""Calls that find word links: by a statistical aligner, by a run or by a pretrained model."""

import importlib.util
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eal_nmt.alignment.links.symmetrize import HEURISTICS
from eal_nmt.api import as_lines, checked_output, require
from eal_nmt.data.formats import corpus as corpora
from eal_nmt.data.formats.corpus import AnyPath, Bitext, Corpus, as_files
from eal_nmt.data.formats.text import require_parallel
from eal_nmt.data.links import LINES_TO_CHECK, Links
from eal_nmt.data.words import require_spaces
from eal_nmt.settings import one_of, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import replacing, require_folder, write_whole
from eal_nmt.system.progress import Progress

if TYPE_CHECKING:
    from eal_nmt.alignment.neural.attention import Views
    from eal_nmt.alignment.statistical.aligner import Linked, Trained

METHODS = ("hmm", "diagonal", "ibm1")
JOINS = (*HEURISTICS, "forward", "reverse")


class Aligner:
    """A trained statistical aligner, from `train_aligner` or `load_aligner`."""

    def __init__(self, trained: "Trained") -> None:
        self._trained = trained

    def align(
        self, sources: Sequence[str], targets: Sequence[str], *, symmetrize: str | None = None
    ) -> list[Links]:
        """Return each pair's links as (source word, target word), counted from 0."""
        require(one_of(*JOINS), symmetrize=symmetrize or JOINS[0])
        return [pair.links for pair in self._on_lines(sources, targets, symmetrize)]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """Return for each pair the share of its words that both directions link, from 0 to 1."""
        return [pair.score for pair in self._on_lines(sources, targets, None)]

    def save(self, file: AnyPath) -> None:
        from eal_nmt.alignment.statistical import stored

        write_whole(checked_output(file, []), stored.as_file(self._trained))

    def _on_lines(
        self, sources: Sequence[str], targets: Sequence[str], how: str | None
    ) -> Iterator["Linked"]:
        sources, targets = as_lines(sources), as_lines(targets)
        require_parallel("the source", len(sources), "the target", len(targets))
        for name, lines in (("the source", sources), ("the target", targets)):
            require_spaces(lines[:LINES_TO_CHECK], name)
        self._trained.require_fit(zip(sources, targets, strict=True))
        return self._trained.apply(zip(sources, targets, strict=True), how)


def train_aligner(corpus: Corpus, *, method: str = "hmm", threads: int | None = None) -> Aligner:
    """Train both directions of a statistical aligner."""
    require(whole(1), threads=1 if threads is None else threads)
    with corpora.reading() as reader:
        return Aligner(_train(_spaced(reader.corpus(as_files(corpus))), method, None, threads)[0])


def load_aligner(file: AnyPath) -> Aligner:
    """Open a file that `Aligner.save` or `eal align --save` wrote."""
    from eal_nmt.alignment.statistical import stored

    return Aligner(stored.read(Path(file)))


def align(
    corpus: Corpus,
    *,
    method: str | None = None,
    aligner: AnyPath | None = None,
    model: AnyPath | None = None,
    save: AnyPath | None = None,
    scores: AnyPath | None = None,
    threads: int | None = None,
    reverse_model: AnyPath | None = None,
    symmetrize: str | None = None,
    to: str | None = None,
    source_language: str | None = None,
    prefix: str | None = None,
    reading: str | None = None,
    layer: int | str | None = None,
    device: str = "auto",
) -> Iterator[Links]:
    """Yield each pair's links, by a statistical `method`, a saved `aligner` or a `model`.

    An aligner is trained and saved at once. `scores` is written when the last pair is taken.
    """
    if sum(kind is not None for kind in (method, aligner, model)) > 1:
        raise UserError("give only one of a method, an aligner and a model.")
    require(one_of(*JOINS), symmetrize=symmetrize or JOINS[0])
    require(whole(1), threads=1 if threads is None else threads)
    if model is None and any((reverse_model, source_language, to, prefix, reading, layer)):
        raise UserError(
            "--reverse-model, --from, --to, --prefix, --reading and --layer go with --model."
        )
    if model is not None and any((save, scores, threads)):
        raise UserError("--save, --scores and --threads go with a statistical aligner.")
    if aligner is not None and save is not None:
        raise UserError("--aligner trains nothing, so there is nothing for --save.")
    files = as_files(corpus)
    outputs = [checked_output(n, [*files.paths(), aligner]) if n else None for n in (save, scores)]
    if save and outputs[0] == outputs[1]:
        raise UserError("--save and --scores name the same file.")
    for output in filter(None, outputs):
        require_folder(output)

    def by_models(forward: AnyPath, sources: list[str], targets: list[str]) -> Iterator[Links]:
        from eal_nmt.alignment.neural.extraction import extract_links

        options = reading, layer, device
        if reverse_model is None and source_language and _is_run(forward):
            raise UserError("--from needs a run for the other direction. Give --reverse-model.")
        views = _views(forward, sources, targets, (source_language, to), prefix, "--to", *options)
        if reverse_model is not None:
            languages = to, source_language
            back = _views(reverse_model, targets, sources, languages, None, "--from", *options)
            views = ((one[0], other[0]) for one, other in zip(views, back, strict=True))
        return (extract_links(*own, symmetrize).links for own in views)

    def by_statistics(text: Bitext) -> Iterator["Linked"]:
        if aligner is not None:
            trained = load_aligner(aligner)._trained
            trained.require_fit(text.pairs())
            return trained.apply(text.pairs(), symmetrize, threads)
        trained, found = _train(text, method or METHODS[0], symmetrize, threads)
        if save is not None:
            Aligner(trained).save(save)
        return found

    def run() -> Iterator[Any]:
        with corpora.reading() as reader:
            text = _spaced(reader.corpus(files))
            if model is not None:
                found = by_models(model, list(text.source), list(text.target))
                found = chain([next(found)], found)  # Loading the model is no part of the progress.
            else:
                found = _scored(by_statistics(text), outputs[1])
            yield None
            with Progress("writing links", text.source.lines) as progress:
                for links in found:
                    yield links
                    progress.advance()

    links = run()
    next(links)  # so that a fault is raised by the call itself
    return links


def _spaced(text: Bitext) -> Bitext:
    for side in (text.source, text.target):
        require_spaces(islice(side, LINES_TO_CHECK), side.name)
    return text


def _train(
    text: Bitext, method: str, how: str | None, threads: int | None
) -> tuple["Trained", Iterator["Linked"]]:
    from eal_nmt.alignment.statistical import aligner, estimation

    require(one_of(*METHODS), method=method)
    return estimation.train_and_apply(text.pairs(), aligner.METHODS[method], how, threads)


def _scored(found: Iterable["Linked"], path: Path | None) -> Iterator[Links]:
    with ExitStack() as stack:
        file = path and stack.enter_context(replacing(path))
        for links, score in found:
            if file:
                file.write(b"%.4f\n" % score)
            yield links


def _is_run(name: AnyPath) -> bool:
    """A Hugging Face model is a folder with a config.json, or `owner/name` where no folder is."""
    path = Path(name)
    if path.exists():
        return not (path / "config.json").exists()
    return path.is_absolute() or len(path.parts) != 2 or path.parent.exists()


def _views(
    name: AnyPath,
    sources: list[str],
    targets: list[str],
    languages: tuple[str | None, str | None],
    prefix: str | None,
    option: str,
    reading: str | None,
    layer: int | str | None,
    device: str,
) -> Iterator["Views"]:
    """`option` is the one that names the language which this model translates into."""
    from eal_nmt.api.model import Model
    from eal_nmt.system.devices import choose_device, explain_oom

    if _is_run(name):
        if prefix is not None:
            raise UserError("--prefix goes with a Hugging Face model.")
        run = Model(name, device)
        language = run.record.language(languages[1], option)
        yield from run._weighed(sources, targets, language, reading, layer)
        return
    if importlib.util.find_spec("transformers") is None:
        raise UserError(f"{name} is no run. For a Hugging Face model, install eal-kernels[hf].")
    from eal_nmt.alignment.neural.pretrained import Pretrained
    from eal_nmt.export.modeling_rotary import MODELS

    with explain_oom("Split the longest lines."):
        model = Pretrained(str(name), choose_device(device), languages, prefix, MODELS)
        yield from model.weigh(sources, targets, reading, layer)

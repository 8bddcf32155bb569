"""Calls that make runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from eal_nmt import recipes
from eal_nmt.api import Corpora, Gold, as_gold, as_list, as_path, require
from eal_nmt.api.model import Model
from eal_nmt.data import synthetic
from eal_nmt.data.formats.corpus import AnyPath, Corpus
from eal_nmt.experiments.compare import compare as comparing
from eal_nmt.experiments.compare.arms import EQUAL, NamedArm, choose_arms
from eal_nmt.experiments.compare.workers import choose_slots
from eal_nmt.runs import average as averaging
from eal_nmt.runs.folder import RunFolder
from eal_nmt.settings import one_of, whole
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
from eal_nmt.training import train as training
from eal_nmt.training.request import Request


def train(
    corpus: Corpus | list[Corpus],
    out: AnyPath,
    *,
    valid: Corpora = None,
    test: Corpora = None,
    preset: str | None = None,
    recipe: str | None = None,
    config: AnyPath | None = None,
    settings: Mapping[str, object] | None = None,
    subwords: AnyPath | None = None,
    init_from: AnyPath | None = None,
    device: str = "auto",
) -> Model:
    """Train or resume, and return the best weights with the scores of the test sets.

    An interrupt saves the run and raises `KeyboardInterrupt`.
    """
    asked = recipes.gather(preset, recipe, as_path(config), settings or {})
    corpora = as_list(corpus), as_list(valid), as_list(test)
    request = Request(
        *corpora, Path(out), asked, as_path(init_from), device, subwords=as_path(subwords)
    )
    finished = training.train(request)
    model = Model(out, str(finished.device))
    model.tests = finished.tests
    return model


def demo(out: AnyPath = "runs/demo", *, device: str = "auto") -> Model:
    """Write a synthetic corpus to `out`/data, and train and test on it in `out`/run."""
    data, sizes = Path(out, "data"), {"train": 10_000, "valid": 200, "test": 200}
    synthetic.write_corpus(data, sizes)
    say(f"a synthetic corpus and its true links are in {data}")
    corpus, valid, test = ((data / f"{name}.src", data / f"{name}.tgt") for name in sizes)
    return train(corpus, Path(out, "run"), valid=valid, test=test, recipe="demo", device=device)


def compare(
    corpus: Corpus | list[Corpus],
    out: AnyPath,
    *,
    valid: Corpora = None,
    test: Corpora = None,
    gold: Gold | None = None,
    gold_base: int | None = None,
    gold_reversed: bool | None = None,
    to: str | None = None,
    arms: AnyPath | None = None,
    only: Sequence[NamedArm] = (),
    seeds: Sequence[int] = (1, 2, 3),
    equal: str | None = None,
    on_valid: bool = False,
    results: AnyPath | None = None,
    no_train: bool = False,
    devices: Sequence[str] = ("auto",),
    jobs: int = 1,
    preset: str | None = None,
    recipe: str | None = None,
    config: AnyPath | None = None,
    settings: Mapping[str, object] | None = None,
    subwords: AnyPath | None = None,
) -> comparing.Outcome:
    """Train what is not finished, and return the tables and the names of the runs that failed."""
    require(whole(1), jobs=jobs)
    require(one_of(*EQUAL), equal=EQUAL[0] if equal is None else equal)
    asked = recipes.gather(preset, recipe, as_path(config), settings or {})
    corpora = as_list(corpus), as_list(valid), as_list(test)
    shared = Request(*corpora, Path(out), asked, subwords=as_path(subwords))
    chosen = choose_arms(None if arms is None else str(arms), only)
    if to and gold is None:
        raise UserError("--to goes with --gold.")
    aligned = as_gold(gold, gold_base, gold_reversed, to)
    comparison = comparing.Comparison(
        shared, chosen, seeds, as_path(results), on_valid, aligned, equal
    )
    return comparing.compare(comparison, [] if no_train else choose_slots(list(devices), jobs))


def average(run: AnyPath, out: AnyPath, *, last: int | None = None) -> list[int]:
    """Write a run with the mean of the last checkpoints, and return their updates."""
    require(whole(1), last=1 if last is None else last)
    return averaging.average(RunFolder(Path(run)), last, RunFolder(Path(out)))

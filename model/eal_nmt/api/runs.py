"""Calls that make runs."""

from collections.abc import Mapping

from eal_nmt import recipes
from eal_nmt.api import Corpora, as_list, as_path
from eal_nmt.api.model import Model
from eal_nmt.data.formats.corpus import AnyPath, Corpus
from eal_nmt.runs import average as averaging
from eal_nmt.runs.folder import RunFolder
from eal_nmt.system import files
from eal_nmt.training import train as training
from eal_nmt.training.request import Request, write_demo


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
    return _train(
        Request(*corpora, files.as_path(out), asked, as_path(init_from), device, as_path(subwords))
    )


def demo(out: AnyPath = "runs/demo", *, device: str = "auto") -> Model:
    """Write a synthetic corpus to `out`/data, and train and test on it in `out`/run."""
    return _train(write_demo(files.as_path(out), device))


def _train(request: Request) -> Model:
    device, tests = training.train(request)
    model = Model(request.out, str(device))
    model.tests = tests
    return model


def average(run: AnyPath, out: AnyPath, *, last: int | None = None) -> list[int]:
    """Write a run with the mean of the last checkpoints, and return their updates."""
    return averaging.average(RunFolder(files.as_path(run)), last, RunFolder(files.as_path(out)))

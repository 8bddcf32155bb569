"""The call that compares arms."""

from collections.abc import Mapping, Sequence

from eal_nmt import recipes
from eal_nmt.api import Corpora, Gold, as_gold, as_list, as_path
from eal_nmt.data.formats.corpus import AnyPath, Corpus
from eal_nmt.experiments.compare import compare as comparing
from eal_nmt.experiments.compare.arms import NamedArm, choose_arms
from eal_nmt.experiments.compare.workers import choose_slots
from eal_nmt.system import files
from eal_nmt.training.request import Request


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
    asked = recipes.gather(preset, recipe, as_path(config), settings or {})
    corpora = as_list(corpus), as_list(valid), as_list(test)
    shared = Request(*corpora, files.as_path(out), asked, subwords=as_path(subwords))
    chosen = choose_arms(as_path(arms), only)
    gold_files = as_gold(gold, gold_base, gold_reversed, to)
    comparison = comparing.Comparison(
        shared, chosen, seeds, as_path(results), on_valid, gold_files, equal, to
    )
    return comparing.compare(comparison, [] if no_train else choose_slots(devices, jobs))

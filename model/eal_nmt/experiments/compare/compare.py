"""`eal compare` from end to end: what is not finished is trained, and all is scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from eal_nmt.alignment.links.gold import GoldFiles
from eal_nmt.data import cache, holdout
from eal_nmt.data.formats.corpus import Bitext, reading
from eal_nmt.data.holdout import HeldOut, as_sets
from eal_nmt.data.overlap import keys_of, overlap
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.experiments.compare.arms import EQUAL, Arm
from eal_nmt.experiments.compare.history import History
from eal_nmt.experiments.compare.languages import Languages
from eal_nmt.experiments.compare.table import Rows, ScoredSet, make_tables
from eal_nmt.experiments.compare.tasks import Task, in_order, with_warm_ups
from eal_nmt.experiments.compare.workers import run_tasks
from eal_nmt.experiments.gold_set import read_gold_set
from eal_nmt.runs.comparison import ComparisonFolder, Table, Terms
from eal_nmt.runs.corpora import describe
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import CorpusId, DataId, choose_language
from eal_nmt.settings import Settings, one_of, optional, require
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
from eal_nmt.training import plan
from eal_nmt.training.request import Request
from eal_nmt.training.start import hold_out

# A planned value does not suit an arm that changes the setting from which it follows.
_PLANNED_FROM = {
    "train.learning_rate": "train.optimizer",
    "train.accumulate": "train.update_batches",
    "eal.warmup": "train.max_updates",
}


class Outcome(NamedTuple):
    tables: list[Table]
    failed: list[str]  # the runs that the tables lack


@dataclass(frozen=True)
class Comparison:
    shared: Request  # the corpora, the folder, and the settings under every arm
    arms: Sequence[Arm]  # the baseline first
    seeds: Sequence[int]
    results: Path | None = None
    on_valid: bool = False  # score the validation sets even though there are test sets
    gold: GoldFiles | None = None
    equal: str | None = None  # by default `cost`, or as the comparison began
    to: str | None = None  # the language of the gold's targets

    def __post_init__(self) -> None:
        if self.to and self.gold is None:
            raise UserError("--to goes with --gold.")
        require(optional(one_of(*EQUAL)), equal=self.equal)
        given = [self.shared.asked.values, *(arm.values for arm in self.arms)]
        if any("train.seed" in values for values in given):
            raise UserError("a comparison takes its seeds from --seeds. Leave out train.seed.")
        self.shared.require_files("several runs")
        if not isinstance(self.seeds, Sequence) or not self.seeds:
            raise UserError(f"a comparison needs a list of seeds, not {self.seeds!r}.")
        if any(self.seeds.count(seed) > 1 for seed in self.seeds):
            raise UserError("--seeds names a seed twice.")
        guided = [arm.name for arm in self.arms if arm.links]
        has_links = any(files.links for files in self.shared.train)
        if guided and not has_links:
            raise UserError(f"the arm {guided[0]} needs --links.")
        if has_links and not guided:
            raise UserError("no arm uses --links. Add one with links=true, such as joint-align.")


def compare(comparison: Comparison, slots: list[str]) -> Outcome:
    """With no `slots`, train nothing."""
    shared, folder = comparison.shared, ComparisonFolder(comparison.shared.out)
    results = comparison.results or folder.results
    history = History(folder, results)
    with reading() as reader:
        training, valid, test = shared.read(reader)
        trained = list(map(cache.keys, training))
        if not valid:
            valid, withheld = hold_out(training, list(map(holdout.choose_from, training, trained)))
            trained = [keys.at(~out) for keys, out in zip(trained, withheld, strict=True)]
        valid_sets, test_sets = as_sets(valid), as_sets(test)
        gold = read_gold_set(comparison.gold, reader) if comparison.gold else None
        languages = Languages(training) if len(shared.languages()) > 1 else None
        terms = history.terms(comparison.arms, comparison.equal, shared.asked.expanded)
        terms = terms or _new_terms(comparison, training, slots)
    if gold:
        gold = gold._replace(language=choose_language(shared.languages(), gold.language))
    pivots = [
        (held, pivot)
        for held in (*valid_sets, *test_sets)
        if languages and (pivot := languages.direction(held).pivot)
    ]

    guided, data = replace(shared, test=()), _identify(shared, training, valid)
    unguided = replace(guided, train=[files._replace(links=None) for files in shared.train])
    unguided_data = data._replace(train=[corpus._replace(links=None) for corpus in data.train])
    arms = _distinct(comparison.arms, terms)
    tasks = {
        (arm.name, seed): Task(
            f"{arm.name}, seed {seed}",
            folder.run(arm.name, seed),
            _settings(arm, seed, terms),
            guided if arm.links else unguided,
            data if arm.links else unguided_data,
            terms,
            results / f"{arm.name}.seed-{seed}.json",
            [*valid_sets, *test_sets],
            pivots,
            gold,
            history.reading(arm.links),
        )
        for seed in comparison.seeds
        for arm in arms
        if seed in comparison.seeds[: arm.seeds]
    }
    if not slots and not any(task.stored_row() for task in tasks.values()):
        raise UserError(f"{results} holds no finished row of these arms and seeds to show.")
    on_test = test_sets and not comparison.on_valid
    kind, sets = ("Test", test_sets) if on_test else ("Validation", valid_sets)
    tokenizer = tasks[arms[0].name, comparison.seeds[0]].settings.train.bleu_tokenizer
    failed = []
    # A table of what is finished may be written while another job trains the rest.
    with folder.opened(shared=not slots):
        if slots:
            chained = with_warm_ups(list(tasks.values()), folder.warm_ups, history)
            pending = [task for task in chained if task.is_pending()]
            folder.write_terms(terms)
            failed = run_tasks(in_order(pending), slots)
        rows, scored = _finished_rows(tasks, sets, kind), []
        for held in sets:
            seen = overlap(keys_of(held.sources, held.references), trained)
            scored.append(ScoredSet(held, rows, seen, tokenizer, languages))
        tables = make_tables(kind, arms, rows, scored, terms, gold)
        folder.write(tables, rows)
    return Outcome(tables, [task.name for task in failed])


def _new_terms(comparison: Comparison, training: list[Bitext], slots: list[str]) -> Terms:
    """Plan the run that `eal train` would make on the first device."""
    shared = comparison.shared
    planned = plan.choose(shared, training, torch.device(slots[0])) if slots else {}
    asked = shared.asked.expanded
    values = Settings.from_values(planned | asked).given_values() | asked
    return Terms(comparison.equal or "cost", values, list(planned))


def _settings(arm: Arm, seed: int, terms: Terms) -> Settings:
    values = dict(terms.settings)
    for key, cause in _PLANNED_FROM.items():
        if key in terms.planned and arm.values.get(cause, values[cause]) != values[cause]:
            values.pop(key, None)
    return arm.settings(values, seed, terms.budget)


def _identify(shared: Request, training: list[Bitext], valid: list[Bitext]) -> DataId:
    def ids(corpora: list[Bitext]) -> list[CorpusId]:
        return [CorpusId.of(describe(corpus, RunFolder(shared.out))) for corpus in corpora]

    subwords = adopt(shared.subwords, shared.languages()) if shared.subwords else None
    return DataId(ids(training), ids(valid), Subwords.digest_of(subwords) if subwords else None)


def _distinct(arms: Sequence[Arm], terms: Terms) -> list[Arm]:
    """Leave out an arm that only asks for equal passes, where another arm has them already."""
    first_with: dict[tuple[Settings, bool], Arm] = {}
    distinct, controls = [], {arm.control for arm in arms}
    for arm in arms:
        first = first_with.setdefault((_settings(arm, 1, terms), arm.links), arm)
        if first is not arm and arm.equal_passes and arm.name not in controls:
            say(f"note: {arm.name} is left out, since {first.name} makes as many passes")
        else:
            distinct.append(arm)
    return distinct


def _finished_rows(tasks: dict[tuple[str, int], Task], sets: Sequence[HeldOut], kind: str) -> Rows:
    rows: Rows = {arm: {} for arm, _ in tasks}
    for (arm, seed), task in tasks.items():
        if (row := task.stored_row()) is None:
            continue
        if not row.has(sets):
            say(f"note: {task.row} has no translation of this {kind.lower()} set")
        else:
            rows[arm][seed] = row
            if task.lacks_pivots(row):
                say(f"note: {task.row} has no translation through the pivot")
        if task.lacks_links(row):
            say(f"note: {task.row} has no links for the gold's pairs")
    return rows

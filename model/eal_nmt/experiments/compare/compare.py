"""`eal compare` from end to end: what is not finished is trained, and all is scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from eal_nmt.alignment.links.gold import GoldFiles
from eal_nmt.data import cache, holdout
from eal_nmt.data.formats.corpus import Bitext, reading
from eal_nmt.data.formats.lines import is_pipe
from eal_nmt.data.holdout import HeldOut, as_sets
from eal_nmt.data.overlap import Keys, keys_of, overlap
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.experiments.compare.arms import Arm
from eal_nmt.experiments.compare.history import History
from eal_nmt.experiments.compare.languages import Languages
from eal_nmt.experiments.compare.scores import ScoredSet
from eal_nmt.experiments.compare.table import make_tables
from eal_nmt.experiments.compare.tasks import Task, in_order, with_warm_ups
from eal_nmt.experiments.compare.workers import run_tasks
from eal_nmt.experiments.gold_set import read_gold_set
from eal_nmt.runs.comparison import ComparisonFolder, Table
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import choose_language
from eal_nmt.runs.rows import Row, Terms, fingerprint, read_row, set_key
from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
from eal_nmt.training import plan
from eal_nmt.training.request import Request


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


def compare(comparison: Comparison, slots: list[str]) -> Outcome:
    """With no `slots`, train nothing."""
    shared, folder = comparison.shared, ComparisonFolder(comparison.shared.out)
    results = comparison.results or folder.results
    _require_sound(comparison)
    # All arms must train and translate alike, so a comparison keeps the ways that it began with.
    history = History(folder, results, comparison.arms, shared.asked.expanded())
    guided = replace(shared, test=(), held_out_by=history.held_out_by(shared))
    plain = replace(guided, train=[files._replace(links=None) for files in shared.train])
    with reading() as reader:
        training, valid, test = shared.read(reader)
        trained = list(map(cache.keys, training))
        if not valid:
            valid, trained = _hold_out(training, trained, guided.held_out_by)
        valid_sets, test_sets = as_sets(valid), as_sets(test)
        gold = comparison.gold and read_gold_set(comparison.gold, reader)
        languages = Languages(training) if len(shared.languages()) > 1 else None
        terms = history.terms(comparison.equal) or _new_terms(comparison, training, slots)
    if gold:
        gold = gold._replace(language=choose_language(shared.languages(), gold.language))
    texts = _text_digests(shared, training, valid)
    links = [corpus.links.digest for corpus in training if corpus.links]
    pivots = [
        (held, pivot)
        for held in (*valid_sets, *test_sets)
        if languages and (pivot := languages.direction(held).pivot)
    ]

    arms = _distinct(comparison.arms, history, terms)
    tasks = {
        (arm.name, seed): Task(
            f"{arm.name}, seed {seed}",
            folder.run(arm.name, seed),
            history.settings(arm, seed, terms),
            guided if arm.links else plain,
            fingerprint(texts, links * arm.links),
            results / f"{arm.name}.seed-{seed}.json",
            [*valid_sets, *test_sets],
            pivots,
            any(row.whole_lines for row in history.rows),
            gold,
            terms,
        )
        for seed in comparison.seeds
        for arm in arms
        if seed in comparison.seeds[: arm.seeds]
    }
    history.name_kept(arms, terms)
    if not slots and not any(map(_stored_row, tasks.values())):
        raise UserError(f"{results} holds no finished row of these arms and seeds to show.")
    on_test = test_sets and not comparison.on_valid
    kind, sets = ("Test", test_sets) if on_test else ("Validation", valid_sets)
    tokenizer = tasks[arms[0].name, comparison.seeds[0]].settings.train.bleu_tokenizer
    # A table of what is finished may be written while another job trains the rest.
    with folder.opened(shared=not slots):
        failed = _train(list(tasks.values()), folder, terms, slots) if slots else []
        rows = _finished_rows(tasks, sets, kind)
        scored = [
            ScoredSet(
                held, overlap(keys_of(held.sources, held.references), trained), tokenizer, languages
            )
            for held in sets
        ]
        tables = make_tables(kind, arms, rows, scored, terms, gold)
        folder.write(tables, rows)
    return Outcome(tables, [task.name for task in failed])


def _new_terms(comparison: Comparison, training: list[Bitext], slots: list[str]) -> Terms:
    """Plan the run that `eal train` would make on the first device."""
    shared = comparison.shared
    planned = plan.choose(shared, training, torch.device(slots[0])) if slots else {}
    settings = Settings.from_values(planned | shared.asked.expanded())
    return Terms(comparison.equal or "cost", settings, list(planned))


def _hold_out(training: list[Bitext], keys: list[Keys], by: str) -> tuple[list[Bitext], list[Keys]]:
    """Return the validation sets that each run will take, and the keys of what it trains on."""
    chosen = list(map(holdout.choose_from, training, keys))
    withheld = holdout.withheld(keys, chosen, by)
    return (
        [holdout.taken(text, lines) for text, lines in zip(training, chosen, strict=True) if lines],
        [corpus.at(~out) for corpus, out in zip(keys, withheld, strict=True)],
    )


def _text_digests(shared: Request, training: list[Bitext], valid: list[Bitext]) -> list[list[Any]]:
    texts: list[list[Any]] = [
        [(c.source.digest, c.target.digest, c.language) for c in k] for k in (training, valid)
    ]
    # Only where they are used, so that other comparisons keep the hash that their rows have.
    uses = [(float(corpus.files.weight), corpus.files.back_translated) for corpus in training]
    if set(uses) != {(1.0, False)}:
        texts.append(uses)
    if shared.subwords:
        texts.append([Subwords.digest_of(adopt(shared.subwords, shared.languages()))])
    return texts


def _distinct(arms: Sequence[Arm], history: History, terms: Terms) -> list[Arm]:
    """Leave out an arm that only asks for equal passes, where another arm has them already."""
    first_with: dict[tuple[Settings, bool], Arm] = {}
    distinct, controls = [], {arm.control for arm in arms}
    for arm in arms:
        first = first_with.setdefault((history.settings(arm, 1, terms), arm.links), arm)
        if first is not arm and arm.equal_passes and arm.name not in controls:
            say(f"note: {arm.name} is left out, since {first.name} makes as many passes")
        else:
            distinct.append(arm)
    return distinct


def _train(
    tasks: list[Task], folder: ComparisonFolder, terms: Terms, slots: list[str]
) -> list[Task]:
    """Return the tasks that failed."""
    pending = [task for task in with_warm_ups(tasks, folder.warm_ups) if _is_pending(task)]
    folder.write_terms(terms)
    return run_tasks(in_order(pending), slots)


def _finished_rows(
    tasks: dict[tuple[str, int], Task], sets: Sequence[HeldOut], kind: str
) -> dict[str, dict[int, Row]]:
    rows: dict[str, dict[int, Row]] = {arm: {} for arm, _ in tasks}
    for (arm, seed), task in tasks.items():
        if (row := _stored_row(task)) is None:
            continue
        if not _has(row, sets):
            say(f"note: {task.row} has no translation of this {kind.lower()} set")
        else:
            rows[arm][seed] = row
            if task.lacks_pivots(row):
                say(f"note: {task.row} has no translation through the pivot")
        if task.lacks_links(row):
            say(f"note: {task.row} has no links for the gold's pairs")
    return rows


def _require_sound(comparison: Comparison) -> None:
    shared = comparison.shared
    if any(
        "train.seed" in own for own in (shared.asked.values, *(a.values for a in comparison.arms))
    ):
        raise UserError("a comparison takes its seeds from --seeds. Leave out train.seed.")
    if pipe := next(filter(is_pipe, shared.paths()), None):
        raise UserError(f"{pipe} is a pipe, which several runs cannot all read. Use a file.")
    if not comparison.seeds:
        raise UserError("a comparison needs a seed.")
    if len(set(comparison.seeds)) < len(comparison.seeds):
        raise UserError("--seeds names a seed twice.")
    guided = [arm.name for arm in comparison.arms if arm.links]
    has_links = any(files.links for files in shared.train)
    if guided and not has_links:
        raise UserError(f"the arm {guided[0]} needs --links.")
    if has_links and not guided:
        raise UserError("no arm uses --links. Add one with links=true, such as joint-align.")


def _stored_row(task: Task) -> Row | None:
    """Return the task's row, if it has one. Refuse one of another experiment."""
    if task.row is None or (row := read_row(task.row)) is None:
        return None
    old, new = row.settings.decisive_values(), task.settings.decisive_values()
    changes = [
        f"{key} was {old[key]} and is now {new[key]}"
        for key in new
        if key in old and new[key] != old[key]
    ]
    if changes or row.data != task.data:
        cause = "; ".join(changes) or "the text differs"
        raise UserError(
            f"{task.row} is from another experiment: {cause}. "
            "Give the arm another name, or choose another --out and --results."
        )
    return row


def _is_pending(task: Task) -> bool:
    row = _stored_row(task)
    if row is None or not _has(row, task.sets) or task.lacks_links(row):
        return True
    # Nobody asked for the pivot, so a row whose run is gone does without it.
    return task.lacks_pivots(row) and RunFolder(task.folder).weights_path.exists()


def _has(row: Row, sets: Sequence[HeldOut]) -> bool:
    return all(set_key(held) in row.translations for held in sets)

"""`eal compare` from end to end: what is not finished is trained, and all is scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.alignment.gold import GoldFiles
from eal_nmt.alignment.gold_set import read_gold_set
from eal_nmt.comparison.arms import Arm
from eal_nmt.comparison.table import make_table
from eal_nmt.comparison.tasks import Task, in_order, with_warm_ups
from eal_nmt.comparison.workers import run_tasks
from eal_nmt.data import cache, holdout
from eal_nmt.data.corpus import reading
from eal_nmt.data.holdout import HeldOut, as_sets
from eal_nmt.data.lines import is_pipe
from eal_nmt.data.subwords import Subwords, adopt
from eal_nmt.runs.comparison import ComparisonFolder, Table
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.record import choose_language
from eal_nmt.runs.rows import Row, fingerprint, read_row, set_key
from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say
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


def compare(comparison: Comparison, slots: list[str]) -> Outcome:
    """With no `slots`, train nothing."""
    shared, folder = comparison.shared, ComparisonFolder(comparison.shared.out)
    values, results = shared.asked.expanded(), comparison.results or folder.results
    _require_sound(comparison)
    with reading() as reader:
        training, valid, test = shared.read(reader)
        if not valid:
            chosen = ((own, holdout.choose_from(own, cache.keys(own))) for own in training)
            valid = [holdout.taken(own, lines) for own, lines in chosen if lines]
        valid_sets, test_sets = as_sets(valid), as_sets(test)
        gold = comparison.gold and read_gold_set(comparison.gold, reader)
    if gold:
        gold = gold._replace(language=choose_language(shared.languages(), gold.language))
    texts: list[list[Any]] = [
        [(c.source.digest, c.target.digest, c.language) for c in k] for k in (training, valid)
    ]
    # Only where they are used, so that other comparisons keep the hash that their rows have.
    uses = [(float(corpus.files.weight), corpus.files.back_translated) for corpus in training]
    texts += [uses] * (set(uses) != {(1.0, False)})
    if shared.subwords:
        texts.append([Subwords.digest_of(adopt(shared.subwords, shared.languages()))])
    links = [corpus.links.digest for corpus in training if corpus.links]

    # All arms must train and translate alike, so a comparison keeps the ways that it began with.
    begun = [(arm, own) for arm in comparison.arms if (own := _begun(arm, folder, results))]
    earlier = [row for path in sorted(results.glob("*.seed-*.json")) if (row := read_row(path))]
    guided = replace(shared, test=(), held_out_by=_held_out_by(shared, folder, earlier))
    plain = replace(guided, train=[files._replace(links=None) for files in shared.train])
    tasks = {
        (arm.name, seed): Task(
            f"{arm.name}, seed {seed}",
            folder.run(arm.name, seed),
            arm.settings(arm.kept_values(begun) | values, seed),
            guided if arm.links else plain,
            fingerprint(texts, links * arm.links),
            results / f"{arm.name}.seed-{seed}.json",
            [*valid_sets, *test_sets],
            any(row.whole_lines for row in earlier),
            gold,
        )
        for seed in comparison.seeds
        for arm in comparison.arms
        if seed in comparison.seeds[: arm.seeds]
    }
    _name_kept(comparison, values, tasks)
    if not slots and not any(map(_stored_row, tasks.values())):
        raise UserError(f"{results} holds no finished row of these arms and seeds to show.")
    on_test = test_sets and not comparison.on_valid
    kind, sets = ("Test", test_sets) if on_test else ("Validation", valid_sets)
    # A table of what is finished may be written while another job trains the rest.
    with folder.opened(shared=not slots):
        planned = with_warm_ups(list(tasks.values()), folder.warm_ups)
        pending = [task for task in planned if _is_pending(task)]
        failed = run_tasks(in_order(pending), slots) if slots else []

        rows: dict[str, dict[int, Row]] = {arm.name: {} for arm in comparison.arms}
        for (arm, seed), task in tasks.items():
            if (row := _stored_row(task)) is not None and _has(row, sets):
                rows[arm][seed] = row
            elif row is not None:
                say(f"note: {task.row} has no translation of this {kind.lower()} set")
            if row is not None and task.lacks_links(row):
                say(f"note: {task.row} has no links for the gold's pairs")
        kept = comparison.arms[0].kept_values(begun)
        tokenizer = Settings.from_values(kept | values).train.bleu_tokenizer
        tables = [
            make_table(
                f"{kind} set {held.name[1:]}".strip(), comparison.arms, rows, held, tokenizer, gold
            )
            for held in sets
        ]
        folder.write(tables, rows)
    return Outcome(tables, [task.name for task in failed])


def _begun(arm: Arm, folder: ComparisonFolder, results: Path) -> Settings | None:
    """Return the settings with which a seed of the arm has begun, if one has."""
    for path in sorted(results.glob(f"{arm.name}.seed-*.json")):
        if row := read_row(path):
            return row.settings
    runs = (RunFolder(path) for path in sorted(folder.runs.glob(f"{arm.name}.seed-*")))
    return next((run.record().settings for run in runs if run.is_used()), None)


def _name_kept(
    comparison: Comparison, values: dict[str, Any], tasks: dict[tuple[str, int], Task]
) -> None:
    kept, seed = set(), comparison.seeds[0]
    for arm in comparison.arms:
        fresh = arm.settings(values, seed).values()
        own = tasks[arm.name, seed].settings.decisive_values()
        kept |= {f"{key}={value}".lower() for key, value in own.items() if value != fresh[key]}
    if kept:
        say(
            f"note: the comparison keeps the settings that it began with: {', '.join(sorted(kept))}"
        )


def _held_out_by(shared: Request, folder: ComparisonFolder, earlier: list[Row]) -> str:
    if shared.valid:
        return shared.held_out_by
    rules = [row.held_out_by for row in earlier]
    for path in (*folder.runs.glob("*/run.json"), *folder.warm_ups.glob("*/run.json")):
        rules += [held["by"]] if (held := RunFolder(path.parent).record().held_out) else []
    return rules[0] if rules else shared.held_out_by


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
    return row is None or not _has(row, task.sets) or task.lacks_links(row)


def _has(row: Row, sets: Sequence[HeldOut]) -> bool:
    return all(set_key(held) in row.translations for held in sets)

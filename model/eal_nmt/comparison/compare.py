"""`eal compare` from end to end: what is not finished is trained, and all is scored."""

import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from eal_nmt.comparison.arms import Arm
from eal_nmt.runs.comparison import ComparisonFolder
from eal_nmt.runs.rows import Row, read_row
from eal_nmt.comparison.table import Table, make_table
from eal_nmt.comparison.tasks import Task, fingerprint, in_order, set_key, with_warm_ups
from eal_nmt.comparison.workers import run_tasks
from eal_nmt.data.text import is_pipe
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import locked_folder
from eal_nmt.system.progress import say
from eal_nmt.settings import Settings
from eal_nmt.training.evaluation import HeldOut, held_out
from eal_nmt.training.start import Request, languages_of
from eal_nmt.training.train import scan_request


@dataclass(frozen=True)
class Comparison:
    shared: Request  # the corpora, the folder, and the settings under every arm
    arms: Sequence[Arm]  # the baseline first
    seeds: Sequence[int]
    results: Path | None = None
    on_valid: bool = False  # score the validation sets even though there are test sets


def compare(comparison: Comparison, slots: list[str]) -> tuple[list[Table], list[str]]:
    """Return the tables and the names of the runs that failed. With no `slots`, train nothing."""
    shared, folder = comparison.shared, ComparisonFolder(comparison.shared.out)
    _require_sound(comparison)
    with tempfile.TemporaryDirectory() as scratch:
        training, valid, test = scan_request(shared, Path(scratch))
        valid_sets, test_sets = held_out(valid), held_out(test)
    texts = [[(c.source.digest, c.target.digest, c.language) for c in k] for k in (training, valid)]
    links = [corpus.links.digest for corpus in training if corpus.links]

    tasks = {
        (arm.name, seed): Task(
            f"{arm.name}, seed {seed}",
            folder.run(arm.name, seed),
            arm.settings(shared.values, seed),
            [files if arm.links else files._replace(links=None) for files in shared.train],
            shared.valid,
            fingerprint(texts, links * arm.links),
            (comparison.results or folder.results) / f"{arm.name}.seed-{seed}.json",
            [*valid_sets, *test_sets],
        )
        for seed in comparison.seeds
        for arm in comparison.arms
        if seed in comparison.seeds[: arm.seeds]
    }
    on_test = test_sets and not comparison.on_valid
    kind, sets = ("Test", test_sets) if on_test else ("Validation", valid_sets)
    # A table of what is finished may be written while another job trains the rest.
    shares = not slots and folder.summary_path.exists()
    lock = locked_folder(folder.path, folder.summary_path.name, "a comparison")
    with nullcontext() if shares else lock:
        if folder.summary_path.exists():
            folder.summary()  # other tools may write a file of that name too
        else:
            folder.write([], {})
        planned = with_warm_ups(list(tasks.values()), folder.warm_ups)
        pending = [task for task in planned if not _has(_stored_row(task), task.sets)]
        failed = run_tasks(in_order(pending), slots) if slots else []

        rows: dict[str, dict[int, Row]] = {arm.name: {} for arm in comparison.arms}
        for (arm, seed), task in tasks.items():
            if (row := _stored_row(task)) is not None and _has(row, sets):
                rows[arm][seed] = row
            elif row is not None:
                say(f"note: {task.row} has no translation of this {kind.lower()} set")
        tokenizer = Settings.from_values(shared.values).train.bleu_tokenizer
        tables = [
            make_table(
                f"{kind} set {held.name[1:]}".strip(), comparison.arms, rows, held, tokenizer
            )
            for held in sets
        ]
        folder.write(tables, rows)
    return tables, [task.name for task in failed]


def _require_sound(comparison: Comparison) -> None:
    shared = comparison.shared
    languages_of(shared)
    if pipe := next(filter(is_pipe, shared.paths()), None):
        raise UserError(f"{pipe} is a pipe, which several runs cannot all read. Use a file.")
    if len(set(comparison.seeds)) < len(comparison.seeds):
        raise UserError("--seeds names a seed twice.")
    guided = [arm.name for arm in comparison.arms if arm.links]
    if guided and shared.train[0].links is None:
        raise UserError(f"the arm {guided[0]} needs --links.")
    if shared.train[0].links is not None and not guided:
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


def _has(row: Row | None, sets: Sequence[HeldOut]) -> bool:
    return row is not None and all(set_key(held) in row.translations for held in sets)

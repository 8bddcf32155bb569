"""Train named arms over several seeds, and write one table. The same command again resumes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli import training_options
from eal_nmt.cli.arguments import add_gold_set
from eal_nmt.experiments.compare.arms import EQUAL, SETS, NamedArm
from eal_nmt.recipes import split_assignment
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    training_options.add_corpora(parser)
    add_gold_set(parser)
    add("--to", metavar="LANG", help="the language of the gold's targets, if there are several")
    add("--out", type=Path, required=True, metavar="DIR", help="gets the runs and the table")
    add(
        "--arms", metavar="SET",
        help=f"{', '.join(SETS)} or FILE.toml; the first arm is the baseline (default: controls)",
    )  # fmt: skip
    add(
        "--arm", dest="only", nargs="+", action="append", metavar="NAME [KEY=VALUE ...]",
        help="instead of a whole set: one of its arms, or a new one; may be repeated",
    )  # fmt: skip
    add(
        "--equal", choices=EQUAL,
        help="what all arms get alike (default: cost, in passes, or as the comparison began)",
    )  # fmt: skip
    add("--seeds", nargs="+", type=int, metavar="N ...", help="default: 1 2 3")
    add("--on-valid", action="store_true", help="score --valid and hide --test, to choose settings")
    add("--results", metavar="DIR", help="keep the finished rows here, not in --out")
    add("--no-train", action="store_true", help="only write the table of what is finished")
    add(
        "--device", dest="devices", nargs="+", metavar="D ...",
        help="cpu, or cuda:N for each GPU to use (default: every GPU, or else the CPU)",
    )  # fmt: skip
    add("--jobs", type=int, metavar="N", help="runs at once on each device")
    training_options.add_settings(parser, "--max-updates", "--eal-warmup")


def run(options: Namespace) -> None:
    options.only = list(map(_arm, options.only or ()))
    tables, failed = eal_nmt.compare(**training_options.keywords(options))
    print(*tables, sep="\n\n")
    if failed:
        raise UserError(f"the table lacks what failed: {'; '.join(failed)}.")
    table = options.out / "table.md"
    say(f"the table is in {table}, and `eal report {options.out}` draws the arms")


def _arm(words: list[str]) -> NamedArm:
    name, *assignments = words
    return (name, dict(split_assignment(t, "--arm") for t in assignments)) if assignments else name

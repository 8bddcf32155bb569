"""Train named arms over several seeds, and write one table. The same command again resumes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from eal_nmt.cli import training_options
from eal_nmt.cli.arguments import positive
from eal_nmt.comparison.arms import SETS, choose_arms
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    training_options.add_corpora(parser)
    add("--out", type=Path, required=True, metavar="DIR", help="gets the runs and the table")
    add(
        "--arms", metavar="SET",
        help=f"{', '.join(SETS)} or FILE.toml; the first arm is the baseline (default: controls)",
    )  # fmt: skip
    add(
        "--arm", nargs="+", action="append", default=[], metavar="NAME [KEY=VALUE ...]",
        help="instead of a whole set: one of its arms, or a new one; may be repeated",
    )  # fmt: skip
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N ...", help="default: 1 2 3")
    add("--on-valid", action="store_true", help="score --valid and hide --test, to choose settings")
    add("--results", type=Path, metavar="DIR", help="keep the finished rows here, not in --out")
    add("--no-train", action="store_true", help="only write the table of what is finished")
    add(
        "--device", nargs="+", default=["auto"], metavar="D ...",
        help="cpu, or cuda:N for each GPU to use (default: every GPU, or else the CPU)",
    )  # fmt: skip
    add("--jobs", type=positive, default=1, metavar="N", help="runs at once on each device")
    training_options.add_settings(parser, "--max-updates", "--eal-warmup")


def run(options: Namespace) -> None:
    values, arms = training_options.gather_settings(options), choose_arms(options.arms, options.arm)
    if any("train.seed" in own for own in (values, *(arm.values for arm in arms))):
        raise UserError("a comparison takes its seeds from --seeds. Leave out train.seed.")
    from eal_nmt.comparison.compare import Comparison, compare
    from eal_nmt.comparison.workers import choose_slots
    from eal_nmt.training.start import Request

    training, valid, test = training_options.corpora(options)
    shared = Request(training, valid, options.out, test, values)
    tables, failed = compare(
        Comparison(shared, arms, options.seeds, options.results, options.on_valid),
        [] if options.no_train else choose_slots(options.device, options.jobs),
    )
    print(*tables, sep="\n\n")
    if failed:
        raise UserError(f"the table lacks what failed: {'; '.join(failed)}.")
    say(
        f"the table is in {options.out / 'table.md'}, and `eal report {options.out}` draws the arms"
    )

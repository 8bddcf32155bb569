"""Average a run's last checkpoints into a new run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import keywords, positive
from eal_nmt.system.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that `eal train` wrote")
    parser.add_argument(
        "--last", type=positive, metavar="K", help="default: those from the run's last quarter"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="the new run's folder"
    )


def run(options: Namespace) -> None:
    updates = eal_nmt.average(**keywords(options))
    say(f"{options.out} holds the mean of updates {', '.join(map(str, updates))}")

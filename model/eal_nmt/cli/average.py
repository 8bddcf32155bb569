"""Average a run's last checkpoints into a new run."""

from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.cli.arguments import keywords
from eal_nmt.system.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a folder that `eal train` wrote")
    add("--last", type=int, metavar="K", help="default: those from the run's last quarter")
    add("--out", required=True, metavar="DIR", help="the new run's folder")


def run(options: Namespace) -> None:
    updates = eal_nmt.average(**keywords(options))
    say(f"{options.out} holds the mean of updates {', '.join(map(str, updates))}")

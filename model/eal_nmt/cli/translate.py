"""Translate text with a trained run: one line out for each line in."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import add_device, exponent, keywords, positive
from eal_nmt.data.lines import STDIN


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder that `eal train` wrote")
    add(
        "--input",
        dest="source",
        type=Path,
        default=STDIN,
        metavar="FILE",
        help="default: standard input",
    )
    add("--output", type=Path, default=STDIN, metavar="FILE", help="default: standard output")
    add("--to", metavar="LANG", help="the target language, for a run with several")
    add("--beam", type=positive, default=4, metavar="N", help="1 is greedy (default: 4)")
    add(
        "--length-penalty", type=exponent, default=0.6, metavar="A",
        help="scores are divided by length ** A (default: 0.6)",
    )  # fmt: skip
    add(
        "--n-best", type=positive, metavar="N",
        help="write the N best of each line instead, as: line number, tab, score, tab, text",
    )  # fmt: skip
    add(
        "--batch-tokens", type=positive, default=2048, metavar="N",
        help="source tokens that are searched at once (default: 2048)",
    )  # fmt: skip
    add("--whole-lines", action="store_true", help="do not cut a line into its sentences")
    add_device(parser)


def run(options: Namespace) -> None:
    eal_nmt.translate(**keywords(options))

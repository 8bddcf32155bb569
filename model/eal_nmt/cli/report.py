"""Write one self-contained page about a run or a comparison, as report.html in its folder."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import add_device, add_gold_set, corpus, keywords


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder that `eal train` or `eal compare` wrote")
    add(
        "--text", nargs="+", metavar="CORPUS",
        help="the pairs to show (default: the run's validation pairs)",
    )  # fmt: skip
    add_gold_set(parser)
    add("--to", metavar="LANG", help="TGT's language, for a run with several")
    add("--out", type=Path, metavar="FILE", help="default: RUN/report.html")
    add_device(parser)


def run(options: Namespace) -> None:
    text = options.text and corpus(options.text)
    print(eal_nmt.write_report(text=text, **keywords(options, "text")))

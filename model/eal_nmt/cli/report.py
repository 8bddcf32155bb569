"""Write one self-contained page about a run or a comparison, as report.html in its folder."""

from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.cli.arguments import add_device, add_gold_set, corpus, keywords


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="a folder that `eal train` or `eal compare` wrote")
    add(
        "--text", nargs="+", metavar="CORPUS",
        help="the pairs to show (default: the run's validation pairs)",
    )  # fmt: skip
    add_gold_set(parser)
    add("--to", metavar="LANG", help="TGT's language, for a run with several")
    add("--out", metavar="FILE", help="default: RUN/report.html")
    add_device(parser)


def run(options: Namespace) -> None:
    text = corpus(options.text) if options.text else None
    path = eal_nmt.write_report(text=text, **keywords(options, "text"))
    if str(path) not in ("-", "/dev/stdout"):  # there it would end up in the page
        print(path)

"""Score links against gold links: the alignment error rate, precision and recall."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import add_gold, keywords


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("links", type=Path, metavar="LINKS", help="source-target links such as 0-1; - is stdin")
    add("gold", type=Path, metavar="GOLD", help="i-j is sure, ipj or i?j possible; or WPT's rows")
    add_gold(parser)
    add("--json", action="store_true", help="print one JSON object")


def run(options: Namespace) -> None:
    rates = eal_nmt.aer(**keywords(options, "json"))
    print(json.dumps(rates._asdict()) if options.json else rates)

"""Join the links of two directions into one set."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.alignment.links.symmetrize import HEURISTICS
from eal_nmt.cli.arguments import keywords
from eal_nmt.data.links import to_pharaoh


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("forward", type=Path, metavar="FORWARD", help="source-target links such as 0-1")
    add("reverse", type=Path, metavar="REVERSE", help="the other direction's, also source-target")
    add("--how", choices=HEURISTICS, required=True, metavar="HOW", help=", ".join(HEURISTICS))
    add("--swap-reverse", action=BooleanOptionalAction, help="whether REVERSE is target-source")


def run(options: Namespace) -> None:
    for links in eal_nmt.symmetrize(**keywords(options)):
        print(to_pharaoh(links))

"""Draw one sentence pair's attention or links, with gold links marked, as SVG or PNG."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import add_corpus, add_gold, add_reading, corpus, keywords, positive


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="a name in .svg or .png")
    add("--line", type=positive, default=1, metavar="N", help="the pair, from 1 (default: 1)")
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--model", type=Path, metavar="RUN", help="draw this run's attention")
    kind.add_argument("--links", type=Path, metavar="FILE", help="draw these links")
    add("--gold", type=Path, metavar="FILE", help="gold links, in any form that `eal aer` reads")
    add_gold(parser)
    add_reading(parser)


def run(options: Namespace) -> None:
    eal_nmt.heatmap(corpus(options.corpus), **keywords(options, "corpus"))

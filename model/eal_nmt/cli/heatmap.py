"""Draw one pair's links and their probabilities, with gold links marked, as SVG, PNG or PDF."""

from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.cli.align import add_aligner, add_symmetrize
from eal_nmt.cli.arguments import add_corpus, add_gold, corpus, keywords


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="a name in .svg, .png or .pdf")
    add("--line", type=int, metavar="N", help="the pair, from 1 (default: 1)")
    add("--links", metavar="FILE", help="draw these links, and use no aligner")
    add("--gold", metavar="FILE", help="gold links, in any format that `eal aer` reads")
    add_gold(parser)
    add_symmetrize(parser)
    add_aligner(parser)


def run(options: Namespace) -> None:
    eal_nmt.heatmap(corpus(options.corpus), **keywords(options, "corpus"))

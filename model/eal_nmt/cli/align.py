"""Link the words of parallel text, as one line of `source-target` links for each pair."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.alignment.symmetrize import HEURISTICS
from eal_nmt.cli.arguments import add_corpus, add_reading, corpus, keywords
from eal_nmt.data.links import to_pharaoh


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus(parser)
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument(
        "--method", choices=("ibm1", "diagonal"),
        help="IBM Model 1, or the more accurate Model 2 with a prior for the diagonal",
    )  # fmt: skip
    kind.add_argument("--model", type=Path, metavar="RUN", help="a run that translates SRC to TGT")
    parser.add_argument(
        "--symmetrize", choices=(*HEURISTICS, "forward", "reverse"), metavar="HOW",
        help=f"{', '.join(HEURISTICS)}, or only forward or reverse "
        "(default: the one that suits the method or the reading)",
    )  # fmt: skip
    parser.add_argument(
        "--reverse-model", type=Path, metavar="RUN", help="a run that translates TGT to SRC"
    )
    parser.add_argument(
        "--from", dest="source_language", metavar="LANG",
        help="SRC's language, for a reverse model with several",
    )  # fmt: skip
    add_reading(parser)


def run(options: Namespace) -> None:
    for links in eal_nmt.align(corpus(options.corpus), **keywords(options, "corpus")):
        print(to_pharaoh(links))

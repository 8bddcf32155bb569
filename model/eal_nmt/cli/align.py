"""Link the words of parallel text, as one line of `source-target` links for each pair."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.api.aligning import JOINS, METHODS
from eal_nmt.cli.arguments import add_corpus, add_reading, corpus, keywords, positive
from eal_nmt.data.formats.lines import in_chunks
from eal_nmt.data.links import to_pharaoh


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus(parser)
    add, kind = parser.add_argument, parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--method", choices=METHODS,
        help="train on the text: two HMMs that agree (the default), IBM Model 2 or Model 1",
    )  # fmt: skip
    kind.add_argument("--aligner", type=Path, metavar="FILE", help="apply one that --save wrote")
    kind.add_argument(
        "--model", metavar="MODEL", help="a run or a Hugging Face model that translates SRC to TGT"
    )
    add("--save", type=Path, metavar="FILE", help="keep the trained aligner")
    add("--scores", type=Path, metavar="FILE", help="write a score from 0 to 1 for each pair")
    add("--threads", type=positive, metavar="N", help="default: all cores")
    add(
        "--symmetrize", choices=JOINS, metavar="HOW",
        help=f"{', '.join(JOINS)} (default: the one that suits the method or the reading)",
    )  # fmt: skip
    add("--reverse-model", metavar="MODEL", help="one that translates TGT to SRC")
    add(
        "--from", dest="source_language", metavar="LANG",
        help="SRC's language, for a Hugging Face model or a reverse model with several",
    )  # fmt: skip
    add("--prefix", metavar="TEXT", help="what a Hugging Face model reads before each source")
    add_reading(parser)


def run(options: Namespace) -> None:
    found = eal_nmt.align(corpus(options.corpus), **keywords(options, "corpus"))
    for lines in in_chunks(map(to_pharaoh, found), 2**13):
        sys.stdout.write("\n".join([*lines, ""]))

"""Extract the phrase pairs that are consistent with a corpus's links, as a Moses phrase table."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.alignment.links.phrases import LONGEST
from eal_nmt.cli.arguments import add_corpus, corpus, keywords


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_corpus(parser)
    add("links", type=Path, metavar="LINKS", help="source-target links such as 0-1; - is stdin")
    add(
        "--max-words", type=int, metavar="N",
        help=f"on each side of a pair (default: {LONGEST})",
    )  # fmt: skip


def run(options: Namespace) -> None:
    rows = eal_nmt.phrases(corpus(options.corpus), **keywords(options, "corpus"))
    sys.stdout.buffer.writelines(f"{row}\n".encode() for row in rows)

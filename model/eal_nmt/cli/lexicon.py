"""List the linked words of a corpus with counts and probabilities, as TSV."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from eal_nmt.alignment.lexicon import lexicon
from eal_nmt.cli.arguments import add_pairs, positive
from eal_nmt.data.text import as_bytes
from eal_nmt.system.progress import printable


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_pairs(parser)
    add("links", type=Path, metavar="LINKS", help="source-target links such as 0-1; - is stdin")
    add("--min-count", type=positive, default=1, metavar="N", help="leave out rarer pairs")


def run(options: Namespace) -> None:
    rows = [
        f"{printable(source)}\t{printable(target)}\t{count}\t{forward:.6g}\t{reverse:.6g}"
        for source, target, count, forward, reverse in lexicon(
            options.source, options.target, options.links
        )
        if count >= options.min_count
    ]
    header = "source\ttarget\tcount\tp(target|source)\tp(source|target)"
    sys.stdout.buffer.write(as_bytes([header, *rows]))

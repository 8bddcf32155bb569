"""List the linked words of a corpus with counts and probabilities, as TSV."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import add_corpus, corpus, keywords
from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.system.tables import tsv_row


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_corpus(parser)
    add("links", type=Path, metavar="LINKS", help="source-target links such as 0-1; - is stdin")
    add("--min-count", type=int, metavar="N", help="leave out rarer pairs")


def run(options: Namespace) -> None:
    entries = eal_nmt.lexicon(corpus(options.corpus), **keywords(options, "corpus"))
    header = tsv_row("source", "target", "count", "p(target|source)", "p(source|target)")
    rows = (
        tsv_row(source, target, count, f"{forward:.6g}", f"{reverse:.6g}")
        for source, target, count, forward, reverse in entries
    )
    sys.stdout.buffer.write(as_bytes([header, *rows]))

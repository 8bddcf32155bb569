"""Score given pairs: log p(target|source) a token, in all, and for each token."""

import sys
from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.cli.arguments import add_corpus, add_device, corpus, keywords
from eal_nmt.system.tables import tsv_row


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run that translates SRC to TGT")
    add_corpus(parser)
    parser.add_argument("--to", metavar="LANG", help="TGT's language, for a run with several")
    add_device(parser)


def run(options: Namespace) -> None:
    for row in eal_nmt.rescore(corpus=corpus(options.corpus), **keywords(options, "corpus")):
        each = " ".join(f"{score:.4f}" for score in row.log_probabilities)
        line = f"{row.mean:.6f}\t{row.total:.6f}\t{each}\t{tsv_row(' '.join(row.tokens))}\n"
        sys.stdout.buffer.write(line.encode())

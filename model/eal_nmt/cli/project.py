"""Put a source's HTML, XML or XLIFF tags onto its plain translation."""

import sys
from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.cli.align import add_aligner
from eal_nmt.cli.arguments import keywords


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="TAGGED_SOURCE", help="lines with inline tags")
    parser.add_argument("target", metavar="PLAIN_TARGET", help="their translations; - is stdin")
    add_aligner(parser)


def run(options: Namespace) -> None:
    lines = eal_nmt.project(**keywords(options))
    sys.stdout.buffer.writelines(f"{line.text}\n".encode() for line in lines)

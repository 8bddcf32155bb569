"""Put spaces between the words of raw text in any script."""

import sys
from argparse import ArgumentParser, Namespace

import eal_nmt


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="default: stdin")


def run(options: Namespace) -> None:
    lines = eal_nmt.tokenize(options.file)
    sys.stdout.buffer.writelines(f"{' '.join(words)}\n".encode() for words in lines)

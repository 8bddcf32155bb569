"""Count a corpus's empty, repeated, copied and badly proportioned pairs, and its overlaps."""

from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.data.formats.corpus import Corpus, Files, holds_pairs


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("corpora", nargs="+", metavar="CORPUS ...", help="each is SRC TGT, or one file with both")
    add(
        "--against", nargs="+", action="extend", default=[], metavar="CORPUS ...",
        help="count how much of these, such as test sets, is in each corpus",
    )  # fmt: skip


def run(options: Namespace) -> None:
    checks = eal_nmt.check(_grouped(options.corpora), against=_grouped(options.against))
    print(*checks, sep="\n\n")


def _grouped(names: list[str]) -> list[Corpus]:
    """A file that is no corpus by itself takes the next as its target."""
    remaining = iter(names)
    return [Files(name, None if holds_pairs(name) else next(remaining, None)) for name in remaining]

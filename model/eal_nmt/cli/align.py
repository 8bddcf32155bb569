"""Link the words of parallel text, and write one line for each pair."""

import sys
from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.alignment.neural.readings import READINGS
from eal_nmt.alignment.options import JOINS, METHODS
from eal_nmt.api.aligning import FORMATS
from eal_nmt.cli.arguments import add_corpus, add_device, corpus, keywords
from eal_nmt.data.formats.lines import in_chunks
from eal_nmt.data.links import to_pharaoh
from eal_nmt.system.errors import UserError
from eal_nmt.system.tables import json_line


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus(parser)
    add = parser.add_argument
    add(
        "--format", choices=FORMATS,
        help="word numbers (the default), or character spans with probabilities, for raw text",
    )  # fmt: skip
    add("--save", metavar="FILE", help="keep the trained aligner")
    add("--scores", metavar="FILE", help="write a score from 0 to 1 for each pair")
    add_symmetrize(parser)
    add_aligner(parser)


def add_symmetrize(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--symmetrize", choices=JOINS, metavar="HOW",
        help=f"{', '.join(JOINS)} (default: what suits the method or the reading)",
    )  # fmt: skip


def add_aligner(parser: ArgumentParser) -> None:
    """Add the fields of `AlignerOptions`."""
    add = parser.add_argument_group("the aligner").add_argument
    add(
        "--method", choices=METHODS,
        help="train on the text: two HMMs that agree (the default), IBM Model 2 or Model 1",
    )  # fmt: skip
    add(
        "--aligner", metavar="FILE", help="one that `eal align --save` wrote, alone or with --model"
    )
    add(
        "--model", metavar="MODEL",
        help="an encoder such as sentence-transformers/LaBSE, or a run or a Hugging Face model "
        "that translates SRC to TGT",
    )  # fmt: skip
    add("--reverse-model", metavar="MODEL", help="one that translates TGT to SRC")
    add(
        "--from", dest="source_language", metavar="LANG", help="SRC's language, if a model needs it"
    )
    add("--to", metavar="LANG", help="TGT's language, if a model needs it")
    add("--prefix", metavar="TEXT", help="what a Hugging Face model reads before each source")
    add("--reading", choices=READINGS, help="how a model gives links (default: hmm)")
    add(
        "--layer", type=lambda text: int(text) if text.isdecimal() else text, metavar="N",
        help="the model's layer from 1, or average (default: the one that suits the model)",
    )  # fmt: skip
    add("--threads", type=int, metavar="N", help="of a statistical aligner (default: all cores)")
    add_device(parser)


def run(options: Namespace) -> None:
    if "-" in (options.save, options.scores):
        raise UserError("the links go to standard output, so --save and --scores need a file.")
    results = eal_nmt.align(corpus(options.corpus), **keywords(options, "corpus"))
    lines = map(json_line if options.format == "jsonl" else to_pharaoh, results)
    for chunk in in_chunks(lines, 2**13):
        sys.stdout.write("\n".join([*chunk, ""]))

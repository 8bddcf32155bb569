"""Translate text with a trained run: one line out for each line in."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import add_device, exponent, keywords, positive
from eal_nmt.data.formats.lines import STDIN


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", nargs="+", metavar="RUN [RUN...]", help="a trained run, or several as an ensemble")
    add("--input", dest="source", default=STDIN, metavar="FILE", help="default: standard input")
    add("--output", type=Path, default=STDIN, metavar="FILE", help="default: standard output")
    add("--to", metavar="LANG", help="the target language, for a run with several")
    add("--beam", type=positive, default=4, metavar="N", help="1 is greedy (default: 4)")
    add(
        "--length-penalty", type=exponent, default=0.6, metavar="A",
        help="scores are divided by length ** A (default: 0.6)",
    )  # fmt: skip
    add(
        "--n-best", type=positive, metavar="N",
        help="write the N best of each line instead, as: line number, tab, score, tab, text",
    )  # fmt: skip
    add(
        "--batch-tokens", type=positive, metavar="N",
        help="source tokens that are searched at once (default: 2048, or on a GPU what fits)",
    )  # fmt: skip
    add(
        "--precision", choices=("fp32", "bf16", "fp16"), default="fp32",
        help="of the search. Half precision is for large models on a GPU (default: fp32)",
    )  # fmt: skip
    add("--whole-lines", action="store_true", help="do not cut a line into its sentences")
    add("--links", action="store_true", help="add a tab and the word links to each translation")
    add("--glossary", metavar="FILE", help="source terms and the target terms that they must get")
    add(
        "--no-restore", dest="restore", action="store_false",
        help="do not put back the numbers, addresses and placeholders that the model loses",
    )  # fmt: skip
    add_device(parser)

    add = parser.add_argument_group("sampling").add_argument
    add("--sample", action="store_true", help="draw each translation, as for back-translation")
    add("--temperature", type=float, metavar="T", help="divides the log-probabilities (default: 1)")
    add("--top-k", type=positive, metavar="K", help="draw among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw among the likeliest that add up to P")
    add("--seed", type=int, metavar="N", help="default: 1")

    add = parser.add_argument_group("the noisy channel").add_argument
    add("--reverse-model", metavar="RUN", help="rerank the beam by this run's p(source|target)")
    add("--reverse-weight", type=float, metavar="W", help="its weight beside 1 (default: 0.25)")
    add(
        "--from", dest="source_language", metavar="LANG",
        help="the source's language, for a reverse model with several",
    )  # fmt: skip


def run(options: Namespace) -> None:
    eal_nmt.translate(**keywords(options))

"""Translate text with a trained run: one line out for each line in."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

import eal_nmt
from eal_nmt.cli.arguments import add_device, keywords
from eal_nmt.translation.options import Options, flag

_NUMBER_TYPES: dict[object, type] = {int: int, int | None: int, float: float}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", nargs="+", metavar="RUN [RUN...]", help="a trained run, or several as an ensemble")
    add("--input", dest="source", metavar="FILE", help="default: standard input")
    add("--output", metavar="FILE", help="default: standard output")
    add_device(parser)
    for option in fields(Options):
        name, default, meaning = option.name, option.default, option.metadata["meaning"]
        if option.type is bool:
            action = "store_false" if default else "store_true"
            add(flag(name), dest=name, action=action, help=meaning)
        else:
            meaning += "" if default is None else f" (default: {default})"
            parse = _NUMBER_TYPES.get(option.type, str)
            add(flag(name), dest=name, type=parse, help=meaning)


def run(options: Namespace) -> None:
    eal_nmt.translate(**keywords(options))

"""What the commands' parsers share."""

import argparse
from typing import Any, NoReturn

from eal_nmt.data.formats.corpus import Files
from eal_nmt.system.errors import UserError


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        # argparse has no count for "two or three", so such an option spells out its usage.
        if action.nargs == "+":
            return str(action.metavar)
        return super()._format_args(action, default_metavar)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", metavar="D", help="auto (the default), cpu, cuda or cuda:N"
    )


def add_corpus(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus", nargs="+", metavar="CORPUS", help="SRC TGT, or one file with both"
    )


def corpus(names: list[str]) -> Files:
    if len(names) > 2:
        raise UserError(f"a corpus is one file or two, not {' '.join(names)}.")
    return Files(names[0], names[1] if names[1:] else None)


def keywords(options: argparse.Namespace, *positional: str) -> dict[str, Any]:
    """Return the options that were given, but for these. The call has the others' defaults."""
    given = {key: value for key, value in vars(options).items() if value is not None}
    return {key: value for key, value in given.items() if key not in ("command", *positional)}


def add_gold(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gold-base", type=int, choices=(0, 1), help="what the gold counts words from")
    add(
        "--gold-reversed", action=argparse.BooleanOptionalAction,
        help="whether the gold is target-source",
    )  # fmt: skip


def add_gold_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gold", nargs="+", metavar="CORPUS LINKS",
        help="pairs and their gold links, to show AER beside BLEU",
    )  # fmt: skip
    add_gold(parser)

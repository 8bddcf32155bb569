"""The parser of all commands."""

import argparse
from typing import Any, NoReturn

from eal_kernels import __version__
from eal_nmt.cli import links, models
from eal_nmt.cli.arguments import Command
from eal_nmt.system.errors import UserError

COMMANDS = {
    name: value
    for module in (models, links)
    for name, value in vars(module).items()
    if isinstance(value, Command)
}


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def _format_args(self, action: argparse.Action, default_metavar: str) -> str:
        # argparse has no count for "two or three", so such an option spells out its usage.
        if action.nargs == "+":
            return str(action.metavar)
        return super()._format_args(action, default_metavar)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="eal", description="Machine translation with Explicit Alignment Learning (EAL)."
    )
    parser.add_argument("--version", action="version", version=f"eal-kernels {__version__}")
    parsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        inner = parsers.add_parser(name, help=command.run.__doc__, description=command.run.__doc__)
        inner.set_defaults(command=command)
        for add in command.arguments:
            add(inner)
    return parser

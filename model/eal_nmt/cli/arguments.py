"""How a command is declared, and the arguments that several commands take."""

from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from typing import Any, NamedTuple

from eal_nmt.data.formats.corpus import Files
from eal_nmt.system.errors import UserError

Argument = Callable[[ArgumentParser], object]  # adds itself, or several, to a parser


class Command(NamedTuple):
    run: Callable[..., None]  # takes the arguments as keywords, and its docstring is the help
    arguments: tuple[Argument, ...]


def command(*arguments: Argument) -> Callable[[Callable[..., None]], Command]:
    return lambda run: Command(run, arguments)


def argument(name: str, metavar: str | None, help: str, **options: Any) -> Argument:
    return lambda parser: parser.add_argument(name, metavar=metavar, help=help, **options)


def switch(name: str, help: str, action: Any = "store_true", **options: Any) -> Argument:
    return lambda parser: parser.add_argument(name, action=action, help=help, **options)


class _AsCorpus(Action):
    def __call__(self, _: ArgumentParser, options: Namespace, names: Any, flag: Any = None) -> None:
        if len(names) > 2:
            raise UserError(f"a corpus is one file or two, not {' '.join(names)}.")
        setattr(options, self.dest, Files(*names))


def corpus(name: str, help: str) -> Argument:
    return argument(name, "CORPUS", help, nargs="+", action=_AsCorpus)


CORPUS = corpus("corpus", "SRC TGT, or one file with both")
DEVICE = argument("--device", "D", "auto (the default), cpu, cuda or cuda:N")
JSON = switch("--json", "print one JSON object", dest="as_json")
GOLD_FORMAT = (
    argument("--gold-base", None, "what the gold counts words from", type=int, choices=(0, 1)),
    switch("--gold-reversed", "whether the gold is target-source", BooleanOptionalAction),
)

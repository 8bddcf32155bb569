"""The commands. Each is a module with a docstring, `add_arguments` and `run`."""

from importlib import import_module

from eal_kernels import __version__
from eal_nmt.cli.arguments import Parser

_NAMES = (
    "demo", "data", "check", "train", "translate", "rescore", "score", "compare", "report",
    "average", "export", "tokenize", "align", "project", "symmetrize", "aer", "lexicon", "phrases",
    "heatmap",
)  # fmt: skip
COMMANDS = {name: import_module(f"eal_nmt.cli.{name}") for name in _NAMES}


def build_parser() -> Parser:
    parser = Parser(
        prog="eal", description="Machine translation with Explicit Alignment Learning (EAL)."
    )
    parser.add_argument("--version", action="version", version=f"eal-kernels {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser

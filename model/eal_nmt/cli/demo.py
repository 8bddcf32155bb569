"""Train with EAL on a small synthetic corpus, then translate and score."""

from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.cli.arguments import add_device, keywords
from eal_nmt.cli.train import print_scores
from eal_nmt.data.formats.lines import read_lines


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", metavar="DIR", help="gets the folders data and run (default: runs/demo)"
    )
    add_device(parser)


def run(options: Namespace) -> None:
    model = eal_nmt.demo(**keywords(options))
    data = model.path.with_name("data")
    shown = {
        "source": data / "test.src",
        "reference": data / "test.tgt",
        "model": model.tests["test"].translations,
    }
    for lines in list(zip(*map(read_lines, shown.values()), strict=True))[:3]:
        for label, line in zip(shown, lines, strict=True):
            print(f"{label:<11}{line}")
        print()
    print_scores(model)

"""Train a model on raw parallel text. The same command again resumes the run."""

from argparse import ArgumentParser, Namespace

import eal_nmt
from eal_nmt.cli import training_options
from eal_nmt.cli.arguments import add_device


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    training_options.add_corpora(parser)
    add("--out", required=True, metavar="RUN", help="the run's folder")
    training_options.add_settings(parser, "--max-updates", "--seed", "--eal-warmup", "--save-every")
    add("--no-eal", dest="eal.enabled", action="store_const", const=False, help="train without EAL")
    add("--init-from", metavar="RUN", help="start from that run's weights and settings")
    add_device(parser)


def run(options: Namespace) -> None:
    print_scores(eal_nmt.train(**training_options.keywords(options)))


def print_scores(model: "eal_nmt.Model") -> None:
    for name, tested in model.tests.items():
        for line in str(tested).splitlines():
            print(name, line)

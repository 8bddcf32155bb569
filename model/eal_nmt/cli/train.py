"""Train a model on raw parallel text. The same command again resumes the run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli import training_options
from eal_nmt.cli.arguments import add_device


def add_arguments(parser: ArgumentParser) -> None:
    training_options.add_corpora(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run's folder")
    training_options.add_settings(parser, "--max-updates", "--seed", "--eal-warmup", "--save-every")
    parser.add_argument("--no-eal", action="store_true", help="sets eal.enabled=false")
    parser.add_argument(
        "--init-from", type=Path, metavar="RUN", help="start from that run's weights and settings"
    )
    add_device(parser)


def run(options: Namespace) -> None:
    given = training_options.keywords(options)
    given["settings"] |= {"eal.enabled": False} if options.no_eal else {}
    print_scores(
        eal_nmt.train(out=options.out, init_from=options.init_from, device=options.device, **given)
    )


def print_scores(model: "eal_nmt.Model") -> None:
    for name, tested in model.tests.items():
        for line in str(tested).splitlines():
            print(name, line)

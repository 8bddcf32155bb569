"""Train a model on raw parallel text. The same command again resumes the run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from eal_nmt.cli import training_options
from eal_nmt.cli.arguments import add_device

if TYPE_CHECKING:
    from eal_nmt.decoding.bleu import Scores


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
    values = training_options.gather_settings(options)
    values |= {"eal.enabled": False} if options.no_eal else {}
    from eal_nmt.training.start import Request
    from eal_nmt.training.train import train

    training, valid, test = training_options.corpora(options)
    request = Request(training, valid, options.out, test, values, options.init_from, options.device)
    print_scores(train(request))


def print_scores(results: dict[str, "Scores"]) -> None:
    for name, scores in results.items():
        for line in str(scores).splitlines():
            print(name, line)

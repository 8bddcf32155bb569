"""Download and check a public corpus."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import keywords
from eal_nmt.system.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="NAME", help="multi30k: 29,000 de, en and fr captions")
    add("--out", type=Path, metavar="DIR", help="default: data/NAME")
    add("--url", help="a mirror of the corpus's folder")


def run(options: Namespace) -> None:
    folder = eal_nmt.download(**keywords(options))
    say(f"Multi30k (Elliott et al. 2016, github.com/multi30k/dataset) is in {folder}. To train:")
    command = ["eal", "train", "--out", "runs/de-en"]
    for flag, part in (("--train", "train"), ("--valid", "val"), ("--test", "test2016")):
        command += [flag, *(str(folder / f"{part}.{language}") for language in ("de", "en"))]
    print(shlex.join(command))

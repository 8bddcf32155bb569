"""Write a run as a model for Hugging Face's transformers or for CTranslate2."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt
from eal_nmt.cli.arguments import keywords
from eal_nmt.export import PACKAGES
from eal_nmt.system.progress import say


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder that `eal train` wrote")
    add("--format", choices=list(PACKAGES), required=True, help="transformers or CTranslate2")
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--int8", action="store_true", help="for ct2: store the matrices in 8 bits")


def run(options: Namespace) -> None:
    tags = eal_nmt.export_model(**keywords(options))
    say(f"{options.out} holds the model for {PACKAGES[options.format]}")
    if any(options.out.glob("*.py")):
        say("load it with trust_remote_code=True, since its rotary positions need the code in it")
    if tags:
        say(f"start each source with the tag of its target language: {' or '.join(tags)}")

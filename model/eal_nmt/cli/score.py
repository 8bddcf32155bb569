"""Score translations against references: BLEU and chrF with sacrebleu's signatures."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import eal_nmt


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("hypotheses", type=Path, metavar="HYP", help="translations; - is stdin")
    parser.add_argument(
        "references",
        nargs="+",
        metavar="REF [REF ...]",
        help="a reference for each line, or a corpus",
    )
    parser.add_argument(
        "--tokenize",
        metavar="NAME",
        help="sacrebleu's tokenizer; none for tokenised text, as multi-bleu (default: 13a, but zh "
        "for Chinese references and char for other scripts without spaces)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(options: Namespace) -> None:
    scores = eal_nmt.score(options.hypotheses, *options.references, tokenize=options.tokenize)
    print(json.dumps(scores._asdict()) if options.json else scores)

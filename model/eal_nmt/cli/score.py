"""Score translations against references: BLEU and chrF with sacrebleu's signatures."""

import json
from argparse import ArgumentParser, Namespace

import eal_nmt


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("hypotheses", metavar="HYP", help="translations; - is stdin")
    add("references", nargs="+", metavar="REF [REF ...]", help="references, or a corpus")
    add(
        "--tokenize", metavar="NAME",
        help="sacrebleu's tokenizer; none for tokenised text, as multi-bleu (default: 13a, but zh "
        "for Chinese references and char for other scripts without spaces)",
    )  # fmt: skip
    add("--json", action="store_true", help="print one JSON object")


def run(options: Namespace) -> None:
    scores = eal_nmt.score(options.hypotheses, *options.references, tokenize=options.tokenize)
    print(json.dumps(scores._asdict()) if options.json else scores)

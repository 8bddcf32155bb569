"""The commands that find word links, or use them."""

import json
import sys
from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any

import eal_nmt
from eal_nmt.alignment.links.phrases import LONGEST
from eal_nmt.alignment.links.symmetrize import HEURISTICS
from eal_nmt.alignment.neural.readings import READINGS
from eal_nmt.alignment.options import FORMATS, JOINS, METHODS
from eal_nmt.cli.arguments import CORPUS, DEVICE, GOLD_FORMAT, JSON, argument, command, switch
from eal_nmt.data.formats.lines import as_bytes, in_chunks
from eal_nmt.data.links import to_pharaoh
from eal_nmt.system.errors import UserError
from eal_nmt.system.tables import json_line, tsv_row

_LINKS = argument("links", "LINKS", "source-target links such as 0-1; - is stdin", type=Path)
_JOINS_HELP = f"{', '.join(JOINS)} (default: what suits the method or the reading)"
_SYMMETRIZE = argument("--symmetrize", "HOW", _JOINS_HELP, choices=JOINS)


def _aligner(parser: ArgumentParser) -> None:
    """Add the fields of `AlignerOptions`."""
    add = parser.add_argument_group("the aligner").add_argument
    add(
        "--method", choices=METHODS,
        help="train on the text: two HMMs that agree (the default), IBM Model 2 or Model 1",
    )  # fmt: skip
    add(
        "--aligner", metavar="FILE", help="one that `eal align --save` wrote, alone or with --model"
    )
    add(
        "--model", metavar="MODEL",
        help="an encoder such as sentence-transformers/LaBSE, or a run or a Hugging Face model "
        "that translates SRC to TGT",
    )  # fmt: skip
    add("--reverse-model", metavar="MODEL", help="one that translates TGT to SRC")
    add(
        "--from", dest="source_language", metavar="LANG", help="SRC's language, if a model needs it"
    )
    add("--to", metavar="LANG", help="TGT's language, if a model needs it")
    add("--prefix", metavar="TEXT", help="what a Hugging Face model reads before each source")
    add("--reading", choices=READINGS, help="how a model gives links (default: hmm)")
    add(
        "--layer", type=lambda text: int(text) if text.isdecimal() else text, metavar="N",
        help="the model's layer from 1, or average (default: the one that suits the model)",
    )  # fmt: skip
    add("--threads", type=int, metavar="N", help="of a statistical aligner (default: all cores)")
    DEVICE(parser)


@command(argument("file", "FILE", "default: stdin", nargs="?"))
def tokenize(**options: Any) -> None:
    """Put spaces between the words of raw text in any script."""
    lines = eal_nmt.tokenize(**options)
    sys.stdout.buffer.writelines(f"{' '.join(words)}\n".encode() for words in lines)


@command(
    CORPUS,
    argument(
        "--format",
        None,
        "word numbers (the default), or character spans with probabilities, for raw text",
        choices=FORMATS,
    ),
    argument("--save", "FILE", "keep the trained aligner"),
    argument("--scores", "FILE", "write a score from 0 to 1 for each pair"),
    _SYMMETRIZE,
    _aligner,
)
def align(**options: Any) -> None:
    """Link the words of parallel text, and write one line for each pair."""
    if "-" in (options.get("save"), options.get("scores")):
        raise UserError("the links go to standard output, so --save and --scores need a file.")
    as_line = json_line if options.get("format") == "jsonl" else to_pharaoh
    for chunk in in_chunks(map(as_line, eal_nmt.align(**options)), 2**13):
        sys.stdout.write("\n".join([*chunk, ""]))


@command(
    argument("source", "TAGGED_SOURCE", "lines with inline tags"),
    argument("target", "PLAIN_TARGET", "their translations; - is stdin"),
    _aligner,
)
def project(**options: Any) -> None:
    """Put a source's HTML, XML or XLIFF tags onto its plain translation."""
    sys.stdout.buffer.writelines(f"{line.text}\n".encode() for line in eal_nmt.project(**options))


@command(
    argument("forward", "FORWARD", "source-target links such as 0-1", type=Path),
    argument("reverse", "REVERSE", "the other direction's, also source-target", type=Path),
    argument("--how", "HOW", ", ".join(HEURISTICS), choices=HEURISTICS, required=True),
    switch("--swap-reverse", "whether REVERSE is target-source", BooleanOptionalAction),
)
def symmetrize(**options: Any) -> None:
    """Join the links of two directions into one set."""
    for links in eal_nmt.symmetrize(**options):
        print(to_pharaoh(links))


@command(
    _LINKS,
    argument("gold", "GOLD", "i-j is sure, ipj or i?j possible; or WPT's rows", type=Path),
    *GOLD_FORMAT,
    JSON,
)
def aer(as_json: bool, **options: Any) -> None:
    """Score links against gold links: the alignment error rate, precision and recall."""
    rates = eal_nmt.aer(**options)
    print(json.dumps(rates._asdict()) if as_json else rates)


@command(CORPUS, _LINKS, argument("--min-count", "N", "leave out rarer pairs", type=int))
def lexicon(**options: Any) -> None:
    """List the linked words of a corpus with counts and probabilities, as TSV."""
    rows = [tsv_row("source", "target", "count", "p(target|source)", "p(source|target)")]
    for source, target, count, forward, reverse in eal_nmt.lexicon(**options):
        rows.append(tsv_row(source, target, count, f"{forward:.6g}", f"{reverse:.6g}"))
    sys.stdout.buffer.write(as_bytes(rows))


@command(
    CORPUS,
    _LINKS,
    argument("--max-words", "N", f"on each side of a pair (default: {LONGEST})", type=int),
)
def phrases(**options: Any) -> None:
    """Extract the phrase pairs consistent with a corpus's links, as a Moses phrase table."""
    sys.stdout.buffer.writelines(f"{row}\n".encode() for row in eal_nmt.phrases(**options))


@command(
    CORPUS,
    argument("--out", "FILE", "a name in .svg, .png or .pdf", required=True),
    argument("--line", "N", "the pair, from 1 (default: 1)", type=int),
    argument("--links", "FILE", "draw these links, and use no aligner"),
    argument("--gold", "FILE", "gold links, in any format that `eal aer` reads"),
    *GOLD_FORMAT,
    _SYMMETRIZE,
    _aligner,
)
def heatmap(**options: Any) -> None:
    """Draw one pair's links and their probabilities, with gold links marked, as SVG, PNG or PDF."""
    eal_nmt.heatmap(**options)

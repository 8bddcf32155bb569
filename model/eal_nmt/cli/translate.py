"""Translate text with a trained run: one line out for each line in."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from eal_nmt.cli.arguments import add_device, exponent, positive
from eal_nmt.data.text import STDIN, as_bytes, in_chunks, packing, read_lines
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import replacing
from eal_nmt.system.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder that `eal train` wrote")
    add("--input", type=Path, default=STDIN, metavar="FILE", help="default: standard input")
    add("--output", type=Path, default=STDIN, metavar="FILE", help="default: standard output")
    add("--to", metavar="LANG", help="the target language, for a run with several")
    add("--beam", type=positive, default=4, metavar="N", help="1 is greedy (default: 4)")
    add(
        "--length-penalty", type=exponent, default=0.6, metavar="A",
        help="scores are divided by length ** A (default: 0.6)",
    )  # fmt: skip
    add(
        "--n-best", type=positive, metavar="N",
        help="write the N best of each line instead, as: line number, tab, score, tab, text",
    )  # fmt: skip
    add(
        "--batch-tokens", type=positive, default=2048, metavar="N",
        help="source tokens that are searched at once (default: 2048)",
    )  # fmt: skip
    add_device(parser)


def _open_output(path: Path, source: Path) -> AbstractContextManager[BinaryIO]:
    if path == STDIN:
        return nullcontext(sys.stdout.buffer)
    if path.exists() and (not path.is_file() or path.parent in (Path("/dev"), Path("/dev/fd"))):
        return path.open("ab")  # a pipe, a device or /dev/stdout must not be replaced
    if path.exists() and source != STDIN and path.samefile(source):
        raise UserError(f"--output {path} is the input file. Choose another.")
    return replacing(path.resolve())


def run(options: Namespace) -> None:
    if (options.n_best or 1) > options.beam:
        raise UserError(f"--n-best {options.n_best} needs --beam {options.n_best} or more.")
    from eal_nmt.system.devices import choose_device, naming_exhaustion
    from eal_nmt.runs.folder import RunFolder
    from eal_nmt.decoding.translator import SearchSettings, name_doubtful_lines

    folder = RunFolder(options.run)
    language = folder.record().language(options.to)
    translator = folder.translator(choose_device(options.device))
    search = SearchSettings(options.beam, options.length_penalty, options.batch_tokens)
    lines = list(read_lines(options.input))
    doubts = []
    with (
        _open_output(options.output, options.input) as file,
        packing(file, options.output) as output,
        Progress("translating", len(lines)) as progress,
    ):
        for chunk in in_chunks(lines):
            with naming_exhaustion("Lower --batch-tokens or --beam."):
                translations = translator.translate(chunk, language, search, progress.advance)
            for found in translations:
                doubts.append((found.parts, found.cut))
                ranked = zip(found.scores[: options.n_best], found.texts, strict=False)
                rows = [f"{len(doubts)}\t{score:.4f}\t{text}" for score, text in ranked]
                output.write(as_bytes(rows if options.n_best else [found.text]))
    name_doubtful_lines(doubts)

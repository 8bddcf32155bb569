"""Model-labelled gold: eflomal's links, sure where its two directions agree and else possible.

python -m bench.quality.label TRAIN_SOURCE TRAIN_TARGET SOURCE TARGET > GOLD
"""

import argparse
import shutil
import string
import tempfile
from itertools import chain
from pathlib import Path

from bench.common import measure, write_lines
from bench.quality.align import EFLOMAL_FILES, symmetrized
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.data.links import to_pharaoh
from eal_nmt.data.words import split_words


def bare(line: str) -> str:
    """Let eflomal look past case and clinging punctuation, and count the words as we do."""
    words = (word.lower().strip(string.punctuation + "„“") or word for word in split_words(line))
    return " ".join("".join("_" if c.isspace() else c for c in word) for word in words)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train_source", "train_target", "source", "target"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--eflomal", default=shutil.which("eflomal-align"), help="its program")
    options = parser.parse_args(argv)
    if not options.eflomal:
        parser.error("this needs eflomal installed")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side in ("source", "target"):
            paths = getattr(options, side), getattr(options, f"train_{side}")
            write_lines(folder / side, map(bare, chain(*map(read_lines, paths))))
        measure([options.eflomal, *EFLOMAL_FILES], folder)
        both, either = symmetrized(folder, "intersection"), symmetrized(folder, "union")
        for _, sure, allowed in zip(read_lines(options.source), both, either, strict=False):
            print(to_pharaoh(sure), to_pharaoh(allowed - sure).replace("-", "p"))


if __name__ == "__main__":
    main()

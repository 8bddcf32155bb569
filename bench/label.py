"""Model-labelled gold: eflomal's links, sure where its two directions agree and else possible.

python -m bench.label TRAIN_SOURCE TRAIN_TARGET SOURCE TARGET > GOLD
"""

import argparse
import shutil
import string
import tempfile
from pathlib import Path

from bench.table3 import eflomal_links, read_pairs
from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.data.links import split_words, to_pharaoh


def bare(line: str) -> str:
    """Let eflomal look past case and clinging punctuation, and count the words as we do."""
    words = (word.lower().strip(string.punctuation + "„“") or word for word in split_words(line))
    return " ".join("".join("_" if c.isspace() else c for c in word) for word in words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train_source", "train_target", "source", "target"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--eflomal", default=shutil.which("eflomal-align"), help="its program")
    options = parser.parse_args()
    if not options.eflomal:
        parser.error("this needs eflomal installed")
    labelled = read_pairs(options.source, options.target)
    training = read_pairs(options.train_source, options.train_target)
    with tempfile.TemporaryDirectory() as folder:
        for side, own, rest in zip(("source", "target"), labelled, training, strict=True):
            Path(folder, f"all.{side}").write_bytes(as_bytes(map(bare, own + rest)))
        for forward, reverse in eflomal_links(Path(folder), options.eflomal)[: len(labelled[0])]:
            print(to_pharaoh(forward & reverse), to_pharaoh(forward ^ reverse).replace("-", "p"))


if __name__ == "__main__":
    main()

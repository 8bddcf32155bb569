"""An encoder's links on the standard gold sets, beside awesome-align's published rates.

python -m bench.quality.encoder DATA [--model M] [--parts gold dev table]
"""

import argparse
import tempfile
from pathlib import Path

import eal_nmt
from bench.common import table
from bench.quality.align import Gold
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.data.links import to_pharaoh

LABSE = "sentence-transformers/LaBSE"
# Dou and Neubig (2021), fine-tuned: their best rate for each set.
PUBLISHED = {"deen": 15.1, "enfr": 4.1, "roen": 20.7, "jaen": 37.4, "zhen": 13.4}
HELD_BACK = 37  # the first gold pairs of the Hansards, on which choices were made

Columns = list[list[str]]  # sources, targets and gold links


def columns(path: Path, separator: str) -> Columns:
    rows = (line.split(separator) for line in read_lines(path))
    return [list(column) for column in zip(*rows, strict=True)]


def gold_set(data: Path, name: str) -> Columns:
    if name == "roen":
        return [list(read_lines(data / f"roen/test.{kind}")) for kind in ("ro", "en", "gold")]
    pairs = columns(data / f"gold/{name}.pairs", " ||| ")
    return [*pairs, list(read_lines(data / f"gold/{name}.gold"))]


def rates(aligner: eal_nmt.Aligner, text: Columns, base: int, skip: int = 0) -> list[str]:
    sources, targets, lines = text
    gold, links = Gold(lines, base, skip), map(to_pharaoh, aligner.align(sources, targets))
    return [f"{rate:.1f}" for rate in gold.rates(links, gold.scored)]


def with_table(data: Path, model: str) -> list[list[str]]:
    """The table is trained on the Hansards' training pairs, which hold no gold pair."""
    text = [list(read_lines(data / f"hansards/dev.{kind}")) for kind in ("en", "fr", "gold")]
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "aligner")
        corpus = data / "hansards/train.en.xz", data / "hansards/train.fr.xz"
        eal_nmt.train_aligner(corpus).save(saved)
        aligners = {
            "Hansards: the table": eal_nmt.load_aligner(saved),
            "Hansards: the encoder": eal_nmt.load_aligner(model),
            "Hansards: both": eal_nmt.load_aligner(model, aligner=saved),
        }
    return [[name, *rates(aligner, text, 1, HELD_BACK), ""] for name, aligner in aligners.items()]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has gold/, roen/, xl-wa-dev/ and hansards/")
    parser.add_argument("--model", default=LABSE)
    parser.add_argument("--parts", nargs="+", choices=("gold", "dev", "table"), default=["gold"])
    options = parser.parse_args(argv)
    aligner, rows = eal_nmt.load_aligner(options.model), []
    if "dev" in options.parts:
        for path in sorted(options.data.glob("xl-wa-dev/*.tsv")):
            rows.append([path.stem, *rates(aligner, columns(path, "\t"), 0), ""])
    if "gold" in options.parts:
        for name, published in PUBLISHED.items():
            rows.append([name, *rates(aligner, gold_set(options.data, name), 1), str(published)])
    if "table" in options.parts:
        rows += with_table(options.data, options.model)
    print(table(["Set", "AER", "Precision", "Recall", "awesome-align's AER"], rows))


if __name__ == "__main__":
    main()

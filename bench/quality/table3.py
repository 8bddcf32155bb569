"""The EAL paper's Table 3: a model's links by each reading, with EAL and with γ = 0. It resumes.

python -m bench.quality.table3 SOURCE TARGET GOLD_SOURCE GOLD_TARGET GOLD --held-back 37
"""

import random
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

import eal_nmt
from bench.common import ROOT, table, write_lines
from bench.quality.align import Gold, build_parser
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.data.links import to_pharaoh
from eal_nmt.data.words import split_words

RUNS: dict[str, dict[str, object]] = {"eal": {}, "control": {"eal.gamma": 0.0}}
READINGS = ("combined", "transposed", "plain", "shift")
Sides = list[list[str]]  # the source's lines and the target's


def write_split(folder: Path, corpus: Sides) -> None:
    """Write valid, test and train. No source of the first two is in the third."""
    uses = Counter(corpus[0])
    single = [number for number, line in enumerate(corpus[0]) if uses[line] == 1]
    size = min(1000, len(single) // 30)
    drawn = random.Random(0).sample(single, 3 * size)
    rest = sorted(set(range(len(corpus[0]))) - set(drawn))
    for side, lines in zip(("source", "target"), corpus, strict=True):
        write_lines(folder / f"valid.{side}", (lines[n] for n in drawn[:size]))
        write_lines(folder / f"test.{side}", (lines[n] for n in drawn[size:]))
        # Gold pairs are longer than training pairs, so every two neighbours are joined too.
        train = [lines[n] for n in rest]
        joined = (" ".join(train[n : n + 2]) for n in range(0, len(train) - 1, 2))
        write_lines(folder / f"long.{side}", chain(train, joined))


def short_pairs(gold_text: Sides, corpus: Sides) -> list[int]:
    """Return the numbers of the gold pairs that are no longer than 99% of the training pairs."""
    gold_lengths, corpus_lengths = (
        np.max([[len(split_words(line)) for line in side] for side in sides], axis=0)
        for sides in (gold_text, corpus)
    )
    limit = np.percentile(corpus_lengths, 99)
    print(f"a short pair has at most {limit:.0f} words a side", file=sys.stderr)
    return np.flatnonzero(gold_lengths <= limit).tolist()


def best_links(model: eal_nmt.Model, text: Sides, gold: Gold) -> Iterator[tuple[str, list[str]]]:
    """Yield the default reading's links, and each reading's by its best layer on held-back gold."""
    yield "the default reading", list(map(to_pharaoh, model.align(*text)))
    layers: list[int | str] = [*range(1, model.record.settings.model.decoder_layers + 1), "average"]
    for reading in READINGS:
        links = [
            list(map(to_pharaoh, model.align(*text, reading=reading, layer=n))) for n in layers
        ]
        best = np.argmin([gold.rates(lines, range(gold.scored.start)).aer for lines in links])
        yield f"{reading}, layer {layers[best]}", links[best]


def main(argv: list[str] | None = None) -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--updates", type=int, default=1500, help="of each run")
    parser.add_argument("--config", type=Path, help="other settings than tiny's")
    parser.add_argument("--out", type=Path, default=ROOT / "build/table3", help="keeps the runs")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args(argv)
    if options.held_back < 1:
        parser.error("the layers are chosen on the first gold pairs, so give --held-back")
    corpus = [list(read_lines(path)) for path in (options.source, options.target)]
    text = [list(read_lines(path)) for path in (options.gold_source, options.gold_target)]
    folder, rows = options.out, []
    gold = Gold(read_lines(options.gold), options.gold_base, options.held_back)
    short = [number for number in short_pairs(text, corpus) if number in gold.scored]
    folder.mkdir(parents=True, exist_ok=True)
    write_split(folder, corpus)
    train, valid, test = (
        (folder / f"{name}.source", folder / f"{name}.target") for name in ("long", "valid", "test")
    )
    for name, settings in RUNS.items():
        model = eal_nmt.train(
            train, folder / name, valid=valid, test=test, preset="tiny", config=options.config,
            settings=settings | {"train.max_updates": options.updates}, device=options.device,
        )  # fmt: skip
        for label, links in best_links(model, text, gold):
            aer, precision, recall = gold.rates(links, gold.scored)
            short_aer = gold.rates(links, short).aer if short else np.nan
            figures = (f"{rate:.1f}" for rate in (precision, recall, aer, short_aer))
            rows.append([name, label, *figures, f"{model.tests['test'].scores.bleu:.2f}"])
    header = "Run", "Links", "Precision", "Recall", "AER", f"AER, {len(short)} short", "BLEU"
    print(table(header, rows, text_columns=2))


if __name__ == "__main__":
    main()

"""An encoder's speed on one CPU core, beside SimAlign with only its quickest way of matching.

python -m bench.quality.encoder_speed SOURCE TARGET
"""

import argparse
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch

import eal_nmt
from bench.common import table
from bench.quality.encoder import LABSE
from eal_nmt.data.formats.lines import read_lines

MBERT = "google-bert/bert-base-multilingual-cased"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, metavar="FILE")
    parser.add_argument("--pairs", type=int, default=100)
    options = parser.parse_args(argv)
    from simalign import SentenceAligner  # type: ignore[import-not-found]

    torch.set_num_threads(1)
    sides = [list(islice(read_lines(path), options.pairs)) for path in options.files]
    peer = SentenceAligner(MBERT, matching_methods="a").get_word_aligns
    aligners: dict[str, Callable[..., object]] = {
        "SimAlign, multilingual BERT": lambda sources, targets: list(map(peer, sources, targets)),
        "`eal align`, multilingual BERT": eal_nmt.load_aligner(MBERT, device="cpu").align,
        "`eal align`, LaBSE": eal_nmt.load_aligner(LABSE, device="cpu").align,
    }
    speeds = {}
    for name, align in aligners.items():
        align(*(side[:2] for side in sides))
        started = time.perf_counter()
        align(*sides)
        speeds[name] = len(sides[0]) / (time.perf_counter() - started)
    baseline = next(iter(speeds.values()))
    rows = [[name, f"{speed:.1f}", f"{speed / baseline:.2f}×"] for name, speed in speeds.items()]
    print(table(["Aligner", "Pairs a second", "Over SimAlign"], rows))


if __name__ == "__main__":
    main()

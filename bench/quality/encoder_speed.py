"""An encoder's speed on one CPU core: beside SimAlign, for one short pair, and its memory.

python -m bench.quality.encoder_speed SOURCE TARGET simalign|latency|memory
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import torch

import eal_nmt
from bench.common import EAL, measure, table, write_lines
from bench.quality.encoder import LABSE
from eal_nmt.data.formats.lines import read_lines

MBERT = "google-bert/bert-base-multilingual-cased"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def beside_simalign(sides: list[list[str]]) -> str:
    """SimAlign reads multilingual BERT, with only its quickest way of matching."""
    from simalign import SentenceAligner  # type: ignore[import-not-found]

    peer = SentenceAligner(MBERT, matching_methods="a").get_word_aligns
    works: dict[str, Callable[..., object]] = {
        "SimAlign, multilingual BERT": lambda sources, targets: list(map(peer, sources, targets)),
        "`eal align`, multilingual BERT": eal_nmt.load_aligner(MBERT, device="cpu").align,
        "`eal align`, LaBSE": eal_nmt.load_aligner(LABSE, device="cpu").align,
    }
    speeds = {}
    for name, work in works.items():
        work(*(side[:2] for side in sides))
        speeds[name] = len(sides[0]) / seconds(lambda work=work: work(*sides))  # type: ignore[misc]
    baseline = next(iter(speeds.values()))
    rows = [[name, f"{speed:.1f}", f"{speed / baseline:.2f}×"] for name, speed in speeds.items()]
    return table(["Aligner", "Pairs a second", "Over SimAlign"], rows)


def latency(sides: list[list[str]], model: str) -> str:
    align = eal_nmt.load_aligner(model, device="cpu").align
    pairs = [pair for pair in zip(*sides, strict=True) if all(len(s.split()) <= 12 for s in pair)]
    times = [seconds(lambda x=x, y=y: align([x], [y])) for x, y in pairs]  # type: ignore[misc]
    return (
        f"One pair of up to 12 words a side: a median of {1000 * statistics.median(times):.0f} ms"
    )


def memory(sides: list[list[str]], model: str, layer: str | None) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        for pairs in (len(sides[0]), 10 * len(sides[0])):
            for file, side in zip(("source", "target"), sides, strict=True):
                write_lines(Path(name, file), islice(cycle(side), pairs))
            command = [*EAL, "align", "source", "target", "--model", model, "--device", "cpu"]
            cost = measure([*command, *(["--layer", layer] if layer else [])], Path(name))
            rows.append([f"{pairs:,}", f"{cost.wall_seconds:.0f} s", f"{cost.megabytes:,.0f} MB"])
    return table(["Pairs", "Time", "Memory"], rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, metavar="FILE")
    parser.add_argument("part", choices=("simalign", "latency", "memory"))
    parser.add_argument("--pairs", type=int, default=100)
    parser.add_argument("--model", default=LABSE)
    parser.add_argument("--layer", help="for the memory, which fewer layers measure sooner")
    options = parser.parse_args(argv)
    torch.set_num_threads(1)
    sides = [list(islice(read_lines(path), options.pairs)) for path in options.files]
    if options.part == "simalign":
        print(beside_simalign(sides))
    elif options.part == "latency":
        print(latency(sides, options.model))
    else:
        print(memory(sides, options.model, options.layer))


if __name__ == "__main__":
    main()

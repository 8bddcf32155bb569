"""`eal align` beside eflomal: AER, time and memory on a corpus with gold links.

python -m bench.quality.align SOURCE TARGET GOLD_SOURCE GOLD_TARGET GOLD --gold-base 1
"""

import argparse
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import eal_nmt
from bench.common import EAL, Cost, measure, table, write_lines
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.data.links import Links, to_pharaoh

PARTS = ("sizes", "methods", "cores", "ten-times")
OURS = (*EAL, "align", "source", "target")
EFLOMAL_FILES = ("--overwrite", "-s", "source", "-t", "target", "-f", "forward", "-r", "reverse")


def symmetrized(folder: Path, heuristic: str) -> Iterator[Links]:
    files = folder / "forward", folder / "reverse"
    return eal_nmt.symmetrize(*files, how=heuristic, swap_reverse=False)


class Gold:
    """Gold links, of which the first `held_back` lines are for making choices."""

    def __init__(self, lines: Iterable[str], base: int | None, held_back: int = 0) -> None:
        self.lines, self.base = list(lines), base
        self.scored = range(held_back, len(self.lines))

    def rates(self, links: Iterable[str], numbers: Sequence[int]) -> Any:
        """Return the AER, the precision and the recall over the lines with these numbers."""
        lines = list(islice(links, len(self.lines)))
        with tempfile.TemporaryDirectory() as folder:
            ours = write_lines(Path(folder, "links"), (lines[n] for n in numbers))
            gold = write_lines(Path(folder, "gold"), (self.lines[n] for n in numbers))
            return eal_nmt.aer(ours, gold, gold_base=self.base)


class Work:
    """A folder with a corpus that starts with the gold pairs, and the table's rows so far."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options
        self.gold = Gold(read_lines(options.gold), options.gold_base, options.held_back)
        self.rows: list[list[str]] = []

    def write(self, pairs: int | None = None, copies: int = 1) -> None:
        for side in ("source", "target"):
            gold_text, text = getattr(self.options, f"gold_{side}"), getattr(self.options, side)
            parts = [islice(read_lines(text), pairs) for _ in range(copies)]
            write_lines(self.folder / side, chain(read_lines(gold_text), *parts))

    def run(self, *command: str, cores: int = 1) -> Cost:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
        return measure(["taskset", "--cpu-list", allowed, *command], self.folder)

    def add_row(self, label: str, cost: Cost, links: Iterable[str]) -> None:
        aer, precision, recall = self.gold.rates(links, self.gold.scored)
        print(f"{label}: AER {aer:.1f}", file=sys.stderr)
        rates = [f"{rate:.1f}" for rate in (precision, recall, aer)]
        times = f"{cost.cpu_seconds:.1f} s", f"{cost.wall_seconds:.1f} s"
        self.rows.append([label, *rates, *times, f"{cost.megabytes:,.0f} MB"])

    def ours(self, label: str, *arguments: str, cores: int = 1) -> str:
        """Return a digest of the links."""
        cost = self.run(*OURS, *arguments, cores=cores)
        self.add_row(label, cost, read_lines(self.folder / "stdout"))
        with (self.folder / "stdout").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def eflomal(self, label: str) -> None:
        if not self.options.eflomal:
            print("eflomal is not installed, and is left out", file=sys.stderr)
            return
        cost = self.run(self.options.eflomal, *EFLOMAL_FILES)
        for heuristic in ("intersection", "grow-diag"):
            links = map(to_pharaoh, symmetrized(self.folder, heuristic))
            self.add_row(f"eflomal, `{heuristic}`{label}", cost, links)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for name in ("source", "target", "gold_source", "gold_target", "gold"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--gold-base", type=int, choices=(0, 1))
    parser.add_argument("--held-back", type=int, default=0, help="first gold pairs, left unscored")
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--eflomal", default=shutil.which("eflomal-align"), help="its program")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 10_000], help="in pairs")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as name:
        work, parts, notes = Work(Path(name), options), options.parts, []
        work.write(0)
        work.run(*OURS, "--save", "saved")  # lets numba compile before anything is timed
        if "sizes" in parts:
            for pairs in options.sizes:
                work.write(pairs)
                work.ours(f"`hmm`, {pairs:,} pairs")
                work.eflomal(f", {pairs:,} pairs")
        work.write()
        if "methods" in parts:
            for method in ("diagonal", "ibm1"):
                work.ours(f"`{method}`", "--method", method)
        if "cores" in parts:
            work.eflomal("")
            links = {work.ours("`hmm`"), work.ours("`hmm`, two cores", cores=2)}
            links.add(work.ours("`hmm`, two cores, `--save`", "--save", "saved", cores=2))
            links.add(work.ours("`--aligner`, two cores", "--aligner", "saved", cores=2))
            notes.append(f"Their links are {'the same' if len(links) == 1 else 'NOT the same'}.")
            notes.append(f"The file has {(work.folder / 'saved').stat().st_size / 2**20:.0f} MB.")
        if "ten-times" in parts:
            work.write(copies=10)
            work.ours("`hmm`, two cores, ten copies", cores=2)
    header = "Aligner", "Precision", "Recall", "AER", "CPU time", "Wall time", "Memory"
    print(table(header, work.rows), "", *notes, sep="\n")


if __name__ == "__main__":
    main()

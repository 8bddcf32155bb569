"""`eal align` beside eflomal: AER, time, memory and the pair score on a corpus with gold links.

python -m bench.align SOURCE TARGET GOLD_SOURCE GOLD_TARGET GOLD --gold-base 1 --held-back 37
"""

import argparse
import hashlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "model"))
import eal_nmt  # noqa: E402
from eal_nmt.data.formats.lines import as_bytes, read_lines  # noqa: E402
from eal_nmt.data.links import to_pharaoh  # noqa: E402

PARTS = ("sizes", "methods", "cores", "ten-times", "noise")
OURS = [sys.executable, "-m", "eal_nmt", "align", "source", "target"]


def measure(command: list[str], folder: Path, cores: int = 1) -> str:
    """Run on so many cores, with stdout to `links`. Return the times and the memory as cells."""
    environment = os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT / 'model'}", "OMP_NUM_THREADS": "1"}
    allowed, started = sorted(os.sched_getaffinity(0))[:cores], time.perf_counter()
    pinned = ["taskset", "--cpu-list", ",".join(map(str, allowed)), *command]
    with (folder / "links").open("wb") as out:
        process = subprocess.Popen(pinned, cwd=folder, env=environment, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {' '.join(command)} failed")
    seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - started
    return f"{seconds[0]:.1f} s | {seconds[1]:.1f} s | {usage.ru_maxrss / 1024:,.0f} MB"


def auc(sound: np.ndarray, mismatched: np.ndarray) -> float:
    """The chance that a sound pair scores higher than a mismatched one. A tie counts half."""
    below = [np.sort(mismatched).searchsorted(sound, side) for side in ("left", "right")]
    return float(np.mean(below) / len(mismatched))


class Work:
    """A folder with a corpus that starts with the gold pairs."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.options = folder, options
        gold = list(read_lines(options.gold))
        self.scored = slice(options.held_back, len(gold))
        (folder / "gold").write_bytes(as_bytes(gold[self.scored]))

    def write(self, pairs: int | None = None, copies: int = 1) -> None:
        # A child's peak memory starts at its parent's, so the text is never held here.
        for side in ("source", "target"):
            with (self.folder / side).open("wb") as file:
                file.write(as_bytes(read_lines(getattr(self.options, f"gold_{side}"))))
                for _ in range(copies):
                    lines = islice(read_lines(getattr(self.options, side)), pairs)
                    file.writelines(f"{line}\n".encode() for line in lines)

    def report(self, label: str, cost: str, links: Iterable[str]) -> None:
        scored, gold = self.folder / "scored", self.folder / "gold"
        scored.write_bytes(as_bytes(islice(links, self.scored.start, self.scored.stop)))
        aer, precision, recall = eal_nmt.aer(scored, gold, gold_base=self.options.gold_base)
        print(f"| {label} | {precision:.1f} | {recall:.1f} | {aer:.1f} | {cost} |", flush=True)

    def ours(self, label: str, *arguments: str, cores: int = 1) -> str:
        """Return a digest of the links."""
        cost = measure([*OURS, *arguments], self.folder, cores)
        self.report(label, cost, read_lines(self.folder / "links"))
        with (self.folder / "links").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def eflomal(self, label: str) -> None:
        if not self.options.eflomal:
            print("eflomal is not installed, and is left out", file=sys.stderr)
            return
        files = "-s", "source", "-t", "target", "-f", "forward", "-r", "reverse"
        cost = measure([self.options.eflomal, "--overwrite", *files], self.folder)
        for how in ("intersection", "grow-diag"):
            joined = eal_nmt.symmetrize(self.folder / "forward", self.folder / "reverse", how=how)
            self.report(f"eflomal, `{how}`{label}", cost, map(to_pharaoh, joined))

    def noise(self) -> str:
        """Pass the targets of a tenth of the pairs round, then train on that and score it."""
        targets = list(read_lines(self.folder / "target"))
        moved = random.Random(0).sample(range(len(targets)), len(targets) // 10)
        for place, line in zip(moved, [targets[n] for n in moved[1:] + moved[:1]], strict=True):
            targets[place] = line
        (self.folder / "target").write_bytes(as_bytes(targets))
        measure([*OURS, "--scores", "scores"], self.folder, cores=2)
        scores = np.loadtxt(self.folder / "scores")
        sound, mismatched = np.delete(scores, moved), scores[moved]
        cut = float(np.quantile(sound, 0.02))
        return (
            f"With a tenth mismatched, the score's AUC is {auc(sound, mismatched):.3f}. A cut at "
            f"{cut:.2f} drops 2% of the other pairs and {(mismatched < cut).mean():.1%} of those."
        )


def build_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for name in ("source", "target", "gold_source", "gold_target", "gold"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--gold-base", type=int, choices=(0, 1))
    parser.add_argument("--held-back", type=int, default=0, help="first gold pairs, left unscored")
    parser.add_argument("--eflomal", default=shutil.which("eflomal-align"), help="its program")
    return parser


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 10_000], help="in pairs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work, parts, notes = Work(Path(name), options), options.parts, []
        work.write(0)
        measure([*OURS, "--save", "saved"], work.folder)  # compiles, if that is still to do
        print("| Aligner | Precision | Recall | AER | CPU time | Wall time | Memory |")
        print("|---" + "|--:" * 6 + "|")
        for pairs in options.sizes if "sizes" in parts else ():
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
        if "noise" in parts:
            work.write()
            notes.append(work.noise())
        print("", *notes, sep="\n")


if __name__ == "__main__":
    main()

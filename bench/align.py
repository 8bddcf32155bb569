"""`eal align` beside eflomal: AER, CPU time and memory on a corpus with gold links.

python -m bench.align SOURCE TARGET GOLD_SOURCE GOLD_TARGET GOLD --gold-base 1 --held-back 37
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "model"))
import eal_nmt  # noqa: E402
from eal_nmt.data.lines import as_bytes, read_lines  # noqa: E402
from eal_nmt.data.links import to_pharaoh  # noqa: E402


def measure(command: list[str], folder: Path) -> str:
    """Run on one thread, with stdout to `links`. Return the CPU time and peak memory as cells."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "model"), "OMP_NUM_THREADS": "1"}
    with (folder / "links").open("wb") as out:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {' '.join(command)} failed")
    return f"{usage.ru_utime + usage.ru_stime:.0f} s | {usage.ru_maxrss / 1024:,.0f} MB"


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
    parser.add_argument("--ten-times", action="store_true", help="also ten copies of the corpus")
    options = parser.parse_args()
    gold = list(read_lines(options.gold))
    scored = slice(options.held_back, len(gold))

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "gold").write_bytes(as_bytes(gold[scored]))

        def write_corpus(copies: int) -> None:
            for side in ("source", "target"):
                text = as_bytes(read_lines(getattr(options, side))) * copies
                (folder / side).write_bytes(
                    as_bytes(read_lines(getattr(options, f"gold_{side}"))) + text
                )

        def report(label: str, cost: str, links: list[str]) -> None:
            (folder / "scored").write_bytes(as_bytes(links[scored]))
            aer, precision, recall = eal_nmt.aer(
                folder / "scored", folder / "gold", gold_base=options.gold_base
            )
            print(f"| {label} | {precision:.1f} | {recall:.1f} | {aer:.1f} | {cost} |", flush=True)

        def ours(method: str, label: str = "") -> None:
            command = [sys.executable, "-m", "eal_nmt", "align", "source", "target"]
            cost = measure([*command, "--method", method, "--symmetrize", "intersection"], folder)
            report(f"`{method}`{label}", cost, list(read_lines(folder / "links")))

        print(
            "| Intersection of | Precision | Recall | AER | CPU time | Memory |\n|---"
            + "|--:" * 5
            + "|"
        )
        write_corpus(1)
        ours("ibm1")
        ours("diagonal")
        if options.eflomal:
            files = "-s", "source", "-t", "target", "-f", "forward", "-r", "reverse"
            cost = measure([options.eflomal, *files], folder)
            joined = eal_nmt.symmetrize(folder / "forward", folder / "reverse", how="intersection")
            report("eflomal", cost, list(map(to_pharaoh, joined)))
        else:
            print("eflomal is not installed, and is left out", file=sys.stderr)
        if options.ten_times:
            write_corpus(10)
            ours("diagonal", ", the corpus ten times")


if __name__ == "__main__":
    main()

"""Time and peak memory of the commands that stream, on a corpus and on ten times that.

python -m bench.growth RUN SOURCE TARGET
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = str(ROOT), str(ROOT / "model")
from eal_nmt.data.formats.lines import read_lines  # noqa: E402

_TRANSLATED = 2000  # lines, since the search is slow
_COMMANDS = {
    "score": "score source target",
    "aer": "aer links links",
    "check": "check source target",
    "translate": "translate {run} --input few --beam 1 --device cpu",
}


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Return the CPU seconds on one thread, and the peak megabytes."""
    settings = {"PYTHONPATH": os.pathsep.join(sys.path[:2]), "OMP_NUM_THREADS": "1"}
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "eal_nmt", *command],
            cwd=folder, env=os.environ | settings, stdout=log, stderr=log,
        )  # fmt: skip
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((folder / "log").read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_inputs(source: Path, target: Path, copies: int, folder: Path) -> None:
    """Each copy of a line gets a word of its own, so that no cache can serve it."""
    for name, path in {"source": source, "target": target, "few": source, "links": source}.items():
        with (folder / name).open("w", encoding="utf-8") as file:
            for copy in range(copies):
                for line in islice(read_lines(path), _TRANSLATED if name == "few" else None):
                    diagonal = (f"{n}-{n}" for n in range(len(line.split())))
                    print(*diagonal if name == "links" else ("abcdefghij"[copy], line), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "target"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    cells: dict[str, list[str]] = {name: [] for name in _COMMANDS}
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(options.source, options.target, copies, Path(folder))
            for name, command in _COMMANDS.items():
                words = [word.format(run=options.run.resolve()) for word in command.split()]
                seconds, megabytes = measure(words, Path(folder))
                cells[name] += [f"{seconds:.1f} s", f"{megabytes:,.0f} MB"]
    print(
        "| Command | CPU time | Memory | At ten times: CPU time | Memory |\n|---" + "|--:" * 4 + "|"
    )
    for name, own in cells.items():
        print(f"| `{name}` | {' | '.join(own)} |")


if __name__ == "__main__":
    main()

"""Time and peak memory of `eal train` up to its first update, on a corpus and on ten times that.

python -m bench.scale SOURCE TARGET
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "model"))
from eal_nmt.data.formats.lines import as_bytes, read_lines  # noqa: E402


def until_first_update(folder: Path, run: str) -> tuple[float, float]:
    """Start a run on the text in `folder`, and return the seconds and the peak megabytes."""
    command = [sys.executable, "-m", "eal_nmt", "train", "--out", run, "--device", "cpu"]
    command += ["--train", "train.src", "train.tgt", "--valid", "valid.src", "valid.tgt"]
    command += ["--preset", "tiny", "--set", "data.subwords=32000", "--eal-warmup", "0"]
    paths = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'model'}", "EAL_CACHE_DIR": "cache"}
    started, log = time.perf_counter(), ""
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | paths, stderr=subprocess.PIPE, text=True
    ) as process:
        for line in process.stderr or ():
            log += line
            if line.startswith("EAL starts at update 1"):
                status = Path(f"/proc/{process.pid}/status").read_text()
                process.kill()
                [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", status)
                return time.perf_counter() - started, int(kilobytes) / 1024
    sys.exit(log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    options = parser.parse_args()
    sides = {"src": list(read_lines(options.source)), "tgt": list(read_lines(options.target))}
    print("| Pairs | Text | First run | Its memory | Later runs | Their memory | Cache |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for suffix, lines in sides.items():
                (folder / f"train.{suffix}").write_bytes(as_bytes(lines) * copies)
                (folder / f"valid.{suffix}").write_bytes(as_bytes(islice(lines, 100)))
            runs = [until_first_update(folder, run) for run in ("first", "later")]
            text, cache = (
                f"{sum(path.stat().st_size for path in folder.glob(pattern)) / 2**20:,.0f} MB"
                for pattern in ("train.*", "cache/*/*")
            )
            figures = " | ".join(f"{seconds:.1f} s | {peak:,.0f} MB" for seconds, peak in runs)
            print(f"| {len(sides['src']) * copies:,} | {text} | {figures} | {cache} |", flush=True)


if __name__ == "__main__":
    main()

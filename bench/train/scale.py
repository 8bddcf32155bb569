"""Time and peak memory of `eal train` up to its first update, on a corpus and on ten times that.

python -m bench.train.scale SOURCE TARGET
"""

import argparse
import os
import tempfile
from itertools import islice
from pathlib import Path

from bench.common import EAL, Cost, measure, table, write_lines
from eal_nmt.data.formats.lines import read_lines

_TRAIN = (
    "train --train train.src train.tgt --valid valid.src valid.tgt --device cpu "
    "--preset tiny --set data.subwords=32000 --eal-warmup 0"
)


def until_first_update(folder: Path, run: str) -> Cost:
    def has_started() -> bool:
        return b"EAL starts at update 1" in (folder / "log").read_bytes()

    command = [*EAL, *_TRAIN.split(), "--out", run]
    return measure(command, folder, threads=os.cpu_count() or 1, until=has_started)


def row(source: Path, target: Path, copies: int, folder: Path) -> list[str]:
    for suffix, path in ("src", source), ("tgt", target):
        copied = (line for _ in range(copies) for line in read_lines(path))
        write_lines(folder / f"train.{suffix}", copied)
        write_lines(folder / f"valid.{suffix}", islice(read_lines(path), 100))

    def size_of(pattern: str) -> str:
        return f"{sum(path.stat().st_size for path in folder.glob(pattern)) / 2**20:,.0f} MB"

    cells = [f"{copies * sum(1 for _ in read_lines(source)):,}", size_of("train.*")]
    for run in ("first", "later"):
        cost = until_first_update(folder, run)
        cells += [f"{cost.wall_seconds:.1f} s", f"{cost.megabytes:,.0f} MB"]
    return [*cells, size_of("cache/**/*")]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("source", "target"):
        parser.add_argument(name, type=Path)
    options, rows = parser.parse_args(argv), []
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(row(options.source, options.target, copies, Path(folder)))
    header = "Pairs", "Text", "First run", "Its memory", "Later runs", "Their memory", "Cache"
    print(table(header, rows, text_columns=0))


if __name__ == "__main__":
    main()

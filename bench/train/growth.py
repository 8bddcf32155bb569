"""Time and peak memory of the commands that stream, on a corpus and on ten times that.

python -m bench.train.growth RUN SOURCE TARGET
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from bench.common import EAL, measure, table, write_lines
from eal_nmt.data.formats.lines import read_lines

_TRANSLATED = 2000  # lines, since the search is slow


def write_inputs(source: Path, target: Path, copies: int, folder: Path) -> None:
    def copied(path: Path, count: int | None = None) -> Iterator[str]:
        # Each copy starts with another word, so that no cache can serve it.
        for word in "abcdefghij"[:copies]:
            yield from (f"{word} {line}" for line in islice(read_lines(path), count))

    write_lines(folder / "source", copied(source))
    write_lines(folder / "target", copied(target))
    write_lines(folder / "few", copied(source, _TRANSLATED))
    lengths = (len(line.split()) - 1 for line in copied(source))
    write_lines(folder / "links", (" ".join(f"{i}-{i}" for i in range(n)) for n in lengths))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "target"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args(argv)
    commands = {
        "score": ["source", "target"],
        "aer": ["links", "links"],
        "check": ["source", "target"],
        "translate": [options.run.resolve(), "--input=few", "--beam=1", "--device=cpu"],
    }
    rows = {name: [f"`{name}`"] for name in commands}
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(options.source, options.target, copies, Path(folder))
            for name, arguments in commands.items():
                cost = measure([*EAL, name, *arguments], Path(folder))
                rows[name] += [f"{cost.cpu_seconds:.1f} s", f"{cost.megabytes:,.0f} MB"]
    header = "Command", "CPU time", "Memory", "At ten times: CPU time", "Memory"
    print(table(header, rows.values()))


if __name__ == "__main__":
    main()

"""The manual's recipe for filtering, run as it is written on a corpus with noise put in.

python -m bench.quality.encoder_filter SOURCE TARGET [--other-language FILE]
"""

import argparse
import json
import random
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from bench.common import EAL, ROOT, table, write_lines
from eal_nmt.data.formats.lines import read_lines

_COPIES = (lambda line: f"{line[:-1]} {line[-1]}", "{} (1)".format, str.lower)


def recipe() -> str:
    manual = (ROOT / "docs/alignment.md").read_text()
    [commands] = re.findall(r"## A score for each pair\s+```sh\n(.*?)```", manual, re.DOTALL)
    return commands


def with_noise(rows: list[tuple[str, ...]]) -> dict[tuple[str, str], str]:
    """Give each pair's kind: a tenth are mismatched, and a twentieth each of the other noises."""
    kinds = {}
    for number, (source, target, *others) in enumerate(rows):
        if number % 10 == 0:
            kinds[source, rows[number - 10][1]] = "mismatched"
        elif number % 20 == 1:
            kinds[source, _COPIES[number % 3](source)] = "near copy"
        elif number % 20 == 11 and others:
            kinds[source, others[0]] = "other language"
        else:
            kinds[source, target] = "clean"
    return kinds


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs=2, type=Path, metavar="FILE")
    parser.add_argument("--other-language", type=Path, help="the targets in a third language")
    parser.add_argument("--pairs", type=int, default=1000)
    options = parser.parse_args(argv)
    paths = filter(None, [*options.files, options.other_language])
    rows = [row for row in zip(*map(read_lines, paths), strict=True) if all(row)]
    rows = [row for row in rows if "\t" not in "".join(row)]
    kinds = with_noise(random.Random(0).sample(rows, min(options.pairs, len(rows))))
    with tempfile.TemporaryDirectory() as folder:
        write_lines(Path(folder, "noisy.tsv"), map("\t".join, kinds))
        script = f'eal() {{ {shlex.join(EAL)} "$@"; }}\n{recipe()}'
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=folder, check=True)
        records = map(json.loads, read_lines(Path(folder, "clean.jsonl")))
        clean = {(record["source"], record["target"]) for record in records}
    cells = []
    for kind in sorted(set(kinds.values())):
        dropped = [pair not in clean for pair in kinds if kinds[pair] == kind]
        cells.append([kind, str(len(dropped)), f"{sum(dropped) / len(dropped):.1%}"])
    print(table(["Pairs", "Count", "Dropped"], cells))


if __name__ == "__main__":
    main()

"""What a second run and a reverse run add to a run's BLEU.

python -m bench.quality.ensemble RUN SOURCE REFERENCE [--second RUN] [--reverse RUN]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import eal_nmt
from bench.common import table
from eal_nmt.bleu import PairedBootstrap
from eal_nmt.data.formats.lines import read_lines


def translate(runs: Any, source: Path, **options: Any) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        eal_nmt.translate(runs, source, Path(folder, "out"), **options)
        return list(read_lines(Path(folder, "out")))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "reference", "--second", "--reverse"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--weights", type=float, nargs="+", default=[0.25, 0.5, 1.0])
    options = parser.parse_args(argv)
    run, source, references = options.run, options.source, list(read_lines(options.reference))
    alone, others = translate(run, source), {}
    if options.second:
        others["The second run"] = translate(options.second, source)
        others["Their ensemble"] = translate([run, options.second], source)
    if options.reverse:
        for weight in options.weights:
            texts = translate(run, source, reverse_model=options.reverse, reverse_weight=weight)
            others[f"With the reverse run at weight {weight}"] = texts
    bootstrap = PairedBootstrap(references, "auto")
    baseline = bootstrap.resample(alone)
    rows = [["The run", f"{baseline.bleu:.2f}", ""]]
    for label, texts in others.items():
        other = bootstrap.resample(texts)
        gain = f"{other.bleu - baseline.bleu:+.2f} ({other.p_value(baseline):.3f})"
        rows.append([label, f"{other.bleu:.2f}", gain])
    print(table(["", "BLEU", "Over the run (p)"], rows))


if __name__ == "__main__":
    main()

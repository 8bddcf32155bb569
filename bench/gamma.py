"""Draw BLEU and AER over γ, for the arms named gamma-* of an `eal compare` with --gold.

python -m bench.gamma FOLDER PICTURE.png
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from eal_nmt.runs.comparison import ComparisonFolder, Summary


def draw(summary: Summary) -> Figure:
    header, *rows = summary.tables[0].cells
    rows = [row for row in rows if row[0].startswith("gamma-")]
    gammas = [summary.arms[row[0]][0]["settings"]["eal.gamma"] for row in rows]
    figure = Figure((8, 2.8), layout="constrained")
    titles = {"BLEU": "BLEU, higher is better", "AER": "AER, lower is better"}
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        means = [float(row[header.index(column)].split()[0]) for row in rows]
        axes.plot(gammas, means, "o-")
        for gamma, mean in zip(gammas, means, strict=True):
            axes.annotate(
                f"{mean:.1f}", (gamma, mean), (0, 6), "data", "offset points", ha="center"
            )
        # Wide enough that a seed's noise looks like noise.
        axes.set(title=title, xlabel="γ", ylim=(max(0, min(means) - 3), max(means) + 3))
        axes.grid(alpha=0.3)
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args(argv)
    summary = ComparisonFolder(options.folder).summary()
    if not summary.tables or "AER" not in summary.tables[0].cells[0]:
        parser.error(f"{options.folder} has no AER: give `eal compare` its --gold")
    draw(summary).savefig(options.picture, dpi=110)


if __name__ == "__main__":
    main()

"""Draws the table and the plot of a result file: `python -m bench.op.report FILE.json`."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bench.op.targets import targets
from bench.targets import ratio, targets_table

Row = dict[str, Any]
_COLOURS = {
    "ours": "#0072b2", "option": "#56b4e9", "eager": "#e69f00", "compiled": "#009e73",
    "compiled chunks": "#009e73", "copy": "#777777",
}  # fmt: skip
_LIBRARY_COLOUR = "#cc79a7"


def table(results: dict[str, Any]) -> str:
    machine = results["machine"]
    lines = [
        f"# {_title(results)}",
        "",
        f"{machine['hardware']}; {machine['dtypes']}; {machine['versions']}.",
        "",
        targets_table([target.as_json() for target in targets(results)]),
        "",
        "| Shape | Contender | Wall µs | IQR µs | Kernel µs | Python | Peak MB | Speed-up |",
        "|---|---|--:|--:|--:|--:|--:|--:|",
    ]
    for shape, rows in _by_shape(results).items():
        eager = min((row["wall_us"] for row in rows if row["kind"] == "eager"), default=None)
        for row in rows:
            speed_up = ratio(eager, row["wall_us"])
            cells = (
                f"`{shape}`: {row['size']}" if row is rows[0] else "",
                f"**{_label(row)}**" if row["kind"] == "ours" else _label(row),
                *(f"{row[key]:,.0f}" for key in ("wall_us", "iqr_us", "kernel_us")),
                f"{max(0.0, 1 - row['kernel_us'] / row['wall_us']):.0%}",
                f"{row['peak_mb']:,.1f}",
                "" if speed_up is None else f"{speed_up:.2f}",
            )
            lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "Speed-ups are on the shape's fastest eager baseline."]
    return "\n".join([*lines, *(f"\n{note}" for note in results["notes"])]) + "\n"


def plot(results: dict[str, Any]) -> Figure:
    shapes = _by_shape(results)
    columns = 2 if len(shapes) > 1 else 1
    lines = max(1, -(-len(shapes) // columns))
    most_rows = max(map(len, shapes.values()), default=1)
    figure = Figure(
        figsize=(5.5 * columns, (0.5 + 0.25 * most_rows) * lines + 1), layout="constrained"
    )
    for index, (shape, rows) in enumerate(shapes.items(), start=1):
        axes = figure.add_subplot(lines, columns, index)
        labels = [_label(row) for row in rows]
        colours = [_COLOURS.get(row["kind"], _LIBRARY_COLOUR) for row in rows]
        walls = [row["wall_us"] / 1e3 for row in rows]
        kernels = [min(row["kernel_us"], row["wall_us"]) / 1e3 for row in rows]
        bars = axes.barh(labels, walls, color=colours, alpha=0.35)
        axes.barh(labels, kernels, color=colours)
        axes.bar_label(
            bars,
            [f"{wall:.3g}" if wall < 100 else f"{wall:,.0f}" for wall in walls],
            padding=3,
            fontsize=8,
        )
        axes.set_title(f"{shape}: {rows[0]['size']}", fontsize=10, loc="left")
        axes.set_xlim(0, max(walls) * 1.12)
        axes.set_xlabel("ms", loc="right", labelpad=0)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{_title(results)}\n{results['machine']['hardware']}")
    legend = [Patch(color="0.3", label="kernels"), Patch(color="0.3", alpha=0.35, label="Python")]
    figure.legend(handles=legend, loc="outside lower center", ncols=2, frameon=False)
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.op.report", description=__doc__)
    parser.add_argument("results", type=Path, help="the .md and .png are written beside it")
    path = parser.parse_args(arguments).results
    if not path.is_file():
        parser.error(f"{path} is not a file")
    results = json.loads(path.read_text(encoding="utf-8"))
    text = table(results)
    print(text)
    path.with_suffix(".md").write_text(text, encoding="utf-8")
    plot(results).savefig(path.with_suffix(".png"), dpi=90)
    print(f"Wrote {path.with_suffix('')}.md and .png beside the JSON.", file=sys.stderr)


def _by_shape(results: dict[str, Any]) -> dict[str, list[Row]]:
    shapes: dict[str, list[Row]] = {}
    for row in results["rows"]:
        shapes.setdefault(row["shape"], []).append(row)
    return shapes


def _label(row: Row) -> str:
    names = {
        "ours": "ours: {}",
        "option": "ours with {}",
        "compiled": "{}, compiled",
        "compiled chunks": "{}, compiled",
        "copy": "a plain {}",
    }
    return names.get(row["kind"], "{}").format(row["name"])


def _title(results: dict[str, Any]) -> str:
    return f"The {results['op']}, forward and backward"


if __name__ == "__main__":
    main()

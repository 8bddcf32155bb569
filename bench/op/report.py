"""Draws the table and the plot of a result file: `python -m bench.op.report FILE.json`."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench import common
from bench.common import Comparison

Row = dict[str, Any]
_BASELINE_KINDS = {
    "eager": "eager code", "compiled": "compiled code",
    "compiled chunks": "code compiled over chunks", "torch chunks": "torch's chunked loss",
    "liger": "Liger-Kernel", "cut": "Cut Cross-Entropy", "copy": "a plain copy",
}  # fmt: skip
_COLOURS = {
    "ours": "#0072b2", "option": "#56b4e9", "eager": "#e69f00", "compiled": "#009e73",
    "compiled chunks": "#009e73", "copy": "#777777",
}  # fmt: skip
_LIBRARY_COLOUR = "#cc79a7"


def comparisons(results: dict[str, Any]) -> Iterator[Comparison]:
    """Put the backend that `auto` takes beside the best baseline of each kind."""
    auto = results["machine"]["auto"]
    for shape, rows in _by_shape(results).items():
        for ours in (row for row in rows if (row["kind"], row["name"]) == ("ours", auto)):
            for kind, words in _BASELINE_KINDS.items():
                if wall := _least(rows, kind, "wall_us"):
                    yield Comparison(f"`{shape}` against {words}, µs", ours["wall_us"], wall)
            if peak := _least(rows, "eager", "peak_mb"):
                yield Comparison(f"`{shape}` against eager code, peak MB", ours["peak_mb"], peak)


def table(results: dict[str, Any]) -> str:
    machine, lines = results["machine"], []
    for shape, rows in _by_shape(results).items():
        eager = _least(rows, "eager", "wall_us")
        for row in rows:
            cells = (
                f"`{shape}`: {row['size']}" if row is rows[0] else "",
                f"**{_label(row)}**" if row["kind"] == "ours" else _label(row),
                *(f"{row[key]:,.0f}" for key in ("wall_us", "iqr_us", "kernel_us")),
                f"{max(0.0, 1 - row['kernel_us'] / row['wall_us']):.0%}",
                f"{row['peak_mb']:,.1f}",
                f"{eager / row['wall_us']:.2f}" if eager else "",
            )
            lines.append(cells)
    header = "Shape", "Contender", "Wall µs", "IQR µs", "Kernel µs", "Python", "Peak MB", "Speed-up"
    parts = [
        f"# {_title(results)}",
        f"{machine['hardware']}; {machine['dtypes']}; {machine['versions']}.",
        f"Ours is the `{machine['auto']}` backend, and a baseline is the best of its kind.",
        common.comparisons_table(comparisons(results)),
        common.table(header, lines, text_columns=2),
        "Speed-ups are on the shape's fastest eager baseline.",
    ]
    return "\n\n".join([*parts, *results["notes"]]) + "\n"


def plot(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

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
        texts = [f"{wall:.3g}" if wall < 100 else f"{wall:,.0f}" for wall in walls]
        axes.bar_label(bars, texts, padding=3, fontsize=8)
        axes.set_title(f"{shape}: {rows[0]['size']}", fontsize=10, loc="left")
        axes.set_xlim(0, max(walls) * 1.12)
        axes.set_xlabel("ms", loc="right", labelpad=0)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{_title(results)}\n{results['machine']['hardware']}")
    legend = [Patch(color="0.3", label="kernels"), Patch(color="0.3", alpha=0.35, label="Python")]
    figure.legend(handles=legend, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=90)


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
    plot(results, path.with_suffix(".png"))
    print(f"Wrote {path.with_suffix('')}.md and .png beside the JSON.", file=sys.stderr)


def _by_shape(results: dict[str, Any]) -> dict[str, list[Row]]:
    shapes: dict[str, list[Row]] = {}
    for row in results["rows"]:
        shapes.setdefault(row["shape"], []).append(row)
    return shapes


def _least(rows: list[Row], kind: str, key: str) -> float | None:
    return min((row[key] for row in rows if row["kind"] == kind), default=None)


def _label(row: Row) -> str:
    if row["kind"].startswith("compiled"):
        return f"{row['name']}, compiled"
    prefixes = {"ours": "ours: ", "option": "ours with ", "copy": "a plain "}
    return prefixes.get(row["kind"], "") + row["name"]


def _title(results: dict[str, Any]) -> str:
    return f"The {results['op']}, forward and backward"


if __name__ == "__main__":
    main()

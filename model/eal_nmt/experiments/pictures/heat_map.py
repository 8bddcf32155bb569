"""A heat map of one sentence pair, with its links and its gold links marked."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from eal_nmt.data.links import Links
from eal_nmt.experiments.pictures.drawing import label
from eal_nmt.system.errors import UserError

MOST_WORDS = 200
_CELL_INCHES = 0.24
_GOLD = "#d95f02"


def heat_map(
    source: Sequence[str],
    target: Sequence[str],
    links: Links,
    weights: np.ndarray | None = None,
    shows: str = "",
    gold: tuple[Links, Links] | None = None,
) -> Figure:
    """Draw source words down and target words across.

    `weights` are [source words, target words], and `shows` says what they are. `gold` is the sure
    and the allowed links.
    """
    if not 0 < min(len(source), len(target)) <= max(len(source), len(target)) <= MOST_WORDS:
        raise UserError(
            f"a picture takes from 1 to {MOST_WORDS} words on each side, and this pair has "
            f"{len(source):,} and {len(target):,}."
        )
    figure = Figure((_CELL_INCHES * len(target), _CELL_INCHES * len(source)))
    axes = figure.add_axes((0, 0, 1, 1))
    shades = np.zeros((len(source), len(target))) if weights is None else weights
    image = axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for axis, words, rotation in ((axes.xaxis, target, 90), (axes.yaxis, source, 0)):
        axis.set_ticks(range(len(words)), list(map(label, words)), rotation=rotation)
        axis.set_ticks(np.arange(len(words)) - 0.5, minor=True)
    axes.grid(which="minor", color="#dddddd", linewidth=0.5)
    axes.tick_params(which="both", length=0, labelsize=9, labeltop=True, labelbottom=False)

    rows, columns = np.array(sorted(links)).reshape(-1, 2).T
    [dots] = axes.plot(columns, rows, "o", color="black", markeredgecolor="white", label="link")
    keys: list[Line2D | Rectangle] = [dots]
    if gold is not None:
        sure, allowed = gold
        for name, line, cells in (("sure", "-", sure), ("possible", ":", allowed - sure)):
            frame = partial(Rectangle, fill=False, edgecolor=_GOLD, linestyle=line, linewidth=1.4)
            keys.append(frame((0, 0), 1, 1, label=f"gold, {name}"))
            for i, j in sorted(cells):
                axes.add_patch(frame((j - 0.42, i - 0.42), 0.84, 0.84, zorder=3))
    axes.legend(
        handles=keys, loc="upper left", bbox_to_anchor=(0, 0), ncols=3, frameon=False, fontsize=9
    )
    if weights is not None:
        bar = figure.add_axes((1 + 0.5 / len(target), 0, 0.5 / len(target), 1))
        figure.colorbar(image, bar, ticks=[0, 1], label=shows)
    return figure

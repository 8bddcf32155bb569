"""The report's curves, and the paper's Figure 2."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from eal_nmt.experiments.pictures.drawing import label
from eal_nmt.experiments.report.findings import Findings, Subject

_WORD_PAIRS = 12


def curve(subjects: Sequence[Subject], keys: dict[str, str], title: str) -> Figure:
    """Draw each of the log's `keys` under its name: the mean over seeds, and their range."""
    figure = Figure((6.2, 3.8))
    axes, settled = figure.add_subplot(), []
    series = [(subject, key) for subject in subjects for key in keys]
    for number, (subject, key) in enumerate(series):
        if not (by_update := subject.series(key)):
            continue
        updates, values = zip(*sorted(by_update.items()), strict=True)
        means, colour = list(map(fmean, values)), f"C{number}"
        name = label(subject.name) if len(subjects) > 1 else keys[key]
        # The second pass's loss lies almost on the first's.
        line = ":" if key == "eal_loss" else "-"
        style = f".{line}" if len(updates) < 40 else line
        # A run is the start of a longer one with the same settings, which would cover it.
        axes.plot(updates, means, style, color=colour, label=name, zorder=2 + 1 / (1 + updates[-1]))
        lows, highs = list(map(min, values)), list(map(max, values))
        axes.fill_between(updates, lows, highs, color=colour, alpha=0.2)
        settled += [value for at in updates if 8 * at >= updates[-1] for value in by_update[at]]
    starts = {s.settings["eal.warmup"] for s in subjects if s.series("eal_loss")}
    for number, start in enumerate(sorted(starts)):
        axes.axvline(start, color="grey", linestyle="--", label=None if number else "EAL starts")
    if settled and max(settled) > min(settled):
        # The first updates would otherwise take the whole height, and hide the arms' differences.
        margin = (max(settled) - min(settled)) / 10
        axes.set_ylim(min(settled) - margin, max(settled) + margin)
    axes.set(xlabel="update", title=title)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure


def word_pairs(examined: dict[str, Findings], arms: list[str]) -> Figure:
    """Draw the most often linked pairs, and the means of all linked and of random pairs."""
    first, *others = (findings.aligned for findings in examined.values())
    pairs = [pair for pair in first if all(pair in other for other in others)][:_WORD_PAIRS]
    names = [f"{label(source)} – {label(target)}" for source, target in pairs]
    names += ["all linked pairs", "random pairs"]
    figure = Figure((6.2, 0.3 * len(names) + 0.6))
    axes = figure.add_subplot()
    for place, (name, findings) in enumerate(examined.items()):
        values = [*(findings.aligned[pair] for pair in pairs), *findings.means()]
        rows = np.arange(len(names)) + 0.5 * ((place + 0.5) / len(examined) - 0.5)
        axes.plot(values, rows, "o", color=f"C{arms.index(name)}", label=label(name))
    axes.axhline(len(pairs) - 0.5, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="(1 + cosine) / 2", ylim=(len(names) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    if len(examined) > 1:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure

"""The report's curves, and the paper's Figure 2."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from eal_nmt.experiments.pictures.drawing import label
from eal_nmt.experiments.report.findings import Findings
from eal_nmt.experiments.report.subjects import Subject

_WORD_PAIRS = 12


def curve(subjects: Sequence[Subject], keys: dict[str, str], title: str) -> Figure:
    """Draw each of the log's `keys` under its name: the mean over seeds, and their range."""
    figure = Figure((6.2, 3.8))
    axes, settled = figure.add_subplot(), []
    series = [(subject, key) for subject in subjects for key in keys]
    for number, (subject, key) in enumerate(series):
        by_update: dict[int, list[float]] = {}
        for row in (row for log in subject.curves for row in log if row.get(key) is not None):
            by_update.setdefault(row["update"], []).append(row[key])
        if not by_update:
            continue
        updates, values = zip(*sorted(by_update.items()), strict=True)
        means, colour = list(map(fmean, values)), f"C{number}"
        name = label(subject.name) if len(subjects) > 1 else keys[key]
        # The second pass's loss lies almost on the first's.
        line = ":" if key == "eal_loss" else "-"
        style = f".{line}" if len(updates) < 40 else line
        # A run is the start of a longer one with the same settings, which would cover it.
        axes.plot(updates, means, style, color=colour, label=name, zorder=2 + 1 / (1 + updates[-1]))
        axes.fill_between(
            updates, [*map(min, values)], [*map(max, values)], color=colour, alpha=0.2
        )
        settled += [value for at in updates if 8 * at >= updates[-1] for value in by_update[at]]
    starts = {s.settings["eal.warmup"] for s in subjects if _reaches_eal(s)}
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


def _reaches_eal(subject: Subject) -> bool:
    return any("eal_loss" in row for log in subject.curves for row in log)


def word_pairs(examined: Sequence[tuple[int, str, Findings]]) -> Figure:
    """Draw the most often linked pairs, and the means of all linked and of random pairs."""
    pairs = [
        p for p in examined[0][2].aligned if all(p in findings.aligned for *_, findings in examined)
    ]
    pairs = pairs[:_WORD_PAIRS]
    names = [f"{label(source)} – {label(target)}" for source, target in pairs]
    names += ["all linked pairs", "random pairs"]
    figure = Figure((6.2, 0.3 * len(names) + 0.6))
    axes = figure.add_subplot()
    for place, (number, name, findings) in enumerate(examined):
        values = [
            *map(findings.aligned.get, pairs),
            fmean(findings.aligned.values()),
            fmean(findings.random),
        ]
        rows = np.arange(len(names)) + 0.5 * ((place + 0.5) / len(examined) - 0.5)
        axes.plot(np.array(values), rows, "o", color=f"C{number}", label=label(name))
    axes.axhline(len(pairs) - 0.5, color="grey", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="(1 + cosine) / 2", ylim=(len(names) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    if len(examined) > 1:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure

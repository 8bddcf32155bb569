"""Turns the races' results into tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bench import common
from bench.common import Comparison
from bench.train.plan import DEFAULT
from bench.train.race import Result

_BASELINES = ("Hugging Face", "eole", "C++ Marian")


@dataclass
class Section:
    """All results on one workload."""

    preset: str
    job: str
    tokens: int  # real target tokens of one run through the workload
    batches: int
    settings: dict[str, Any]
    results: list[Result] = field(default_factory=list)

    def milliseconds(self, family: str) -> float | None:
        """Return a batch's time in the family's fastest configuration."""
        medians = [r.median for r in self.results if r.family == family and r.status == "ok"]
        return 1000 * min(medians) / self.batches if medians else None

    def megabytes(self, family: str) -> float | None:
        """Return the peak of the family's leanest configuration, which only a GPU reports."""
        facts = [result.facts for result in self.results if result.family == family]
        return min((f["peak_bytes"] / 2**20 for f in facts if "peak_bytes" in f), default=None)


def comparisons(sections: list[Section]) -> Iterator[Comparison]:
    pairs = [*(("ours", baseline) for baseline in _BASELINES), (DEFAULT, "Hugging Face")]
    for section in sections:
        for unit, figure_of in ("ms a batch", section.milliseconds), ("peak MB", section.megabytes):
            for ours, baseline in pairs:
                if (first := figure_of(ours)) and (second := figure_of(baseline)):
                    name = f"{section.preset}, {section.job}: {ours} against {baseline}, {unit}"
                    yield Comparison(name, first, second)


def _row(section: Section, result: Result) -> list[str]:
    if result.status != "ok":
        return [result.name, f"{result.status}: {result.note}", "", "", "", ""]
    milliseconds = 1000 * result.median / section.batches
    spread = (max(result.seconds) - min(result.seconds)) / result.median
    note, speed = result.note, f"{section.tokens / result.median:,.0f}"
    if result.family.startswith("op, "):
        update, speed = section.milliseconds("ours, EAL"), ""
        note = f"{milliseconds / update:.2%} of our EAL update" if update else note
    peak = f"{result.facts['peak_bytes'] / 2**30:.2f}" if "peak_bytes" in result.facts else ""
    return [result.name, note, speed, f"{milliseconds:,.3f}", f"{spread:.0%}", peak]


def tables(sections: list[Section]) -> str:
    rows = []
    for section in sections:
        rows.append([f"**{section.preset}: {section.job}**", "", "", "", "", ""])
        rows += [_row(section, result) for result in section.results]
    header = "", "Note", "Tokens/s", "ms a batch", "Spread", "Peak GiB"
    details = common.table(header, rows, text_columns=2)
    return f"{details}\n\n{common.comparisons_table(comparisons(sections))}"

"""A figure beside the bound that it should meet. Every benchmark reports its verdicts this way."""

import operator
from typing import Any, NamedTuple

_RELATIONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}


class Target(NamedTuple):
    claim: str
    bound: float | None  # None for a figure that is only reported
    value: float | None  # None if this run lacks a figure that it needs
    relation: str = "≥"

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "unmeasured"
        if self.bound is None:
            return "no target"
        return "met" if _RELATIONS[self.relation](self.value, self.bound) else "MISSED"

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"verdict": self.verdict}


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or denominator is None else numerator / denominator


def targets_table(targets: list[dict[str, Any]]) -> str:
    """Return a Markdown table of targets in their JSON form."""
    lines = ["| Target | Bound | Measured | |", "|---|--:|--:|---|"]
    for target in targets:
        bound = "" if target["bound"] is None else f"{target['relation']} {target['bound']}"
        value = "" if target["value"] is None else f"{target['value']:.2f}"
        lines.append(f"| {target['claim']} | {bound} | {value} | {target['verdict']} |")
    return "\n".join(lines)

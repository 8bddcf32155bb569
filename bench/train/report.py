"""Turns the races' results into targets met or missed, a table and JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from bench.train.plan import EVEN_DECODING
from bench.train.race import Result

_PLAIN_AGAINST_PEERS = {"tiny": 1.5, "small": 1.1}
_EAL_AGAINST_PLAIN = 2.05
_BEAM_AGAINST_GENERATE = 2.0


@dataclass
class Section:
    """All results on one workload."""

    preset: str
    job: str
    tokens: int  # real target tokens of one run through the workload
    batches: int
    settings: dict[str, Any]
    results: list[Result] = field(default_factory=list)

    def fastest(self, *families: str) -> Result | None:
        sound = [r for r in self.results if r.family in families and r.status == "ok"]
        return min(sound, key=lambda result: result.median, default=None)


class Comparison(NamedTuple):
    claim: str
    ratio: float | None  # None if a side has no time
    bound: float | None  # None if there is no target
    at_most: bool = False

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "not measured"
        if self.bound is None:
            return "no target"
        met = self.ratio <= self.bound if self.at_most else self.ratio >= self.bound
        return "met" if met else "MISSED"


def _ratio(first: Result | None, second: Result | None) -> float | None:
    return first.median / second.median if first and second else None


def comparisons(section: Section, gpu: bool) -> list[Comparison]:
    ours, hugging_face = section.fastest("ours"), section.fastest("Hugging Face")
    if section.job != "training":
        bound = None if section.job == EVEN_DECODING else _BEAM_AGAINST_GENERATE
        return [Comparison("our speed / generate's", _ratio(hugging_face, ours), bound)]
    eal = section.fastest("ours, EAL")
    peer = section.fastest("Hugging Face", "Hugging Face compiled", "eole")
    found = [
        Comparison(
            f"our speed / fastest peer's ({peer.family if peer else 'none'})",
            _ratio(peer, ours),
            None if gpu else _PLAIN_AGAINST_PEERS.get(section.preset),
        ),
        Comparison("EAL's time / our plain time", _ratio(eal, ours), _EAL_AGAINST_PLAIN, True),
    ]
    if gpu:
        claim = "EAL's time / uncompiled Hugging Face's plain time"
        found.append(Comparison(claim, _ratio(eal, hugging_face), 1.0, True))
    return found


def _op_share(section: Section, result: Result) -> float | None:
    timed_op = result.family.startswith("op, ") and result.status == "ok"
    return _ratio(result, section.fastest("ours, EAL")) if timed_op else None


def _result_row(section: Section, result: Result) -> list[str]:
    if result.status != "ok":
        return [result.name, "", "", "", f"{result.status}: {result.note}"]
    milliseconds = f"{1000 * result.median / section.batches:,.3f}"
    spread = f"{(max(result.seconds) - min(result.seconds)) / result.median:.0%}"
    if result.family.startswith("op, "):
        share = _op_share(section, result)
        note = "" if share is None else f"{share:.2%} of our EAL update"
        return [result.name, "", milliseconds, spread, note]
    return [
        result.name,
        f"{section.tokens / result.median:,.0f}",
        milliseconds,
        spread,
        result.note,
    ]


def _comparison_row(comparison: Comparison) -> list[str]:
    outcome = comparison.verdict
    if comparison.bound is not None:
        outcome += f": target {'<=' if comparison.at_most else '>='} {comparison.bound}x"
    ratio = "" if comparison.ratio is None else f"{comparison.ratio:.3f}x"
    return [comparison.claim, ratio, "", "", outcome]


def table(sections: list[Section], gpu: bool) -> str:
    """Return one Markdown table."""
    rows = [["", "Tokens/s", "ms a batch", "Spread", ""]]
    for section in sections:
        rows.append([f"**{section.preset}: {section.job}**", "", "", "", ""])
        rows += [_result_row(section, result) for result in section.results]
        rows += map(_comparison_row, comparisons(section, gpu))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:]), "---"])
    lines = []
    for name, *figures, note in rows:
        aligned = (text.rjust(width) for text, width in zip(figures, widths[1:], strict=True))
        lines.append(f"| {' | '.join([name.ljust(widths[0]), *aligned, note])} |")
    return "\n".join(lines)


def as_json(section: Section, gpu: bool) -> dict[str, Any]:
    record = asdict(section)
    for result, entry in zip(section.results, record["results"], strict=True):
        if (share := _op_share(section, result)) is not None:
            entry["share_of_eal_update"] = share
        elif result.status == "ok":
            entry["tokens_per_second"] = section.tokens / result.median
    found = [c._asdict() | {"verdict": c.verdict} for c in comparisons(section, gpu)]
    return record | {"comparisons": found}

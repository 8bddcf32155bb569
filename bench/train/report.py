"""Turns the races' results into targets met or missed, a table and JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from bench.train.plan import EVEN_DECODING
from bench.train.race import Result

_RIVALS = ("Hugging Face", "Hugging Face compiled", "eole", "C++ Marian")
_PLAIN_AGAINST_RIVALS = {"tiny": 1.6, "small": 1.1}  # on a CPU
_EAL_AGAINST_PLAIN = 1.95  # on a CPU
_EAL_AGAINST_HUGGING_FACE = {"base": 1.0}  # on a GPU, in time and in memory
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

    def least_memory(self, family: str) -> int | None:
        facts = [result.facts for result in self.results if result.family == family]
        return min((f["peak_bytes"] for f in facts if "peak_bytes" in f), default=None)


class Comparison(NamedTuple):
    claim: str
    ratio: float | None  # None if a side has no figure
    bound: float | None  # None if there is no target
    at_most: bool = False

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "unmeasured"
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
    eal, rival = section.fastest("ours, EAL"), section.fastest(*_RIVALS)
    against_rival = f"our speed / fastest rival's ({rival.family if rival else 'none'})"
    against_plain = "EAL's time / our plain time"
    if not gpu:
        bound = _PLAIN_AGAINST_RIVALS.get(section.preset)
        return [
            Comparison(against_rival, _ratio(rival, ours), bound),
            Comparison(against_plain, _ratio(eal, ours), _EAL_AGAINST_PLAIN, True),
        ]
    bound = _EAL_AGAINST_HUGGING_FACE.get(section.preset)
    own, theirs = section.least_memory("ours, EAL"), section.least_memory("Hugging Face")
    memory = own / theirs if own and theirs else None
    plain = "uncompiled Hugging Face's plain"
    return [
        Comparison(against_rival, _ratio(rival, ours), None),
        Comparison(against_plain, _ratio(eal, ours), None, True),
        Comparison(f"EAL's time / {plain} time", _ratio(eal, hugging_face), bound, True),
        Comparison(f"EAL's peak memory / {plain} peak", memory, bound, True),
    ]


def targets(sections: list[Section], gpu: bool) -> list[dict[str, Any]]:
    """Return the comparisons that have a bound, in the form that `bench.op` gives its own."""
    return [
        {
            "claim": f"{section.preset}, {section.job}: {comparison.claim}",
            "bound": comparison.bound,
            "value": comparison.ratio,
            "relation": "≤" if comparison.at_most else "≥",
            "verdict": comparison.verdict,
        }
        for section in sections
        for comparison in comparisons(section, gpu)
        if comparison.bound is not None
    ]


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
    peak = result.facts.get("peak_bytes")
    note = "; ".join(filter(None, [peak and f"peak {peak / 2**30:.2f} GiB", result.note]))
    return [result.name, f"{section.tokens / result.median:,.0f}", milliseconds, spread, note]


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

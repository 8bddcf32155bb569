"""Turns the races' results into targets met or missed, a table and JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

from bench.targets import Target, ratio
from bench.train.plan import DEFAULT, EVEN_DECODING
from bench.train.race import Result

_BASELINES = ("Hugging Face", "Hugging Face compiled", "eole", "C++ Marian")
_PLAIN_AGAINST_BASELINES = {"tiny": 1.6, "small": 1.1}  # on a CPU
_EAL_AGAINST_PLAIN = 1.95  # on a CPU
_DEFAULT_AGAINST_HUGGING_FACE = {"tiny": 1.0, "base": 1.0}  # on a GPU, in time and in memory
_BEAM_AGAINST_GENERATE = {"cpu": 2.0, "gpu": 3.0}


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


def _ratio(first: Result | None, second: Result | None) -> float | None:
    return first.median / second.median if first and second else None


def comparisons(section: Section, gpu: bool) -> list[Target]:
    ours, hugging_face = section.fastest("ours"), section.fastest("Hugging Face")
    if section.job != "training":
        bound = _BEAM_AGAINST_GENERATE["gpu" if gpu else "cpu"]
        speed_up = _ratio(hugging_face, ours)
        judged = section.job != EVEN_DECODING
        return [Target("our speed / generate's", bound if judged else None, speed_up)]
    eal, baseline = section.fastest("ours, EAL"), section.fastest(*_BASELINES)
    plain_speed = Target(
        f"our speed / fastest baseline's ({baseline.family if baseline else 'none'})",
        None if gpu else _PLAIN_AGAINST_BASELINES.get(section.preset),
        _ratio(baseline, ours),
    )
    eal_cost = Target(
        "EAL's time / our plain time", None if gpu else _EAL_AGAINST_PLAIN, _ratio(eal, ours), "≤"
    )
    most = _DEFAULT_AGAINST_HUGGING_FACE.get(section.preset) if gpu else None
    plain = "uncompiled Hugging Face's plain"
    time = _ratio(section.fastest(DEFAULT), hugging_face)
    targets = [plain_speed, eal_cost, Target(f"our default's time / {plain} time", most, time, "≤")]
    if gpu:
        memory = ratio(section.least_memory(DEFAULT), section.least_memory("Hugging Face"))
        targets.append(Target(f"our default's peak memory / {plain} peak", most, memory, "≤"))
    return targets


def targets(sections: list[Section], gpu: bool) -> list[dict[str, Any]]:
    """Return the comparisons that have a bound."""
    return [
        target._replace(claim=f"{section.preset}, {section.job}: {target.claim}").as_json()
        for section in sections
        for target in comparisons(section, gpu)
        if target.bound is not None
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


def _comparison_row(target: Target) -> list[str]:
    outcome = target.verdict
    if target.bound is not None:
        outcome += f": target {target.relation} {target.bound}x"
    return [target.claim, "" if target.value is None else f"{target.value:.3f}x", "", "", outcome]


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
    return record | {"comparisons": [target.as_json() for target in comparisons(section, gpu)]}

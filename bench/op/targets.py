"""Judges the backend that `auto` takes, in wall time, against the best rival of each kind."""

from typing import Any, NamedTuple

from bench.op.loss_shapes import JUDGED
from bench.op.mixup_shapes import BANDWIDTH, HEADLINE


class Target(NamedTuple):
    claim: str
    bound: float
    value: float | None  # None if this run lacks a figure that it needs
    relation: str = "≥"

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "unmeasured"
        met = {
            "≥": self.value >= self.bound,
            ">": self.value > self.bound,
            "≤": self.value <= self.bound,
            "<": self.value < self.bound,
        }
        return "met" if met[self.relation] else "MISSED"


def targets(results: dict[str, Any]) -> list[Target]:
    return _loss(results) if results.get("op") == "loss" else _mixup(results)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return None if numerator is None or denominator is None else numerator / denominator


def _mixup(results: dict[str, Any]) -> list[Target]:
    auto = results["machine"]["auto"]

    def best(*kinds: str, shape: str = HEADLINE, **options: str) -> float | None:
        return _best(results, shape, *kinds, **options)

    ours, where = best("ours", name=auto), f"`{auto}` at `{HEADLINE}`"
    on_cpu = results["machine"]["device"] == "cpu"
    eager = Target(
        f"{where}: speed-up on the fastest eager rival",
        1.3 if on_cpu else 2.0,
        ratio(best("eager"), ours),
    )
    if on_cpu:
        return [eager]
    compiled = ratio(best("compiled"), ours)
    memory = ratio(best("ours", name=auto, of="peak_mb"), best("eager", "compiled", of="peak_mb"))
    bandwidth = ratio(best("copy", shape=BANDWIDTH), best("ours", name=auto, shape=BANDWIDTH))
    cuda = ratio(best("ours", name="cuda"), best("ours", name="triton"))
    return [
        eager,
        Target(f"{where}: speed-up on the fastest compiled rival", 1.5, compiled),
        Target(f"{where}: peak memory over the leanest rival's", 1.0, memory, "<"),
        Target(f"`{auto}` at `{BANDWIDTH}`: share of a copy's bandwidth", 0.75, bandwidth),
        Target(f"`cuda` at `{HEADLINE}`: time over `triton`'s", 1.2, cuda, "≤"),
    ]


def _loss(results: dict[str, Any]) -> list[Target]:
    auto, device = results["machine"]["auto"], results["machine"]["device"]

    def over_ours(shape: str, kind: str, of: str = "wall_us") -> float | None:
        ours = _best(results, shape, "ours", name=auto, of=of)
        return ratio(_best(results, shape, kind, of=of), ours)

    found = []
    for size in JUDGED[device]:
        two, one = f"{size} two_pass_loss", f"{size} linear_cross_entropy"
        compiled = f"`{two}`: speed-up on compiled code", over_ours(two, "compiled")
        found.append(Target(f"`{two}`: speed-up on eager code", 2.0, over_ours(two, "eager")))
        if device == "cpu":
            found.append(Target(compiled[0], 1.0, compiled[1], ">"))
            continue
        memory = over_ours(two, "eager", "peak_mb")
        found += [
            Target(compiled[0], 1.2, compiled[1]),
            Target(f"`{two}`: eager code's peak memory over ours", 5.0, memory),
            Target(f"`{one}`: speed-up on Liger-Kernel", 1.0, over_ours(one, "library")),
        ]
    return found


def _best(
    results: dict[str, Any], shape: str, *kinds: str, name: str = "", of: str = "wall_us"
) -> float | None:
    rows = [row for row in results["rows"] if row["shape"] == shape and row["kind"] in kinds]
    return min((row[of] for row in rows if name in ("", row["name"])), default=None)

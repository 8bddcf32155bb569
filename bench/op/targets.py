"""Judges the backend that `auto` takes, in wall time, against the best baseline of each kind."""

from collections.abc import Iterator
from typing import Any

from bench.op.loss_shapes import CALLS, JUDGED, OPTIONS
from bench.op.mixup_shapes import BANDWIDTH, HEADLINE
from bench.targets import Target, ratio

_KINDS = {
    "eager": "eager code",
    "compiled": "compiled code",
    "compiled chunks": "code compiled over chunks",
    "torch chunks": "torch's chunked loss",
    "liger": "Liger-Kernel",
    "cut": "Cut Cross-Entropy",
}
# The least speed-up of each loss on each kind of baseline. With None it is only reported.
_SPEED_UPS: dict[str, dict[str, dict[str, float | None]]] = {
    "cpu": {
        "two_pass_loss": {"eager": 2.0, "compiled": 1.0, "compiled chunks": 1.0},
        "linear_cross_entropy": {
            "eager": 1.0, "compiled": 1.0, "compiled chunks": 1.0, "torch chunks": 1.0,
        },
    },
    "cuda": {
        "two_pass_loss": {"eager": 4.0, "compiled": 1.2, "compiled chunks": None},
        "linear_cross_entropy": {
            "eager": 1.5, "compiled": None, "compiled chunks": 1.0, "torch chunks": 1.0,
            "liger": 1.0, "cut": None,
        },
    },
}  # fmt: skip


def targets(results: dict[str, Any]) -> list[Target]:
    return list(_loss(results)) if results["op"] == "loss" else _mixup(results)


def _mixup(results: dict[str, Any]) -> list[Target]:
    auto = results["machine"]["auto"]

    def best(*kinds: str, shape: str = HEADLINE, **options: str) -> float | None:
        return _best(results, shape, *kinds, **options)

    ours, where = best("ours", name=auto), f"`{auto}` at `{HEADLINE}`"
    on_cpu = results["machine"]["device"] == "cpu"
    eager = Target(
        f"{where}: speed-up on the fastest eager baseline",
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
        Target(f"{where}: speed-up on the fastest compiled baseline", 1.5, compiled),
        Target(f"{where}: peak memory over the leanest baseline's", 1.0, memory, "<"),
        Target(f"`{auto}` at `{BANDWIDTH}`: share of a copy's bandwidth", 0.75, bandwidth),
        Target(f"`cuda` at `{HEADLINE}`: time over `triton`'s", 1.2, cuda, "≤"),
    ]


def _loss(results: dict[str, Any]) -> Iterator[Target]:
    auto, device = results["machine"]["auto"], results["machine"]["device"]
    timed = {row["shape"] for row in results["rows"]}

    def over_ours(shape: str, kind: str, name: str = "", of: str = "wall_us") -> float | None:
        ours = _best(results, shape, "ours", name=auto, of=of)
        return ratio(_best(results, shape, kind, name=name, of=of), ours)

    for size in JUDGED[device]:
        for call in CALLS:
            if (shape := f"{size} {call}") not in timed:
                continue
            for kind, bound in _SPEED_UPS[device][call].items():
                yield Target(
                    f"`{shape}`: speed-up on {_KINDS[kind]}", bound, over_ours(shape, kind)
                )
            if device == "cuda" and call == "two_pass_loss":
                memory = over_ours(shape, "eager", of="peak_mb")
                yield Target(f"`{shape}`: eager code's peak memory over ours", 5.0, memory)
            for option, most in OPTIONS[call].items():
                claim = f"`{shape}`: time with `{option}` over the plain call's"
                cost = over_ours(shape, "option", option)
                yield Target(claim, most if device == "cpu" else None, cost, "≤")


def _best(
    results: dict[str, Any], shape: str, *kinds: str, name: str = "", of: str = "wall_us"
) -> float | None:
    rows = [row for row in results["rows"] if row["shape"] == shape and row["kind"] in kinds]
    return min((row[of] for row in rows if name in ("", row["name"])), default=None)

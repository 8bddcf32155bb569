"""The adapter's settings."""

from dataclasses import dataclass

from eal_kernels import checks, method


@dataclass(frozen=True, kw_only=True)
class EalConfig:
    """How to mix. The defaults are the paper's.

    Attributes:
        ratio: The probability that a source word is mixed.
        gamma: The aligned target's share of a mixed word.
        layer: The decoder layer, counted from 1. The default is two thirds of the way up.
        pooling: "mean", "max" or "min" over the heads.
        prefix_length: How many tokens at the start of each source are never mixed, such as those
            of T5's "translate English to German:".
        detach: Let no gradient flow through the alignment.
        backend: As for `align_mixup`.
    """

    ratio: float = method.RATIO
    gamma: float = method.GAMMA
    layer: int | None = None
    pooling: str = method.POOLING
    prefix_length: int = 0
    detach: bool = False
    backend: str = "auto"

    def __post_init__(self) -> None:
        # The op would check these too, but only when the warm-up is over.
        checks.fraction("ratio", self.ratio)
        checks.fraction("gamma", self.gamma)
        checks.choice("pooling", self.pooling, method.POOLINGS)
        checks.choice("backend", self.backend, method.BACKENDS)
        check_whole("prefix_length", self.prefix_length, 0)
        if self.layer is not None:
            check_whole("layer", self.layer, 1)


def check_whole(name: str, value: int, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")

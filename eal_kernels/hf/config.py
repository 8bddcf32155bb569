"""The adapter's settings."""

from dataclasses import dataclass

from eal_kernels import checks, method


@dataclass(frozen=True, kw_only=True)
class EalConfig:
    """How to mix. `kl=0, gamma=0.1` is the paper's method, and `ratio=0` is R-Drop.

    Attributes:
        ratio: The probability that a source word is mixed.
        gamma: The aligned target's share of a mixed word.
        kl: The weight of the KL term between the two passes.
        layer: The decoder layer, counted from 1, or "average" for all. The default is two thirds
            of the way up.
        pooling: "mean", "max" or "min" over the heads.
        prefix_length: How many tokens at the start of each source are never mixed, whether or not
            all examples share them.
        detach: Let no gradient flow through the alignment.
        backend: As for `align_mixup`.
    """

    ratio: float = method.RATIO
    gamma: float = method.GAMMA
    kl: float = method.KL
    layer: int | str | None = None
    pooling: str = method.POOLING
    prefix_length: int = 0
    detach: bool = False
    backend: str = "auto"

    def __post_init__(self) -> None:
        # The op would check these too, but only when the warm-up is over.
        checks.fraction("ratio", self.ratio)
        checks.fraction("gamma", self.gamma)
        checks.not_negative("kl", self.kl)
        checks.choice("pooling", self.pooling, method.POOLINGS)
        checks.choice("backend", self.backend, method.BACKENDS)
        check_whole("prefix_length", self.prefix_length, 0)
        if self.layer not in (None, "average") and (type(self.layer) is not int or self.layer < 1):
            raise ValueError(f'layer must be a number from 1, or "average", not {self.layer!r}')


def check_whole(name: str, value: int, least: int) -> None:
    if type(value) is not int or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")

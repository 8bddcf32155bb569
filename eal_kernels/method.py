"""The method's settings and their defaults, for the ops, the adapter and any trainer."""

RATIO = 0.2  # the probability that a source word is mixed
GAMMA = 0.1  # the aligned target's share of a mixed word
POOLING = "mean"  # of the logits, over the heads
KL = 2.0  # the weight of the KL term between the passes. The paper has none

POOLINGS = ("mean", "max", "min")
BACKENDS = ("auto", "triton", "cuda", "torch")


def default_layer(layers: int) -> int:
    """Return the decoder layer that mixes, from 1: two thirds of the way up."""
    return round(2 * layers / 3)


def default_warmup(updates: int, kl: float) -> int:
    """Return how many of a run's updates are plain. The early start was measured only with KL."""
    return updates // (12 if kl else 4)

"""The method's settings and their defaults, for the ops, the adapter and any trainer."""

RATIO = 0.2  # the probability that a source word is mixed
GAMMA = 0.1  # the aligned target's share of a mixed word, in the paper and in the ops
TEACHING_GAMMA = 1.0  # `eal train`'s: the second pass must use the alignment, and so teaches it
POOLING = "mean"  # of the logits, over the heads
KL = 2.0  # the weight of the KL term between the passes. The paper has none
WARMUP_PARTS = 4  # the first of so many parts of a run is plain

POOLINGS = ("mean", "max", "min")
BACKENDS = ("auto", "triton", "cuda", "torch")


def default_layer(layers: int) -> int:
    """Return the decoder layer that mixes, from 1: two thirds of the way up."""
    return round(2 * layers / 3)

"""Names that have moved."""

from eal_nmt.runs.folder import TrainedModel
from eal_nmt.runs.record import Lengths

__all__ = ["Lengths", "TrainedModel"]

"""A name that has moved."""

from eal_nmt.runs.storage import write_tensors

__all__ = ["write_tensors"]

"""Beam search and its scorers, on tensors alone."""

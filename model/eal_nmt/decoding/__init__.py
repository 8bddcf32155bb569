"""Scorers, beam search and sampling, on tensors alone."""

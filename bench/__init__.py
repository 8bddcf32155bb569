"""Benchmarks of the ops and the trainer, each beside its baselines in one run."""

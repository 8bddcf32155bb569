"""Benchmarks of the op and the trainer, each beside its baselines in one run."""

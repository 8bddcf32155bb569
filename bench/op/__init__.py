"""Times `align_mixup` and the losses beside their baselines: `python -m bench.op`."""

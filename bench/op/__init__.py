"""Times `align_mixup` and the losses beside their rivals: `python -m bench.op`."""

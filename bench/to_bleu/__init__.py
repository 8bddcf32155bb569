"""Times whole training runs to a validation BLEU: `python -m bench.to_bleu`."""

"""From a model to translations, and their BLEU."""

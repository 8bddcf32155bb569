"""Scores of links, translations and exports on real corpora."""

"""Comparisons, reports and their pictures."""

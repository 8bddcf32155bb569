"""The one way from lines to their translations."""

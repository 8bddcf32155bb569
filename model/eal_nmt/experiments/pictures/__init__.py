"""Figures in which users' words stay text."""

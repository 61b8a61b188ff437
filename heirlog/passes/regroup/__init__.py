"""Reordering sums."""

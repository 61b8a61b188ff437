"""Sums of rotated values as linear maps, and products that waste no level."""

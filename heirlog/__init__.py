"""heirlog: an optimiser and checker for HEIR programs."""

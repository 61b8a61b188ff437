"""Errors, verdicts, limits, files and options."""

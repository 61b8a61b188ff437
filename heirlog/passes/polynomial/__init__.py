"""Fitting and lowering polynomials."""

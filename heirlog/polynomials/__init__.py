"""Polynomials: reading them, fitting them to functions, and turning them into arithmetic."""

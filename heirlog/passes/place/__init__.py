"""Placing relinearizations and modreduces."""

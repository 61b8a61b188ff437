"""Soufflé programs, one analysis a file."""

"""Checking, building and running programs on Lattigo, OpenFHE and SEAL."""

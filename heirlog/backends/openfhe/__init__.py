"""Making, building and running C++ for OpenFHE."""

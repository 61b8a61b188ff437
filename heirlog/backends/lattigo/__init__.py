"""Go for Lattigo: writing it, checking it, building it and running it."""

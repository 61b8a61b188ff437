"""MLIR in memory, with its reader, verifier and printer."""

"""Solvers that choose or prove. They take and return plain data, and know nothing of the IR."""

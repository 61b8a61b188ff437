"""`check` and `check --against`."""

"""Running HEIR's tools, reading their options and their code, and stepping round their faults."""

"""The passes. Each module has `run(context)`; only they change the IR."""

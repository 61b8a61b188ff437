"""The passes that reshape loops."""

"""The passes that assign levels."""

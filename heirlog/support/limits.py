"""The limits on input. docs/commands.md lists them."""

MAX_FILE_BYTES = 1 << 30
MAX_OPS = 4_000_000
MAX_NESTING = 200
MAX_ALIAS_CHARACTERS = 1 << 26
MAX_UNROLLED_OPS = 200_000
MAX_DEPTH = 1000

"""The Go that heir-translate emits for Lattigo: making it safe, checking it, building it and running it."""

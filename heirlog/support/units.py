"""Sizes and times, for a person."""


def byte_size(size: float) -> str:
    unit, factor = ("GB", 1e9) if size >= 0.9995e9 else ("MB", 1e6) if size >= 0.9995e6 else ("kB", 1e3)
    return f"{size / factor:.3g} {unit}"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"

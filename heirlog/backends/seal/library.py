"""The optional seal-python package."""

from heirlog.support.errors import HeirlogError

try:
    import seal
except ImportError:
    raise HeirlogError("this needs Microsoft SEAL", help="pip install seal-python==4.4.0") from None

__all__ = ["seal"]

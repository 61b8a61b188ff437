"""The optional seal-python package."""

from heirlog.support.errors import HeirlogError

try:
    import seal
except ImportError:
    raise HeirlogError("this needs Microsoft SEAL", help="install it with: pip install 'heirlog[seal]'") from None

__all__ = ["seal"]

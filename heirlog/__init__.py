"""heirlog: an optimiser and checker for HEIR programs. The names in `__all__` are its public interface."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Compiled",
    "Diagnostic",
    "HeirlogError",
    "Module",
    "Options",
    "Result",
    "Verdict",
    "check",
    "compare",
    "compile",
    "derive",
    "encrypted",
    "load",
    "optimise",
    "parse",
    "run",
]

if TYPE_CHECKING:
    from heirlog.api import Compiled, check, compare, compile, derive, encrypted, load, optimise, parse, run
    from heirlog.driver.pipeline import Result
    from heirlog.ir.core import Module
    from heirlog.support.errors import Diagnostic, HeirlogError
    from heirlog.support.options import Options
    from heirlog.support.verdicts import Verdict
else:

    def __getattr__(name: str) -> object:
        """Load the solvers only when they are asked for, so that each command starts with no more than it needs."""
        if name not in __all__:
            raise AttributeError(f"module 'heirlog' has no attribute '{name}'")
        return getattr(
            import_module("heirlog.support.errors" if name in ("Diagnostic", "HeirlogError") else "heirlog.api"), name
        )

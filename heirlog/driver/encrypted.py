"""A compiled program as a Python function that computes under encryption."""

import math
import threading
import weakref
from typing import Any, Self

import numpy as np

from heirlog.backends.lattigo.emitted import Go
from heirlog.backends.lattigo.serving import Server
from heirlog.driver.compiler import Compiler
from heirlog.ir import types
from heirlog.ir.arrays import held
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.running.samples import axes_mistaken
from heirlog.support.errors import HeirlogError
from heirlog.support.json_data import json_data


class Encrypted:
    """Each call encrypts its arguments, evaluates on Lattigo and decrypts, with the same keys and the same build.

    `summary`, `report` and `warnings` are those of `compile`. `seconds` is the time of the last evaluation.
    """

    def __init__(self, compiler: Compiler, threads: int) -> None:
        compilation, data = compiler.compilation, compiler.report(against_heir=False)
        self.report, self.summary, self.warnings = json_data(data), compilation.summary(data), compiler.warnings
        self.seconds: float | None = None
        go = compilation.made.lowered.emitted
        assert isinstance(go, Go)
        self._admitted, self._interface = compilation.admitted, go.interface
        cleartext = [index for index, each in enumerate(go.interface.arguments) if each.places is None]
        self._server, self._turn = Server(go, threads, cleartext), threading.Lock()
        self._finalizer = weakref.finalize(self, self._server.close)

    def __call__(self, *arguments: Any) -> Any:
        """Each argument has its elements in any shape. One result comes as an array, and several as a tuple."""
        given = self._checked(arguments)
        with self._turn:
            measured = self._server(given)
        if measured.status != "ran":
            raise HeirlogError(measured.cause)
        self.seconds = measured.median_seconds
        pairs = zip(measured.results, self._interface.results, strict=True)
        results = [held(np.reshape(flat, _shape(each.type)), each.type) for flat, each in pairs]
        return results[0] if len(results) == 1 else tuple(results)

    def _checked(self, arguments: tuple[Any, ...]) -> list[Any]:
        wanted, shaped = self._interface.arguments, []
        if len(arguments) != len(wanted):
            raise HeirlogError(f"@{self._interface.name} takes {len(wanted)} arguments, but {len(arguments)} are given")
        for data, each in zip(arguments, wanted, strict=True):
            try:
                array = np.reshape(np.asarray(data), shape := _shape(each.type))
            except (TypeError, ValueError):
                cause = f"must be an array of {math.prod(_shape(each.type))} numbers"
                raise HeirlogError(f"argument {each.name} {cause}") from None
            if cause := axes_mistaken(np.shape(data), shape):
                raise HeirlogError(f"argument {each.name} {cause}")
            if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
                raise HeirlogError(f"argument {each.name} must be finite numbers")
            shaped.append(array if shape else array.item())
        return complete_arguments(self._admitted.module, self._admitted.functions[0], shaped, 0)

    def close(self) -> None:
        """Ends the process that holds the keys."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *fault: object) -> None:
        self.close()


def _shape(type: str) -> list[int]:
    return [size or 0 for size in types.shape(type)]

"""Which functions to compare, and whether their signatures agree."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.ir.symbols import is_private, secret_arguments
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.validate.equivalence.programs import Comparand, Key


class Interfaces:
    """A secret may be written `!secret.secret<T>` on one side, and `T` that the rules find secret on the other."""

    def __init__(self, program: Comparand, original: Comparand, options: Options) -> None:
        self._program, self._original, self._options = program, original, options

    @cached_property
    def _secret_now(self) -> set[Value]:
        return Analysis(self._program.module, self._options).members("secret")

    @cached_property
    def _secret_before(self) -> set[Value]:
        return Analysis(self._original.module, self._options).members("secret")

    def missing(self) -> Iterator[Diagnostic]:
        for key, function in self._original.functions.items():
            if key not in self._program.functions and function.regions[0].ops and not is_private(function):
                message = f"@{key[-1]} is missing from {self._program.module.source.name}"
                yield Diagnostic(message, self._original.module.position(function), code="missing_function")

    def difference(self, key: Key) -> Diagnostic | None:
        new, old = self._program.functions[key], self._original.functions[key]
        message = self._mismatch(new, old)
        if message is None:
            return None
        note = Diagnostic(
            f"the original has type {old.props['function_type']}", self._original.module.position(old), "note"
        )
        return Diagnostic(f"@{key[-1]} {message}", self._program.module.position(new), code="signature", notes=(note,))

    def _may_leak(self, function: Op) -> bool:
        """Without a reveal, a result that is equal to a secret one and is public cannot depend on any secret."""
        return self._reveals and any(secret_arguments(function))

    @cached_property
    def _reveals(self) -> bool:
        return any(self._program.kinds.get(op.name) == "reveal" for op in self._program.module.walk())

    def _mismatch(self, new: Op, old: Op) -> str | None:
        now, before = (types.signature(op.props["function_type"]) for op in (new, old))
        bodies = bool(new.regions[0].ops and old.regions[0].ops)
        if _plain(now[0]) != _plain(before[0]) or _plain(now[1]) != _plain(before[1]):
            return f"has another signature, {new.props['function_type']}"
        if is_private(new) and not is_private(old):
            return "is now private"
        for index, (is_secret, was_secret) in enumerate(zip(secret_arguments(new), secret_arguments(old), strict=True)):
            reached = bodies and is_private(new)
            if was_secret and not is_secret and not (reached and new.regions[0].args[index] in self._secret_now):
                return f"takes argument {index} in public, where the original keeps it secret"
        for index, (type, old_type) in enumerate(zip(now[1], before[1], strict=True)):
            if types.is_secret(type):
                continue
            was_secret = types.is_secret(old_type)
            was_secret = was_secret or (bodies and self._may_leak(new) and _returned(old)[index] in self._secret_before)
            if was_secret and not (bodies and _returned(new)[index] in self._secret_now):
                return f"returns result {index} in public, where the original keeps it secret"
        return None


def _plain(written: Sequence[str]) -> list[str]:
    return list(map(types.plain_of, written))


def _returned(function: Op) -> list[Value]:
    return function.regions[0].ops[-1].operands

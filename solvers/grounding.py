"""Running clingo on a stratified program, which has exactly one model."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import clingo

from heirlog.solvers.interruptible import interruptibly

_LARGE_INPUT = 4_000_000


class Table(NamedTuple):
    """Facts of one predicate, as the text `p(1,"a"),p(2,"b"),`. clingo reads terms twice as fast as statements."""

    predicate: str
    arity: int
    rows: str


class _Tables(list[Table]):
    def rows(self, number: clingo.Symbol) -> Sequence[clingo.Symbol]:
        return clingo.parse_term(f"({self[number.number].rows})").arguments


class _Shown(list[clingo.Symbol], clingo.Observer):
    """Takes the solver's place: grounding alone decides a stratified program."""

    def output_atom(self, symbol: clingo.Symbol, atom: int) -> None:
        if atom:
            raise RuntimeError(f"grounding did not decide {symbol}")
        self.append(symbol)

    def output_term(self, symbol: clingo.Symbol, condition: Sequence[int]) -> None:
        self.append(symbol)


class Grounder:
    """A program that grows in steps. Each may read what earlier ones derived, but must not add to it."""

    def __init__(self) -> None:
        self._control, self._tables, self._shown = clingo.Control(["--warn=none", "--eq=0"]), _Tables(), _Shown()
        self._control.register_observer(self._shown, replace=True)
        self._control.enable_cleanup = False
        self._control.add("step0", [], "#show.")
        self._steps = self._size = 0

    def add(self, pieces: Iterable[str | Table]) -> None:
        """Ground these at once, but for the parts that they name, which wait for `ground`."""
        step = f"step{self._steps}"
        for piece in pieces:
            if isinstance(piece, Table):
                atom = f"{piece.predicate}({','.join(f'X{column}' for column in range(piece.arity))})"
                self._control.add(step, [], f"{atom} :- {atom} = @rows({len(self._tables)}).")
                self._tables.append(piece)
                self._size += len(piece.rows)
            else:
                self._control.add(step, [], piece)
        self._steps += 1
        self.ground(step, "base")
        self._tables.clear()

    def ground(self, *parts: str) -> None:
        interruptibly(lambda: self._control.ground([(part, []) for part in parts], self._tables))

    def found(self, predicate: str, arity: int) -> bool:
        return next(self._control.symbolic_atoms.by_signature(predicate, arity), None) is not None

    def shown(self) -> str:
        """The atoms that are shown since the last call, separated by commas: one string is far faster to fetch."""
        interruptibly(self._control.solve)
        text = str(clingo.Function("", self._shown))[1:-1]
        self._shown.clear()
        return text

    def close(self) -> None:
        del self._control
        if self._size > _LARGE_INPUT:
            _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc keeps what clingo frees, where Python's own allocator cannot use it."""
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

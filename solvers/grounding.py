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


class Grounder:
    """A program whose base part is grounded. Its other parts wait for `ground`."""

    def __init__(self, pieces: Iterable[str | Table]) -> None:
        self._control, self._tables = clingo.Control(["--warn=none", "--eq=0"]), _Tables()
        for piece in pieces:
            if isinstance(piece, Table):
                atom = f"{piece.predicate}({','.join(f'X{column}' for column in range(piece.arity))})"
                self._control.add(f"{atom} :- {atom} = @rows({len(self._tables)}).")
                self._tables.append(piece)
            else:
                self._control.add(piece)
        self.ground("base")

    def ground(self, *parts: str) -> None:
        interruptibly(lambda: self._control.ground([(part, []) for part in parts], self._tables))

    def found(self, predicate: str, arity: int) -> bool:
        return next(self._control.symbolic_atoms.by_signature(predicate, arity), None) is not None

    def model_text(self) -> str:
        """The shown atoms, separated by commas: one string is far faster to fetch. This uses the grounder up."""
        text = _shown(self._control)
        del self._control
        if sum(len(table.rows) for table in self._tables) > _LARGE_INPUT:
            _return_freed_memory()
        return text


def _shown(control: clingo.Control) -> str:
    with control.solve(yield_=True) as models:
        return str(clingo.Function("", next(iter(models)).symbols(shown=True)))[1:-1]


def _return_freed_memory() -> None:
    """glibc keeps what clingo frees, where Python's own allocator cannot use it."""
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

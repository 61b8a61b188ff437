"""Choosing an engine, and sparing it work that it has done before."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from heirlog.datalog.program import Program, Row

if TYPE_CHECKING:
    from heirlog.datalog.clingo_engine import Session

Given = Mapping[str, Sequence[Row]]
_STRUCTURE = ("op", "operand", "result")
"""Nearly every relation rests on these."""


def choose(engine: str) -> str:
    """`souffle` or `clingo`, also for `auto`."""
    return engine if engine != "auto" else "souffle" if shutil.which("souffle") else "clingo"


class Engine:
    """Keeps what it derives until it is given other rows for a fact that this rests on.

    Soufflé runs anew for each question, so only its answers are kept. clingo keeps the steps towards them too.
    """

    def __init__(self, name: str, program: Program) -> None:
        self.name, self.program = choose(name), program
        self._seen: dict[str, Sequence[Row] | None] = {}  # for each relation so far, the rows that it was given
        self._answers: dict[str, list[Row]] = {}
        self._session: Session | None = None

    def derive(self, facts: Given, wanted: Sequence[str]) -> dict[str, list[Row]]:
        """The sorted rows of each wanted relation. A derived relation that is among `facts` is taken as given."""
        self._forget_outdated(facts, wanted)
        if missing := [name for name in wanted if name not in self._answers]:
            if self.name == "souffle":
                from heirlog.datalog import souffle_engine

                found = souffle_engine.derive(self.program, facts, missing)
            else:
                found = self._clingo().derive(facts, missing)
            self._answers |= {name: sorted(rows) for name, rows in found.items()}
        return {name: self._answers[name] for name in wanted}

    @contextmanager
    def grounded(self, facts: Given, wanted: Sequence[str]) -> Iterator["Session"]:
        """clingo with these relations in it, for a program of the caller's own. It is not used again."""
        self._forget_outdated(facts, wanted)
        session, self._session = self._clingo(), None
        with closing(session.grounder):
            session.ground(facts, wanted)
            yield session

    def forget(self) -> None:
        """Free all that is kept."""
        if self._session:
            self._session.grounder.close()
        self._seen, self._answers, self._session = {}, {}, None

    def _clingo(self) -> "Session":
        from heirlog.datalog.clingo_engine import Session

        self._session = self._session or Session(self.program)
        return self._session

    def _forget_outdated(self, facts: Given, wanted: Sequence[str]) -> None:
        now = {name: facts.get(name) for name in self.program.needed(wanted, facts.keys() - self.program.inputs.keys())}
        outdated = {name for name, rows in now.items() if self._seen.get(name, rows) != rows}
        if not outdated.isdisjoint(_STRUCTURE):
            self.forget()
        for name in self.program.resting_on(outdated & self._seen.keys(), self._seen):
            del self._seen[name]
            self._answers.pop(name, None)
            if self._session:
                self._session.predicates.pop(name, None)
        self._seen |= now

"""A Datalog program as data, and the checks that both engines rely on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from threading import Lock
from typing import NamedTuple

from heirlog.support.errors import HeirlogError, Position

Row = tuple[int | str, ...]
_READING = Lock()


class Variable(NamedTuple):
    name: str


class Call(NamedTuple):
    """An operator, or `min` or `max`, with its arguments."""

    function: str
    arguments: tuple[Term, ...]


Term = int | str | Variable | Call


class Atom(NamedTuple):
    relation: str
    terms: tuple[Term, ...]
    negated: bool = False


class Comparison(NamedTuple):
    operator: str
    terms: tuple[Term, Term]


class Aggregate(NamedTuple):
    result: Variable
    function: str
    term: Term
    body: tuple[Atom | Comparison, ...]

    def positive_atoms(self) -> list[Atom]:
        return [literal for literal in self.body if isinstance(literal, Atom) and not literal.negated]


Literal = Atom | Comparison | Aggregate


class Clause(NamedTuple):
    head: Atom
    body: tuple[Literal, ...]
    text: str
    position: Position

    def atoms(self) -> Iterator[tuple[Atom, bool]]:
        """Each atom of the body, and whether its relation must be complete first."""
        for literal in self.body:
            if isinstance(literal, Atom):
                yield literal, literal.negated
            elif isinstance(literal, Aggregate):
                yield from ((inner, True) for inner in literal.body if isinstance(inner, Atom))


class Relation(NamedTuple):
    name: str
    columns: tuple[str, ...]
    types: tuple[str, ...]
    doc: str
    position: Position


def variables(terms: Iterable[Term]) -> set[str]:
    names = set()
    for term in terms:
        if isinstance(term, Variable):
            names.add(term.name)
        elif isinstance(term, Call):
            names |= variables(term.arguments)
    return names


@dataclass
class Program:
    """`public` has the inputs, the shipped outputs and the user's own relations: each name as users write it, with the
    name that it has here. The two differ where a user declares a name that the shipped rules also use."""

    types: dict[str, str] = field(default_factory=lambda: {"number": "number", "symbol": "symbol"})
    relations: dict[str, Relation] = field(default_factory=dict)
    inputs: dict[str, Position] = field(default_factory=dict)
    clauses: dict[str, list[Clause]] = field(default_factory=dict)
    public: dict[str, str] = field(default_factory=dict)
    unread: dict[str, list[Callable[[], Clause]]] = field(default_factory=dict)

    def clauses_of(self, name: str) -> list[Clause]:
        with _READING:
            if name in self.unread:
                self.clauses[name] = [read() for read in self.unread[name]]
                del self.unread[name]
        return self.clauses.get(name, [])

    def copy(self) -> Program:
        clauses = {name: list(self.clauses_of(name)) for name in self.relations}
        return Program(dict(self.types), dict(self.relations), dict(self.inputs), clauses, dict(self.public))

    def primitive_types(self, name: str) -> list[str]:
        """`number` or `symbol` for each column."""
        return [self.types[type] for type in self.relations[name].types]

    def needed(self, wanted: Iterable[str], given: Iterable[str] = ()) -> list[str]:
        """`wanted` and all that they are derived from, looking no further than the `given` relations."""
        names, stop = list(dict.fromkeys(wanted)), set(given)
        seen = set(names)
        for name in names:
            for clause in () if name in stop else self.clauses_of(name):
                for atom, _ in clause.atoms():
                    if atom.relation not in seen:
                        seen.add(atom.relation)
                        names.append(atom.relation)
        return names

    def cycle(self, name: str) -> list[str]:
        """`name`, and the relations that are derived together with it."""
        below = self.needed([name])
        return sorted(self.resting_on([name], below))

    def resting_on(self, changed: Iterable[str], among: Iterable[str]) -> set[str]:
        """`changed`, and those `among` these relations that are derived from one."""
        found = set(changed)
        reads = {name: {a.relation for c in self.clauses_of(name) for a, _ in c.atoms()} for name in among if found}
        while more := {name for name in reads.keys() - found if reads[name] & found}:
            found |= more
        return found

    def validate(self) -> None:
        """Reject what the engines would reject, or would read differently."""
        clauses = [clause for name in [*self.clauses, *self.unread] for clause in self.clauses_of(name)]
        for clause in clauses:
            self._check_types(clause)
            bound = _bound(clause.body, set(), clause)
            if unbound := variables(clause.head.terms) - bound:
                raise HeirlogError(f"variable {_shown(unbound)} of the head is not bound by the body", clause.position)
        below: dict[str, list[str]] = {}
        for clause in clauses:
            for name in (atom.relation for atom, complete in clause.atoms() if complete):
                if name not in below:
                    below[name] = self.needed([name])
                if clause.head.relation in below[name]:
                    message = f"{clause.head.relation} depends on itself through negating or aggregating {name}"
                    raise HeirlogError(message, clause.position)

    def _check_types(self, clause: Clause) -> None:
        known: dict[str, str] = {}

        def type_of(term: Term) -> str | None:
            if isinstance(term, Variable):
                return known.get(term.name)
            return "symbol" if isinstance(term, str) else "number"

        def expect(term: Term, type: str | None) -> None:
            if type and (type_of(term) or type) != type:
                raise HeirlogError(f"a {type_of(term)} is used where a {type} is expected", clause.position)
            if type and isinstance(term, Variable):
                known[term.name] = type
            for argument in term.arguments if isinstance(term, Call) else ():
                expect(argument, "number")

        for atom in (clause.head, *(atom for atom, _ in clause.atoms())):
            if atom.relation not in self.relations:
                raise HeirlogError(f"relation {atom.relation} is not declared", clause.position)
            types = self.primitive_types(atom.relation)
            if len(types) != len(atom.terms):
                raise HeirlogError(f"{atom.relation} has {len(types)} columns, not {len(atom.terms)}", clause.position)
            for term, type in zip(atom.terms, types, strict=True):
                expect(term, type)
        literals = list(clause.body)
        for literal in literals:
            if isinstance(literal, Aggregate):
                expect(literal.result, "number")
                expect(literal.term, "number")
                literals.extend(literal.body)
            elif isinstance(literal, Comparison):
                equality = literal.operator in ("=", "!=")
                for term in literal.terms:
                    expect(term, type_of(literal.terms[0]) or type_of(literal.terms[1]) if equality else "number")


def is_wild(term: Term) -> bool:
    """The reader numbers each `_`, as `_#1`."""
    return isinstance(term, Variable) and "#" in term.name


def _shown(names: set[str]) -> str:
    return min(names).partition("#")[0]


def _bound(body: Iterable[Literal], outer: set[str], clause: Clause) -> set[str]:
    """The variables that `body` binds. Raises if it needs one that it does not bind."""
    body, bound = list(body), set(outer)
    for literal in body:
        if isinstance(literal, Atom) and not literal.negated:
            bound |= {term.name for term in literal.terms if isinstance(term, Variable)}
        elif isinstance(literal, Aggregate):
            bound.add(literal.result.name)
    equations = [literal.terms for literal in body if isinstance(literal, Comparison) and literal.operator == "="]
    for _ in equations:
        for left, right in equations + [pair[::-1] for pair in equations]:
            if isinstance(left, Variable) and variables([right]) <= bound:
                bound.add(left.name)
    for literal in body:
        if isinstance(literal, Aggregate):
            unbound = variables([literal.term]) - _bound(literal.body, bound, clause)
        elif isinstance(literal, Atom):
            terms = (term for term in literal.terms if not is_wild(term))
            unbound = variables(terms) - bound
        else:
            unbound = variables(literal.terms) - bound
        if unbound:
            raise HeirlogError(f"variable {_shown(unbound)} is not bound by a positive atom", clause.position)
    return bound

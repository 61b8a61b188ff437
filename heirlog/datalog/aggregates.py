"""Aggregates to which Soufflé gives a surprising meaning, or none. They are refused, so that the engines agree."""

from collections.abc import Iterator

from heirlog.datalog.program import (
    Aggregate,
    Atom,
    Call,
    Clause,
    Comparison,
    Literal,
    Term,
    Variable,
    is_wild,
    variables,
)
from heirlog.support.errors import HeirlogError


def check_aggregates(clause: Clause) -> None:
    aggregates = [literal for literal in clause.body if isinstance(literal, Aggregate)]
    others = [literal for literal in (clause.head, *clause.body) if not isinstance(literal, Aggregate)]
    results = {aggregate.result.name for aggregate in aggregates}
    outer = results | variables(term for literal in others for term in literal.terms)
    for aggregate in aggregates:
        for message, help in _faults(clause, aggregate, outer, results):
            raise HeirlogError(message, clause.position, help)


def _faults(clause: Clause, aggregate: Aggregate, outer: set[str], results: set[str]) -> Iterator[tuple[str, str]]:
    function = aggregate.function
    if shadowed := variables([aggregate.term]) & outer:
        yield (
            f"{min(shadowed)} is used outside this {function}, but in its term Soufflé takes it for a new variable",
            "name a variable of the aggregate's own there, and set it by an equation in the braces",
        )
    if aggregate.result.name in _sources(clause, aggregate):
        yield f"this {function} depends on its own result, {aggregate.result.name}", "give it a relation of its own"
    if any(equation and equation <= outer for equation in _equations(aggregate.body)):
        yield (
            f"an equation in this {function} has only variables from outside, and Soufflé may apply it there",
            "move it out of the braces",
        )
    scans = _is_scan(clause, aggregate)
    columns = {term.name for atom in aggregate.positive_atoms() for term in atom.terms if isinstance(term, Variable)}
    fragile = set().union(*_equations(aggregate.body), () if scans else variables(_terms(aggregate)) - columns)
    if misread := fragile & results:
        yield (
            f"Soufflé cannot use {min(misread)}, the result of another aggregate, in this {function}",
            "give each aggregate a relation of its own",
        )
    if scans:
        return
    for atom in (literal for literal in aggregate.body if isinstance(literal, Atom)):
        if atom.negated and any(map(is_wild, atom.terms)):
            yield (
                f"Soufflé cannot run '_' in !{atom.relation} inside a {function} that joins",
                "give the join a relation of its own",
            )
        elif function in ("count", "sum") and any(map(is_wild, atom.terms)):
            yield (
                f"in a {function} that joins, Soufflé merges the rows of {atom.relation} that differ only at '_'",
                "name each '_' to take every row, or give the join a relation of its own",
            )


def _terms(aggregate: Aggregate) -> list[Term]:
    return [term for literal in aggregate.body for term in literal.terms]


def _equations(literals: tuple[Literal, ...]) -> list[set[str]]:
    """The variables of each equation."""
    return [variables(each.terms) for each in literals if isinstance(each, Comparison) and each.operator == "="]


def _linked(names: set[str], equations: list[set[str]]) -> set[str]:
    for _ in equations:
        names = names.union(*(equation for equation in equations if equation & names))
    return names


def _sources(clause: Clause, aggregate: Aggregate) -> set[str]:
    """The variables that an aggregate reads: itself, through other aggregates, or through equations that set them."""
    atoms = [literal for literal in clause.body if isinstance(literal, Atom) and not literal.negated]
    given = {term.name for atom in atoms for term in atom.terms if isinstance(term, Variable)}
    names = variables(_terms(aggregate))
    for _ in clause.body:
        names = names.union(*(equation for equation in _equations(clause.body) if equation & (names - given)))
        for other in clause.body:
            if isinstance(other, Aggregate) and other.result.name in names:
                names |= variables(_terms(other))
    return names


def _is_scan(clause: Clause, aggregate: Aggregate) -> bool:
    """Whether it reads one atom whose columns are not tied together. Soufflé gives any other body a relation."""
    atoms, equations = aggregate.positive_atoms(), _equations(clause.body + aggregate.body)
    if len(atoms) > 1:
        return False
    names = [name for atom in atoms for term in atom.terms for name in _occurrences(term)]
    return all(_linked({name}, equations).isdisjoint(names[:index]) for index, name in enumerate(names))


def _occurrences(term: Term) -> list[str]:
    if isinstance(term, Call):
        return [name for argument in term.arguments for name in _occurrences(argument)]
    return list(variables([term]))

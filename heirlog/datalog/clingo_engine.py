"""The embedded engine: our Soufflé subset in clingo's language, whose grounder computes the same model."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, count

from heirlog.datalog.program import (
    Aggregate,
    Atom,
    Call,
    Clause,
    Literal,
    Program,
    Row,
    Term,
    Variable,
    is_wild,
    variables,
)
from heirlog.solvers.grounding import Grounder, Table

_PREDICATE = re.compile(r'"(?:[^"\\]|\\.)*+"|\w++(?=\()')
_PLAIN, _ANY = r'(?:[-\d,]++|"\w*+")*', r'(?:[^()"]++|"(?:[^"\\]|\\.)*+")*+'
_RUN = re.compile(rf"([\w']++)(?:(\(){_PLAIN}\)(?:,\1\({_PLAIN}\)){{0,999}}|\({_ANY}\))?")
"""Atoms of one predicate whose strings are plain words, which can be read at once; or else one atom."""
_ROWS_PER_TABLE, _ROWS_PER_BUNDLE = 100_000, 8
_ROWS_WORTH_PRUNING = 3_000
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Session:
    """One grounder, which holds the relations in `predicates`. One that is taken out of it is derived anew."""

    def __init__(self, program: Program) -> None:
        self.program, self.grounder = program, Grounder()
        self.predicates: dict[str, str] = {}
        self._versions = Counter[str]()

    def derive(self, facts: Mapping[str, Sequence[Row]], wanted: Sequence[str]) -> dict[str, list[Row]]:
        """The rows of relations that were not asked for under their present names."""
        self.ground(facts, wanted)
        self.grounder.add(f"#show {self.predicates[n]}/{len(self.program.relations[n].types)}." for n in wanted)
        atoms = read_atoms(self.grounder.shown())
        return {name: atoms.get(self.predicates[name], []) for name in wanted}

    def ground(self, facts: Mapping[str, Sequence[Row]], wanted: Sequence[str]) -> None:
        """Give the grounder the facts and the rules that it still lacks for `wanted`."""
        given = facts.keys() - self.program.inputs.keys()
        names = [
            name for name in self.program.needed(wanted, {*given, *self.predicates}) if name not in self.predicates
        ]
        clauses = {name: self.program.clauses_of(name) for name in names if name not in given}
        if sum(map(len, facts.values())) > _ROWS_WORTH_PRUNING:
            for name in wanted:
                self._ground_in_steps(replace(self.program, clauses=clauses, unread={}), facts, name)
        else:
            self._add(names, chain.from_iterable(clauses.values()), facts)

    def _ground_in_steps(self, program: Program, facts: Mapping[str, Sequence[Row]], name: str) -> bool:
        """Says whether the relation has rows. `program` has only the clauses that may still be needed.

        Most relations are empty in any one file. Knowing which spares the clauses that need them, all that only those
        clauses read, and a test for each row wherever one is negated.
        """
        if name not in self.predicates:
            cycle, has_rows = program.cycle(name), partial(self._ground_in_steps, program, facts)
            live: list[Clause] = []
            clauses = [clause for member in cycle for clause in program.clauses_of(member)]
            for clause in sorted(clauses, key=lambda each: any(atom.relation in cycle for atom, _ in each.atoms())):
                started = bool(live) or any(map(facts.get, cycle))
                atoms = [each for each in clause.body if isinstance(each, Atom)]
                needs = (each.relation for each in atoms if not each.negated)
                bars = (each.relation for each in atoms if each.negated and not each.terms)
                if not any(map(has_rows, bars)) and all(started if each in cycle else has_rows(each) for each in needs):
                    empty = {a.relation for a, complete in clause.atoms() if complete and not has_rows(a.relation)}
                    body = (each for each in clause.body if not (isinstance(each, Atom) and each.relation in empty))
                    live.append(clause._replace(body=tuple(body)))
            self._add(cycle, live, facts)
        return self.grounder.found(self.predicates[name], len(program.relations[name].types))

    def _add(self, names: Collection[str], clauses: Iterable[Clause], facts: Mapping[str, Sequence[Row]]) -> None:
        self._versions.update(names)
        self.predicates |= {name: f"{predicate(name)}'{self._versions[name]}" for name in names}
        current = {predicate(name): version for name, version in self.predicates.items()}
        rules = "".join(map(translate_clause, clauses))
        pieces: list[str | Table] = [_PREDICATE.sub(lambda found: current.get(found[0], found[0]), rules)]
        for name in filter(facts.__contains__, names):
            pieces += _loading(self.predicates[name], self.program.primitive_types(name), facts[name])
        if any(pieces):
            self.grounder.add(pieces)


def _loading(name: str, types: Sequence[str], rows: Sequence[Row]) -> Iterator[str | Table]:
    """Handing clingo a term costs more than deriving one, so many rows go in bundles, which rules take apart."""
    table, together = (f"{name}'bundle", _ROWS_PER_BUNDLE) if len(rows) > _ROWS_WORTH_PRUNING else (name, 1)
    rows = [*rows, *list(rows[:1]) * (-len(rows) % together)]
    for start in range(0, len(rows), _ROWS_PER_TABLE):
        text = _format_rows(table + "({}),", types, rows[start : start + _ROWS_PER_TABLE], together)
        yield Table(table, together * len(types), text)
    if together > 1:
        parts = [",".join(f"X{part}_{column}" for column in range(len(types))) for part in range(together)]
        yield "".join(f"{name}({part}) :- {table}({','.join(parts)}).\n" for part in parts)


def read_atoms(text: str) -> dict[str, list[Row]]:
    """The rows of each predicate in a model whose terms are numbers and strings."""
    arguments: dict[str, list[str]] = {}
    for run in _RUN.finditer(text):
        name, terms = run[1], run[0][len(run[1]) + 1 : -1]
        arguments.setdefault(name, []).append(terms.replace(f"),{name}(", "],[") if run[2] else terms)
    # clingo writes numbers and strings as JSON does.
    return {
        name: list(map(tuple, json.loads(f"[[{'],['.join(rows)}]]", strict=False))) for name, rows in arguments.items()
    }


def predicate(name: str) -> str:
    return name if name[0].islower() and name != "not" and not name.startswith("r_") else "r_" + name


def quote(text: object) -> str:
    return f'"{str(text).translate(_ESCAPES)}"'


def format_facts(name: str, types: Sequence[str], rows: Collection[Row]) -> str:
    return _format_rows(predicate(name) + "({}).\n", types, rows)


def _format_rows(shape: str, types: Sequence[str], rows: Collection[Row], together: int = 1) -> str:
    cells, width = list(chain.from_iterable(rows)), len(types)
    for column in (column for column, type in enumerate(types) if type == "symbol"):
        quoted = {text: quote(text) for text in set(cells[column::width])}
        cells[column::width] = map(quoted.__getitem__, cells[column::width])
    return (shape.format(",".join(["%s"] * width * together)) * (len(rows) // together)) % tuple(cells)


@lru_cache(maxsize=8192)
def translate_clause(clause: Clause) -> str:
    head, *body = _Conjunction(count()).translate([clause.head, *clause.body])
    return f"{head}{' :- ' if body else ''}{'; '.join(body)}.\n"


class _Conjunction:
    """The literals of a clause or of an aggregate, and after them those that define its `min` and `max` terms."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self.numbers = numbers
        self.definitions: list[str] = []

    def translate(self, literals: Iterable[Literal]) -> list[str]:
        return [*map(self.literal, literals), *self.definitions]

    def literal(self, literal: Literal) -> str:
        if isinstance(literal, Atom):
            terms = ",".join("_" if literal.negated and is_wild(term) else self.term(term) for term in literal.terms)
            return f"{'not ' if literal.negated else ''}{predicate(literal.relation)}({terms})"
        if not isinstance(literal, Aggregate):
            return f" {literal.operator} ".join(map(self.term, literal.terms))
        # Soufflé counts and sums over every binding, where clingo would merge equal terms.
        bindings = sorted(variables(term for atom in literal.positive_atoms() for term in atom.terms))
        extreme, inner = literal.function in ("min", "max"), _Conjunction(self.numbers)
        terms = ",".join(map(inner.term, [literal.term, *map(Variable, () if extreme else bindings)]))
        result = self.term(literal.result)
        text = f"{result} = #{literal.function} {{ {terms} : {', '.join(inner.translate(literal.body))} }}"
        # Soufflé gives no row for the minimum or maximum of nothing.
        return f"{text}; {result} > #inf; {result} < #sup" if extreme else text

    def term(self, term: Term) -> str:
        if isinstance(term, Variable):
            return "W" + term.name[2:] if is_wild(term) else "V" + term.name
        if not isinstance(term, Call):
            return quote(term) if isinstance(term, str) else str(term)
        left, right = map(self.term, term.arguments)
        if term.function in ("min", "max"):
            return self.extreme("<=" if term.function == "min" else ">=", left, right)
        return f"({left} {term.function.replace('%', chr(92))} {right})"

    def extreme(self, beats: str, left: str, right: str) -> str:
        """clingo has no such term, and a formula in `|left - right|` overflows. So pick each side, and compare.

        The range starts at 0 in terms of both sides, so that the grounder tries it only once they are known.
        """
        number = next(self.numbers)
        a, b, pick, best = (f"{stem}{number}" for stem in "ABPM")
        self.definitions += [f"{a} = {left}", f"{b} = {right}", f"{pick} = ({a} & {b} & 0)..1"]
        self.definitions += [f"{best} = {a} * {pick} + {b} * (1 - {pick})", *(f"{best} {beats} {x}" for x in (a, b))]
        return best

"""One value: why it is secret or public, and where its degree, level and depth come from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from itertools import pairwise

from heirlog.analysis.relations import Analysis
from heirlog.explain.relations import Relations, nearest_first, path_to
from heirlog.ir import types
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Value
from heirlog.support.errors import HeirlogError, Position
from heirlog.validate.checks.wording import abridged, counted, name, note

Step = tuple[Value, str]
_CHAIN_LINES = 16
_QUOTED_CHARACTERS = 110
DEGREE_LIMIT = 64
_REASONS = {
    "operand": "{value} is computed from {source} by {op}",
    "flow": "{value} receives {source} through {op}",
    "control": "{value} depends on which path runs, and {source} decides that",
    "memory": "{value} is memory that may hold {source}",
    "region": "{value} may receive {source}, since {op} is not modeled",
}


def find(analysis: Analysis, wanted: str, line: int | None = None) -> list[Value]:
    """Every value called `wanted`, or only those defined on `line`. `%r` stands for `%r#0`, `%r#1` and so on."""
    module, values = analysis.module, analysis.facts.values
    wanted = "%" + wanted.removeprefix("%")
    found = [value for value in values if wanted in (value.name, value.name.partition("#")[0], f"{value.name}#0")]
    if not found:
        close = ", ".join(get_close_matches(wanted, {value.name for value in values[:100_000]}))
        raise HeirlogError(
            f"there is no value {wanted}", Position(module.source.name), close and f"did you mean: {close}"
        )
    lines = [module.position(value.op).line for value in found]
    if line is not None and line not in lines:
        listed = ", ".join(map(str, sorted(set(lines))[:20]))
        raise HeirlogError(
            f"no op on this line defines {wanted}", Position(module.source.name, line), f"try line {listed}"
        )
    return [value for value, place in zip(found, lines, strict=True) if line in (None, place)]


class Explainer:
    def __init__(self, relations: Relations) -> None:
        self.relations, self.module = relations, relations.module
        analysis = relations.analysis
        self.marked: set[Value] = analysis.members("marked_secret")
        self.declared: set[Value] = analysis.members("declared_level")
        self.receives_public: set[Value] = analysis.members("receives_public")
        self.steps: dict[Value, list[Value]] = defaultdict(list)
        for _, source, target, _, _ in analysis.rows("depth_step"):
            self.steps[target].append(source)
        self.next_trip: dict[Value, Value] = {target: source for _, source, target in analysis.rows("depth_cycle")}

    def describe(self, value: Value) -> Iterator[str]:
        relations = self.relations
        yield f"{self.module.position(value.op)}: {name(value)}: {value.type}, {self._definition(value)}"
        yield f"  | {self._source_line(value)}"
        if value not in relations.secret:
            yield from self._section("public: it depends on no secret", self._public(value))
            if value in relations.levels:
                yield f"a plaintext encoded at level {relations.levels[value]}"
            return
        degree, level = relations.degrees.get(value, 1), relations.levels.get(value)
        yield from self._section("secret", self._secret(value))
        heading = f"degree {degree}" if degree < DEGREE_LIMIT else "degree: runs away, for want of a relinearization"
        yield from self._section(heading, self._degree(value))
        if level is None:
            yield "no level: nothing in the program sets one"
        else:
            yield from self._section(f"level {level}", self._level(value))
        yield from self._section(f"depth {relations.describe_depth([value])}", self._depth(value))

    def _section(self, heading: str, steps: Iterable[Step]) -> Iterator[str]:
        yield heading
        notes = [note(self.module, value.op, text) for value, text in steps]
        yield from (f"  {step.position}: {step.message}" for step in abridged(notes, _CHAIN_LINES))

    def _definition(self, value: Value) -> str:
        op = value.op
        if op.name == "func.func":
            return f"an argument of @{symbol_name(op)}"
        function = op
        while function.name not in ("func.func", "file"):
            function = function.block.parent
        place = f" in @{symbol_name(function)}" if function.name == "func.func" else ""
        return f"{'a result' if value.owner is op else 'a block argument'} of {op.name}{place}"

    def _source_line(self, value: Value) -> str:
        start = max(value.op.offset, 0)
        line = self.module.source.text[start : start + _QUOTED_CHARACTERS + 1].partition("\n")[0].rstrip()
        return line if len(line) <= _QUOTED_CHARACTERS else line[: _QUOTED_CHARACTERS - 3] + "..."

    def _links(self, path: Sequence[Value]) -> Iterator[Step]:
        for value, source in pairwise(path):
            reason = _REASONS[self.relations.reasons[value][source]]
            yield value, reason.format(value=name(value), source=name(source), op=value.op.name)

    def _public(self, value: Value) -> Iterator[Step]:
        reasons = self.relations.reasons
        if reasons[value]:
            yield value, f"{name(value)} depends on {', '.join(map(name, reasons[value]))}"
        for leaf in nearest_first([value], reasons.__getitem__):
            if reasons[leaf]:
                continue
            if leaf.op.name == "func.func":
                yield leaf, f"{name(leaf)} is an argument with neither a secret type nor the mark secret.secret"
            elif self.relations.role(leaf) == "reveal":
                yield leaf, f"{name(leaf)} is revealed on purpose, by {leaf.op.name}"
            else:
                yield leaf, f"{name(leaf)} comes from {leaf.op.name}, which reads the contents of no secret"

    def _secret(self, value: Value) -> Iterator[Step]:
        def sources(value: Value) -> list[Value]:
            return [source for source in self.relations.reasons[value] if source in self.relations.secret]

        def is_declared(value: Value) -> bool:
            return value in self.marked or types.is_secret(value.type)

        # The input that a secret comes from says more than the nearest secret type does.
        path = path_to(value, sources, lambda end: not sources(end))
        if not is_declared(path[-1]):
            path = path_to(value, sources, is_declared)
        yield from self._links(path)
        end = path[-1]
        yield end, f"{name(end)} {'is marked secret.secret' if end in self.marked else f'has the type {end.type}'}"

    def _degree(self, value: Value) -> Iterator[Step]:
        relations = self.relations
        linear = relations.degrees.get(value, 1) == 1
        sources = relations.degree_sources.__getitem__ if linear else relations.high_sources
        path = path_to(value, sources, lambda end: relations.role(end) == "mul" or not sources(end))
        for heir, source in pairwise(path):
            yield heir, f"{name(heir)} inherits its degree from {name(source)}"
        end = path[-1]
        if relations.role(end) == "mul":
            yield end, f"{name(end)} multiplies the ciphertexts {' and '.join(map(name, end.op.operands))}"
        elif end.op.name == "func.func":
            yield end, f"{name(end)} is {'a fresh ciphertext' if linear else 'annotated with this degree'}"
        elif relations.role(end) == "opaque":
            yield end, f"{name(end)} comes from {end.op.name}, which is not modeled, so this degree is presumed"
        elif end in self.receives_public or end.op.regions:
            yield end, f"{name(end)} is encrypted afresh, at degree 1"
        else:
            yield end, f"{name(end)} comes from {end.op.name}, which gives degree 1"

    def _level(self, value: Value) -> Iterator[Step]:
        """Only the ops that change the level, along the lowest path."""
        levels, seen = self.relations.levels, {value}
        while self.relations.role(value) != "bootstrap":
            sources = [source for source in self.steps[value] if source in levels and source not in seen]
            if not sources:
                break
            source = min(sources, key=levels.__getitem__)
            if levels[source] != levels[value]:
                change = f"from {levels[source]} to {levels[value]}"
                yield value, f"{name(value)} takes {name(source)} {change}, by {value.op.name}"
            seen.add(value := source)
        why = "as annotated" if value in self.declared else "the top level: it has no annotation"
        yield value, f"{name(value)} starts at level {levels[value]}, {why}"

    def _depth(self, value: Value) -> Iterator[Step]:
        """The products along the deepest path, going round each loop once."""
        depths, seen = self.relations.depths, {value}
        trail = [value]
        while trail and depths[trail[-1]]:
            value = trail[-1]
            sources = [*self.steps[value], *([self.next_trip[value]] if value in self.next_trip else [])]
            # Between equals, the later value is the one that a loop yields, not its init.
            if source := max((v for v in reversed(sources) if v not in seen), key=depths.__getitem__, default=None):
                seen.add(source)
                trail.append(source)
            else:
                break
        for value in trail:
            if role := {"mul": "ciphertexts", "mul_plain": "a ciphertext and a plaintext"}.get(
                self.relations.role(value)
            ):
                yield value, f"{name(value)} multiplies {role}: {' and '.join(map(name, value.op.operands))}"
            elif value in self.next_trip and depths[value] > max(map(depths.__getitem__, self.steps[value]), default=0):
                trips = self.relations.trips.get(value.op)
                extent = "an unknown number of trips" if trips is None else counted(trips, "trip")
                yield value, f"{name(value)} is {name(self.next_trip[value])} of the trip before, over {extent}"

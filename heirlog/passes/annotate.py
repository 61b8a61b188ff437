"""The one step that writes `mgmt` annotations: after a rewrite, it infers them from the ops and the arguments' levels.

It believes the annotation of a value that follows from no other: an argument, or what a kernel, a bootstrap or an
unmodeled op gives. It never changes the level that a function promises for a result, so `check` can hold it to that.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from heirlog.analysis import costs
from heirlog.analysis.copies import old_plaintexts
from heirlog.analysis.relations import Analysis
from heirlog.analysis.state import State
from heirlog.datalog.program import Row
from heirlog.ir import annotations, attributes
from heirlog.ir.annotations import KEY, Mgmt, Side
from heirlog.ir.core import NO_ATTRIBUTES, Attributes, Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.ir.symbols import interface

_RELATIONS = ("secret", "level", "high_degree", "follows_annotation", "encoded_for", "opaque_op", "former_secret")
_LOWERING_OPS = ("mgmt.modreduce", "mgmt.level_reduce")
Wanted = Mapping[Value, Mgmt | None]
Degrees = Mapping[Value, int]


class Annotator:
    """Made before the rewrite. A program with annotations gets them on new values, and one with none on all.

    So does one that is `owed` them, since the last run was `sparse`: it left out all that follow from others.
    """

    def __init__(self, before: Analysis, sources: Mapping[Value, State], owed: bool) -> None:
        declared = before.facts.declared
        self._owed, self._first = owed, not declared
        self._old = before.facts.value_ids if declared and not owed else {}
        self._old_plaintexts, self._scales = old_plaintexts(before), _Scales(before)
        self._sources = {
            value: Mgmt(state.level, state.degree + 1, declared[value].scale if value in declared else None)
            for value, state in sources.items()
        }
        # A rewrite may remove the first annotated op of a path, which alone told the level before it.
        self._implied: dict[Value, Mgmt] = {}
        if self._old and any(op.name in _LOWERING_OPS and op.operands[0] not in declared for op in before.facts.ops):
            self._implied = {value: Mgmt(level) for value, level in before.rows("implied_level")}

    def run(self, after: Analysis, rewriter: Rewriter, sparse: bool) -> None:
        declared, ids = after.facts.declared, after.facts.value_ids
        believed = {value: mgmt for value, mgmt in (self._implied | declared | self._sources).items() if value in ids}
        # What an unmodeled op is annotated with stands, whatever it is given. Where none follows from another,
        # none is in doubt: so ask as any reader would, and what the engine derives still holds for the next.
        doubting = not (sparse or self._owed)
        told: dict[str, list[Row]] = {"inferring": [()], "given_high_degree": []} if doubting else {}
        analysis = after.assuming(
            **told,
            old_plaintext=self._old_plaintexts(after),
            declared_level=sorted((ids[value], mgmt.level) for value, mgmt in believed.items()),
            declared_degree=sorted((ids[value], mgmt.dimension - 1) for value, mgmt in believed.items()),
        )
        analysis.need(*_RELATIONS, *self._scales.relations, *costs.COUNTING)  # whoever comes next counts the ops
        if sparse:  # which still needs the levels that plaintexts take, and those that functions promise
            handed = (op.operands for op in after.facts.ops if op.name in ("func.call", "func.return"))
            inferred = {target for _, target in analysis.rows("encoded_for")}.union(*handed)
        else:
            inferred = analysis.members("follows_annotation" if doubting else "secret")
        known = self._ciphertexts(analysis, believed, inferred)
        unwritten = known.keys() - believed.keys() if sparse else set()
        known |= self._plaintexts(analysis, known)
        known |= self._scales.infer(analysis, known)
        wanted: dict[Value, Mgmt | None] = dict.fromkeys(analysis.members("former_secret"))
        wanted |= {value: mgmt for value, mgmt in known.items() if value in declared or value not in self._old}

        degrees = analysis.mapping("high_degree") | {value: mgmt.dimension - 1 for value, mgmt in known.items()}
        self._write(after, rewriter, {value: wanted[value] for value in wanted.keys() - unwritten}, known, degrees)

    def _write(self, after: Analysis, rewriter: Rewriter, wanted: Wanted, known: Wanted, degrees: Degrees) -> None:
        declared, writer, promised = after.facts.declared, _Writer(rewriter, wanted), known if self._first else None
        changed = (value for value, mgmt in wanted.items() if mgmt != declared.get(value))
        # A copy of a loop that leaves its body's arguments without annotations may do so too.
        stale = {
            value.op
            for value in changed
            if not self._old or value in declared or value.owner is value.op or value.op.name == "secret.generic"
        }
        for op in after.facts.ops:
            if op.name == "func.call":
                writer.promise(op, "arg", op.operands, degrees, promised)
            elif op.name == "func.return":
                writer.promise(op.block.parent, "res", op.operands, degrees, promised)
            if op in stale:
                writer.annotate(op)
        if self._first:
            _annotate_decryption(rewriter)

    def _ciphertexts(
        self, analysis: Analysis, believed: Mapping[Value, Mgmt], inferred: set[Value]
    ) -> dict[Value, Mgmt]:
        levels, degrees = analysis.mapping("level"), analysis.mapping("high_degree")
        secret, opaque = analysis.members("secret"), analysis.members("opaque_op")
        if min(levels.values(), default=0) < 0:  # the ops use more levels than there are, as `check` will report
            levels = {value: level for value, level in levels.items() if level >= 0}
            levels |= {value: mgmt.level for value, mgmt in believed.items()}
        known = {}
        for value in secret & (inferred | believed.keys()):
            old = believed.get(value)
            if old and value.op in opaque:
                known[value] = old
            elif (level := levels.get(value, old.level if old else None)) is not None:
                known[value] = Mgmt(level, degrees.get(value, 1) + 1, old.scale if old and old.level == level else None)
        return known

    def _plaintexts(self, analysis: Analysis, known: Mapping[Value, Mgmt]) -> dict[Value, Mgmt]:
        """Each takes the level of the ciphertexts that it meets. One that meets none anew keeps its annotation."""
        declared, levels = analysis.facts.declared, defaultdict(set)
        moved = set()
        for value, target in analysis.rows("encoded_for"):
            if target in known:
                levels[value].add(known[target].level)
                shifted = target in declared and declared[target].level != known[target].level
                if shifted or value not in declared or not self._old:
                    moved.add(value)
        return {
            value: declared.get(value, Mgmt(0))._replace(level=min(levels[value]), scale=None)
            for value in moved
            if len(levels[value]) == 1
        }


def remove_annotations(rewriter: Rewriter, analysis: Analysis) -> None:
    for op in analysis.facts.ops if analysis.facts.declared else ():
        if KEY in op.attrs:
            rewriter.modify(op).attrs = _written(op.attrs, None)
        sides: tuple[Side, ...] = ("arg", "res") if op.regions or annotations.has_slots(op) else ()
        for side in sides:
            _set_slots(rewriter, op, side, [_written(slot, None) for slot in annotations.slots(op, side)])


class _Scales:
    """HEIR writes scales as numbers that depend on the primes. What an op does to them is learnt from the program."""

    def __init__(self, before: Analysis) -> None:
        declared = before.facts.declared
        scaled = {value: mgmt for value, mgmt in declared.items() if mgmt.scale is not None}
        self.relations = ("passes_level", "ciphertext_op") if scaled else ()
        self._after_modreduce: dict[tuple[int, int | None], int | None] = {}
        self._other_factor: dict[tuple[int | None, int | None], int | None] = {}
        for value, mgmt in scaled.items():
            operands = [scaled.get(operand) for operand in value.op.operands]
            if value.op.name == "mgmt.modreduce" and operands[0]:
                self._after_modreduce[operands[0].level, operands[0].scale] = mgmt.scale
            elif value.op.name.startswith("arith.mul") and (left := operands[0]) and (right := operands[1]):
                self._other_factor |= {(mgmt.scale, left.scale): right.scale, (mgmt.scale, right.scale): left.scale}

    def infer(self, analysis: Analysis, known: Mapping[Value, Mgmt]) -> dict[Value, Mgmt]:
        """The values that are new or at a new level, with their scales."""
        if not self.relations:
            return {}
        declared, roles = analysis.facts.declared, analysis.mapping("ciphertext_op")
        users = defaultdict(list)
        for source, target in analysis.rows("passes_level"):
            users[source].append(target)
        for plaintext, target in analysis.rows("encoded_for"):
            users[target].append(plaintext)
        scales = {value: mgmt.scale for value, mgmt in known.items() if mgmt.scale is not None}
        reached = sorted(scales, key=analysis.facts.value_ids.__getitem__)
        found = {}
        for source in reached:
            for value in users[source]:
                if value in scales or value not in known or (value in declared and declared[value].scale is None):
                    continue
                scale: int | None = scales[source]
                if roles.get(value.op) == "modreduce":
                    scale = self._after_modreduce.get((known[source].level, scale))
                elif roles.get(value.op) in ("mul", "mul_plain", "adjust_scale"):
                    scale = None
                elif roles.get(source.op) == "mul_plain" and value in source.op.operands:
                    other = next(operand for operand in source.op.operands if operand is not value)
                    scale = self._other_factor.get((scale, scales.get(other)))
                if scale is not None:
                    scales[value], found[value] = scale, known[value]._replace(scale=scale)
                    reached.append(value)
        return found


class _Writer:
    """Puts annotations where HEIR looks for them. A value that is wanted with None loses its annotation."""

    def __init__(self, rewriter: Rewriter, wanted: Wanted) -> None:
        self._rewriter, self._wanted = rewriter, wanted

    def annotate(self, op: Op) -> None:
        wanted = self._wanted
        given = {wanted[value] for value in op.results if wanted.get(value)}
        slotted = annotations.has_slots(op) or "__resattrs" in op.attrs or len(given) > 1
        if slotted:
            self._fill(op, "arg", annotations.described_arguments(op))
            if op.name != "func.func":
                self._fill(op, "res", op.results)
        # An annotation on the op itself is one for all its results.
        if (KEY in op.attrs or not slotted) and (given or (op.results and all(v in wanted for v in op.results))):
            attrs = _written(op.attrs, given.pop() if len(given) == 1 else None)
            if attrs is not op.attrs:
                self._rewriter.modify(op).attrs = attrs

    def promise(self, op: Op, side: Side, values: Sequence[Value], degrees: Degrees, levels: Wanted | None) -> None:
        """Restate the degrees of what a call passes or a function returns. Given `levels`, state those too."""
        slots = annotations.slots(op, side)
        for index, value in enumerate(values):
            if mgmt := annotations.read(slots[index]) if levels is None else levels.get(value):
                slots[index] = _written(slots[index], mgmt._replace(dimension=degrees.get(value, 1) + 1))
        _set_slots(self._rewriter, op, side, slots)

    def _fill(self, op: Op, side: Side, values: Sequence[Value | None]) -> None:
        slots = annotations.slots(op, side)
        for index, value in enumerate(values):
            if value and value in self._wanted:
                slots[index] = _written(slots[index], self._wanted[value])
        _set_slots(self._rewriter, op, side, slots)


def _written(dictionary: Attributes, annotation: Mgmt | None) -> Attributes:
    if annotation == annotations.read(dictionary):
        return dictionary
    return attributes.without(dictionary, KEY) if annotation is None else {**dictionary, KEY: str(annotation)}


def _set_slots(rewriter: Rewriter, op: Op, side: Side, slots: list[Attributes]) -> None:
    if slots != annotations.slots(op, side):
        annotations.set_slots(rewriter.modify(op), side, slots)


def _annotate_decryption(rewriter: Rewriter) -> None:
    """HEIR's client helper for a result takes it at the level at which it is returned."""
    module = rewriter.module
    functions = {attributes.symbol_name(function): function for function in module.functions()}
    for helper in functions.values():
        roles, serves, place = interface(module, helper)
        if "client.decrypt" in roles and serves in functions:
            results = dict(enumerate(annotations.slots(functions[serves], "res")))
            if mgmt := annotations.read(results.get(place or 0, NO_ATTRIBUTES)):
                _Writer(rewriter, dict.fromkeys(helper.regions[0].args[:1], mgmt)).annotate(helper)

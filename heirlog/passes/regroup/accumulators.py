"""Sums that a loop accumulates, split into one running sum for each kind of term."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from heirlog.analysis.state import degree_after
from heirlog.ir import annotations, attributes
from heirlog.ir.core import NO_ATTRIBUTES, Value
from heirlog.passes.loops.forms import Loop
from heirlog.passes.regroup.sum_writer import SumWriter
from heirlog.passes.regroup.sums import LINEAR, Kind, Sum, Summand, Sums

Groups = dict[Hashable, list[Summand]]
"""Terms by their kind, or by the key of their descent. Plaintexts go with the linear terms."""


@dataclass
class Accumulator:
    """Carried value number `slot` of `loop`, which is only added to. It leaves as result number `exit`."""

    loop: Loop
    slot: int
    exit: int
    start: Sum
    step: Sum
    before: Groups
    inside: Groups

    @property
    def needs_first_trip(self) -> bool:
        """Whether some running sum has no term of its kind to start from."""
        return not all(_has_ciphertext(self.before.get(key, [])) for key in self.inside)


def _has_ciphertext(terms: list[Summand]) -> bool:
    return any(term.kind is not None for term in terms)


def find(sums: Sums, loop: Loop, any_degrees: bool) -> Iterator[Accumulator]:
    """The accumulators of `loop` that make each trip pay for what one payment after the loop would cover."""
    last, test = loop.body.ops[-1], loop.op.regions[0].ops[-1]
    for slot, carried in enumerate(loop.carried):
        if loop.secret_control or carried not in sums.private:
            continue
        exit, running = slot, carried
        if not loop.counted:
            if carried not in test.operands[1:]:
                continue
            exit = test.operands.index(carried) - 1
            running = loop.body.args[exit]
        linear = sums.degrees[carried] == 1
        step = sums.read(last.operands[slot], last, linear)
        if running not in sums.private or not any(t.value is running and t.sign > 0 for t in step.terms):
            continue
        start = sums.read(loop.inits[slot], loop.op, linear)
        added = [term for term in step.terms if term.value is not running and term.value not in sums.zeros]
        before, inside = _group(sums, sums.without_zeros(start.terms)), _group(sums, added)
        if not sums.may_reorder(step.terms + start.terms, loop.op.results[exit]) or (
            LINEAR in inside and not _has_ciphertext(inside[LINEAR])
        ):
            continue
        keys = {*before, *inside}
        if any_degrees and all(term.kind is not None for terms in (*before.values(), added) for term in terms):
            keys = {key._replace(quadratic=False) if isinstance(key, Kind) else key for key in keys}
        if (len(keys) > 1 and set(inside) - {LINEAR}) or not all(isinstance(key, Kind) for key in inside):
            yield Accumulator(loop, slot, exit, start, step, before, inside)


def _group(sums: Sums, terms: list[Summand]) -> Groups:
    groups: Groups = defaultdict(list)
    for term in terms:
        descent = sums.descent(term.value)
        groups[descent.key if descent else term.kind or LINEAR].append(term)
    return dict(groups)


def split(writer: SumWriter, accumulator: Accumulator) -> None:
    """Carry one running sum for each kind that the loop adds. The other terms of its start are added after it."""
    sums, loop = writer.sums, accumulator.loop
    old = loop.op.results[accumulator.exit]
    after = sums.numbers[loop.op.block.ops[loop.op.block.ops.index(loop.op) + 1]]
    model = next(op for op in accumulator.step.ops if op in sums.signs)
    writer.begin(model, sums.degrees[old])
    writer.erase([*accumulator.start.ops, *accumulator.step.ops])
    outside = [term for key, terms in accumulator.before.items() if key not in accumulator.inside for term in terms]
    for number, (key, added) in enumerate(accumulator.inside.items()):
        first, descent = accumulator.before[key], sums.descent(added[0].value)
        if descent:
            first, added = (
                [writer.base_of(term, own) for term in terms if (own := sums.descent(term.value))]
                for terms in (first, added)
            )
        start = writer.close(writer.total(first))
        added = [term._replace(sign=term.sign * start.sign) for term in added]
        total = _carry(writer, accumulator, start, added, reuse=number == 0)._replace(at=after)
        outside.append(writer.descend(total, descent) if descent else total)
    writer.replace(old, writer.close(writer.total(outside)).value)


def _carry(writer: SumWriter, accumulator: Accumulator, start: Summand, added: list[Summand], reuse: bool) -> Summand:
    """Make the loop add `added` to `start` on each trip, in the accumulator's place or a new one. Gives the result."""
    loop, op, type = accumulator.loop, writer.rewriter.modify(accumulator.loop.op), start.value.type
    step = writer.close(writer.total(added))
    degree = degree_after("add", [start.degree, step.degree])
    carried, result = Value(type, op.regions[0]), Value(type, op)
    running = carried if loop.counted else Value(type, loop.body)
    following = writer.add(Summand(running, 1, step.at, step.kind, degree), step).value

    arg_slots, res_slots = annotations.slots(op, "arg"), annotations.slots(op, "res")
    slot, exit = accumulator.slot, accumulator.exit
    places = [
        (op.operands, len(op.operands) - len(loop.carried) + slot, start.value),
        (op.regions[0].args, loop.counted + slot, carried),
        (writer.rewriter.modify(loop.body.ops[-1]).operands, slot, following),
        (op.results, exit, result),
    ]
    if not loop.counted:
        test = writer.rewriter.modify(op.regions[0].ops[-1])
        places += [(test.operands, 1 + exit, carried), (loop.body.args, exit, running)]
    for values, index, value in places:
        if reuse:
            value.name = value.name or values[index].name
            values[index] = value
        else:
            values.append(value)
    if not reuse:
        annotations.set_slots(op, "arg", [*arg_slots, NO_ATTRIBUTES])
        annotations.set_slots(op, "res", [*res_slots, NO_ATTRIBUTES])
        if "operandSegmentSizes" in op.props:
            sizes = [*attributes.integers(op.props["operandSegmentSizes"])[:-1], len(op.results)]
            op.props = {**op.props, "operandSegmentSizes": attributes.format_integers(sizes, "i32")}
    return start._replace(value=result, degree=degree)

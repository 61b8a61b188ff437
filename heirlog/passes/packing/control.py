"""Following loops, branches and calls. Those that stay are copied as outlines, which get their ciphertexts later."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from heirlog.ir import annotations, arrays, attributes, integers, types
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.evaluator import is_taken, loop_bounds, trip_count
from heirlog.ir.faults import FAULTS, Fault
from heirlog.ir.symbols import secret_arguments
from heirlog.passes.context import Context
from heirlog.passes.packing.arithmetic import select
from heirlog.passes.packing.elements import Batch, Stretch
from heirlog.passes.packing.following import Follower
from heirlog.passes.packing.values import Clear, Item, Known, Secret
from heirlog.running.ranges.machine import is_memory
from heirlog.support.limits import MAX_COMPILED_ELEMENTS

RELATIONS = ("secret", "live_op", "packed_for", "shares_layout", "picks_elements")


class Outline(NamedTuple):
    """The new `function` for `source`, as yet without ciphertexts. An entry has a batch for each secret at its ends.

    `picks` says, for each secret result, which element of its batch each of its own elements is.
    """

    source: Op
    function: Op
    constants: dict[str, Op]
    arguments: dict[int, Batch]
    results: dict[int, Batch]
    picks: dict[int, arrays.Array]


class Outliner(Follower):
    """`sends` says which operand of which new op a sent batch or a result is. If it `inlines`, no call stays."""

    def __init__(self, context: Context, inlines: bool) -> None:
        analysis = context.analysis
        analysis.need(*RELATIONS)
        super().__init__(context.module, analysis.members("live_op"))
        self._secret, self._picking = analysis.members("secret"), analysis.members("picks_elements")
        self._picking |= self.machine.callees.keys() if inlines else set()
        self._targets = {(op, index): target for op, index, target in analysis.rows("packed_for")}
        self._assumed_trips = context.options.assumed_trips
        self.stretches: list[Stretch] = []
        self.entries: list[Outline] = []
        self.callees: dict[Op, Outline] = {}
        self.sends: dict[Batch, tuple[Op, int]] = {}

    def _open(self, block: Block, constants: dict[str, Op], runs: float) -> None:
        self.elements.stretch = Stretch(len(self.stretches), block, constants, runs)
        self.stretches.append(self.elements.stretch)

    def _outline(self, source: Op) -> Outline:
        function = Op("func.func", props=source.props, attrs=source.attrs, offset=source.offset)
        body = function.add_region(types.plain_of(value.type) for value in source.regions[0].args)
        for old, new in zip(source.regions[0].args, body.args, strict=True):
            new.name = old.name
        return Outline(source, function, {}, {}, {}, {})

    def entry(self, source: Op) -> None:
        self.entries.append(outline := self._outline(source))
        body, end = outline.function.regions[0], source.regions[0].ops[-1]
        self._open(body, outline.constants, 1)
        items: list[Item] = []
        for index, (value, is_secret) in enumerate(zip(body.args, secret_arguments(source), strict=True)):
            if is_secret:
                batch = self.elements.add("argument", source, value.type, self._shape(source, value))
                outline.arguments[index], batch.value = batch, value
            items.append(Secret(batch.numbers) if is_secret else Clear(value))
        try:
            with np.errstate(all="ignore"):
                returned = self.block(source.regions[0], items)
        except RecursionError:
            raise self.module.error(source, "calls nest too deeply to be packed") from None
        new = Op(end.name, end.operands, offset=end.offset)
        # A public result is encrypted too, since a response holds nothing but ciphertexts.
        for index, (item, value) in enumerate(zip(returned, end.operands, strict=True)):
            self._shape(end, value)
            numbers = self.algebra.numbers(end, item, value.type)
            # The client can read one slot many times.
            distinct, first, picks = np.unique(numbers, return_index=True, return_inverse=True)
            order = np.argsort(first)
            numbers = numbers if len(distinct) == numbers.size else distinct[order]
            self.algebra.apply("result", end, value.type, [numbers])
            outline.results[index], outline.picks[index] = self.elements.batches[-1], np.argsort(order)[picks.ravel()]
            self.sends[outline.results[index]] = new, index
        self._close(new)

    def _shape(self, op: Op, value: Value) -> tuple[int, ...]:
        if not all(types.shape(value.type)) or types.plain_of(value.type).startswith(("memref", "vector")):
            cause = f"a secret of type {types.plain_of(value.type)} cannot be packed"
            raise self.module.error(op, cause, "give it a tensor type with fixed sides above 0")
        try:
            if arrays.dtype(value.type) is object:
                raise Fault(f"a secret of type {types.element(value.type)} is too wide for a slot")
            if math.prod(shape := arrays.sized(value.type)) > MAX_COMPILED_ELEMENTS:
                raise Fault(f"a secret has {math.prod(shape):,} elements, and the limit is {MAX_COMPILED_ELEMENTS:,}")
            return shape
        except FAULTS as fault:
            raise self.machine.blame(op, fault) from None

    def _close(self, end: Op) -> None:
        stretch = self.elements.stretch
        stretch.end = end
        stretch.block.set_ops([*stretch.block.ops, end])

    def _sending(self, op: Op, items: Sequence[Item]) -> Op:
        """A copy of `op` without its regions, which ends the stretch."""
        results = [types.plain_of(value.type) for value in op.results]
        new = Op(op.name, op.operands, results, op.props, annotations.other_attributes(op), op.offset)
        for index, (item, value) in enumerate(zip(items, op.operands, strict=True)):
            if target := self._targets.get((op, index)):
                numbers = self.algebra.numbers(op, item, value.type)
                batch = self.elements.add("sent", op, value.type, self._shape(op, value), [numbers])
                batch.tie, self.sends[batch] = target, (new, index)
            else:
                new.operands[index] = self.algebra.cleartext(op, item, value.type)
        self._close(new)
        return new

    def _received(self, op: Op, old: Sequence[Value], new: Sequence[Value]) -> list[Item]:
        items: list[Item] = []
        for source, value in zip(old, new, strict=True):
            if source in self._secret:
                batch = self.elements.add("received", op, source.type, self._shape(op, source))
                batch.value, batch.tie = value, source
            items.append(Secret(batch.numbers) if source in self._secret else Clear(value))
        return items

    def _region(self, old: Block, new: Block, constants: dict[str, Op], runs: float) -> None:
        if old.ops:
            self._open(new, constants, runs)
            self._sending(old.ops[-1], self.block(old, self._received(old.parent, old.args, new.args)))

    def _kept(self, op: Op, items: Sequence[Item], runs: float) -> list[Item]:
        """Each region of `op`, or the function that it calls, `runs` so often."""
        if self.point is not None:
            raise Fault(f"in the body of an op on secrets, a {op.name} must be steered by constants")
        outer, new = self.elements.stretch, self._sending(op, items)
        for region in op.regions:
            block = new.add_region(types.plain_of(value.type) for value in region.args)
            self._region(region, block, outer.constants, outer.runs * runs)
        if op.name == "func.call":
            new.props = {**op.props, "callee": attributes.format_symbol(self._callee(op, outer).props["sym_name"])}
        self._open(outer.block, outer.constants, outer.runs)
        return self._received(op, op.results, new.results)

    def _callee(self, call: Op, caller: Stretch) -> Op:
        source = self.machine.callees[call]
        if source not in self.callees:
            outline = self.callees[source] = self._outline(source)
            name, taken = source.props["sym_name"][:-1] + '__packed"', self.module.functions()
            while any(function.props["sym_name"] == name for function in taken):
                name = name[:-1] + '_"'
            outline.function.props = {"sym_name": name, "sym_visibility": '"private"'}
            calls, items = list(self.machine.callees.values()).count(source), dict(self.items)
            self._region(source.regions[0], outline.function.regions[0], outline.constants, caller.runs * calls)
            self.items = items
        return self.callees[source].function

    def control(self, op: Op, items: Sequence[Item]) -> Sequence[Item]:
        follows = op in self._picking or self.elements.looped or self.point is not None
        match op.name:
            case "secret.generic":
                yielded = zip(self.block(op.regions[0], items), op.results, strict=True)
                return [Secret(self.algebra.numbers(op, item, value.type)) for item, value in yielded]
            case "func.call":
                return self._call(op, items, follows or not any(isinstance(item, Secret) for item in items))
            case "scf.if" | "affine.if":
                return self._branch(op, items)
            case "scf.while":
                return self._while(op, items, follows)
        return self._for(op, items, follows)

    def _call(self, op: Op, items: Sequence[Item], follows: bool) -> Sequence[Item]:
        body = self.machine.callees[op].regions[0]
        if not body.ops:
            raise Fault(f"function {op.props['callee']} has no body, so what it does to a secret cannot be packed")
        if not follows:
            return self._kept(op, items, 1)
        outer, self.items = self.items, {}
        results, self.items = self.block(body, items), outer
        return results

    def _branch(self, op: Op, items: Sequence[Item]) -> Sequence[Item]:
        if (inputs := _constants(items)) is not None:
            return self.block(op.regions[not is_taken(self.module, op, inputs)], [])
        if op.name == "affine.if" or (self.point is None and isinstance(items[0], Clear)):
            return self._kept(op, items, 0.5)
        sides = zip(op.results, *(self.block(region, []) for region in op.regions), strict=True)
        return [select(self.algebra, op, types.element(value.type), items[0], yes, no) for value, yes, no in sides]

    @contextmanager
    def _trip_by_trip(self) -> Iterator[None]:
        outer, self.elements.looped = self.elements.looped, True
        yield
        self.elements.looped = outer

    def _for(self, op: Op, items: Sequence[Item], follows: bool) -> Sequence[Item]:
        body, count = op.regions[0], len(items) - len(op.results)
        if (bounds := _constants(items[:count])) is None:
            return self._kept(op, items, self._assumed_trips)
        lower, upper, step = loop_bounds(self.module, op, bounds)
        if step <= 0:
            raise Fault(f"a loop's step must be positive, but this is {step}")
        counter, carried = range(lower, upper, step), items[count:]
        if not follows and trip_count(counter):
            return self._kept(op, items, trip_count(counter))
        with self._trip_by_trip():
            for number in counter:
                carried = self.block(body, [Known(integers.wrap(number, arrays.width(body.args[0].type))), *carried])
        return carried

    def _while(self, op: Op, items: Sequence[Item], follows: bool) -> Sequence[Item]:
        with self._trip_by_trip():
            while follows:
                test, *forwarded = self.block(op.regions[0], items)
                if (goes_on := _constants([test])) is None:
                    break
                if not goes_on[0]:
                    return forwarded
                items = self.block(op.regions[1], forwarded)
        return self._kept(op, items, self._assumed_trips)


def _constants(items: Sequence[Item]) -> list[int] | None:
    numbers = [int(item.data) for item in items if isinstance(item, Known) and not np.ndim(item.data)]
    return numbers if len(numbers) == len(items) else None


def reached(ops: Sequence[Op], seeds: Collection[Op | None], values: Sequence[Value] = ()) -> list[Op]:
    """Those of `ops` that are seeds, or must wait for one or for these values."""
    found, late = [], set(values)
    for op in ops:
        read = [value for inner in op.walk() for value in inner.operands]
        if op in seeds or not late.isdisjoint(read):
            found.append(op)
            late.update(op.results, (value for value in read if is_memory(value.type)))
    return found

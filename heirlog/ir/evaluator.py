"""The constant evaluator: what public scalars are worth, and so which way branches go and how far loops count.

Its arithmetic is the interpreter's. An op that is undefined on its operands has no value.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from heirlog.ir import attributes, constants, integers, types
from heirlog.ir.affine import Affine, parse_affine
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.faults import FAULTS
from heirlog.ir.syntax.forms import ARITHMETIC, INTEGER_PREDICATES

Number = int | float | None
AFFINE = {"affine.apply": min, "affine.min": min, "affine.max": max}
EVALUATED = ARITHMETIC | {*AFFINE, "mgmt.init", "tensor.extract"}
_MAX_TABLE_CHARACTERS = 100_000


def affine_operation(module: Module, op: Op) -> Callable[..., int]:
    """What an op whose name is in `AFFINE` computes."""
    affine = parse_affine(module.resolve(op.props["map"]))
    return lambda *inputs: AFFINE[op.name](_indices(affine, inputs))


def _indices(affine: Affine, inputs: Sequence[int]) -> list[int]:
    return [integers.wrap(number, types.INDEX_BITS) for number in affine.evaluate(inputs)]


def is_taken(module: Module, branch: Op, inputs: Sequence[int]) -> bool:
    if branch.name == "affine.if":
        return parse_affine(module.resolve(branch.props["condition"])).contains(inputs)
    return bool(inputs[0])


def loop_bounds(module: Module, loop: Op, inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The lower bound, upper bound and step, as a counted loop compares them: perhaps without sign.

    `inputs` are its first operands. What depends on one that is None is None.
    """
    if loop.name == "scf.for":
        lower, upper, step = inputs[:3]
        if "unsignedCmp" in loop.props:
            modulus = 1 << (types.integer_bits(loop.operands[0].type) or 0)
            lower, upper, step = (None if number is None else number % modulus for number in inputs[:3])
        return lower, upper, step
    maps = [parse_affine(module.resolve(loop.props[name])) for name in ("lowerBoundMap", "upperBoundMap")]
    first, second = (affine.dimensions + affine.symbols for affine in maps)
    low, high = inputs[:first], inputs[first : first + second]
    lower = None if None in low else max(_indices(maps[0], low))
    upper = None if None in high else min(_indices(maps[1], high))
    return lower, upper, attributes.integer(loop.props["step"])


def trip_count(counter: range) -> int:
    """`len` fails past 63 bits."""
    return max(0, -((counter.start - counter.stop) // counter.step))


class KnownNumbers:
    """The latest number of each value, or None where it is not known."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._numbers: dict[Value, Number] = {}
        self._functions: dict[Op, Callable[..., Number]] = {}
        self._tables: dict[Op, Any] = {}

    @classmethod
    def constants(cls, module: Module) -> "KnownNumbers":
        """The values that are the same on every run, trip and call."""
        known = cls(module)
        known._fold(module.body)
        return known

    def _fold(self, block: Block) -> None:
        for op in block.ops:
            if op.name in EVALUATED and (number := self.evaluate(op)) is not None:
                self._numbers[op.results[0]] = number
            elif op.name == "secret.generic":
                self.bind(op.regions[0].args, self.read(op.operands))
            for region in op.regions:
                self._fold(region)
            if op.name in ("scf.if", "affine.if") and op.results and (taken := self.test(op)) is not None:
                self.bind(op.results, self.read(op.regions[not taken].ops[-1].operands))

    def read(self, values: Sequence[Value]) -> list[Number]:
        return [self._numbers.get(value) for value in values]

    def bind(self, values: Sequence[Value], numbers: Sequence[Number]) -> None:
        """With no numbers, the values become unknown. An integer wraps, as the counter of an unsigned loop may."""
        for value, number in zip(values, numbers or [None] * len(values), strict=True):
            if isinstance(number, int) and (bits := types.integer_bits(value.type)):
                number = integers.wrap(number, bits)
            self._numbers[value] = number

    def test(self, branch: Op) -> bool | None:
        inputs: list[Any] = self.read(branch.operands)
        with suppress(ZeroDivisionError):
            return None if None in inputs else is_taken(self._module, branch, inputs)
        return None

    def bounds(self, loop: Op) -> tuple[int | None, int | None, int | None]:
        """As `loop_bounds`. A step that is not positive is None, since such a loop is undefined."""
        inputs = [number if isinstance(number, int) else None for number in self.read(loop.operands)]
        try:
            lower, upper, step = loop_bounds(self._module, loop, inputs)
        except ZeroDivisionError:
            lower, upper, step = None, None, attributes.integer(loop.props["step"])
        return lower, upper, step if step and step > 0 else None

    def counter(self, loop: Op) -> range | None:
        lower, upper, step = self.bounds(loop)
        return None if lower is None or upper is None or step is None else range(lower, upper, step)

    def trips(self, loop: Op) -> int | None:
        """How often a loop's body runs. Ask this of `constants` only: a while loop's numbers change inside it."""
        counter = self._while_counter(loop) if loop.name == "scf.while" else self.counter(loop)
        return None if counter is None else trip_count(counter)

    def _while_counter(self, loop: Op) -> range | None:
        """What passes the test of a while loop that compares a constant with a value that takes constant steps."""
        before, after = loop.regions
        test = before.ops[-1].operands[0].op
        if test.name != "arith.cmpi":
            return None
        (left, right), predicate = test.operands, INTEGER_PREDICATES[attributes.integer(test.props["predicate"]) or 0]
        if self._numbers.get(right) is None:
            left, right, predicate = right, left, predicate.translate(str.maketrans("lg", "gl"))
        counter, ahead = self._origin(left, loop)
        if counter not in before.args or not (bits := types.integer_bits(counter.type)):
            return None
        place = before.args.index(counter)
        again, step = self._origin(after.ops[-1].operands[place], loop)
        first, limit = self.read([loop.operands[place], right])
        if again is not counter or not step or not isinstance(first, int) or not isinstance(limit, int):
            return None
        least = 0 if predicate[0] == "u" else -(1 << bits - 1)
        first, limit = ((number - least) % (1 << bits) + least for number in (first + ahead, limit))
        passing = range(first, limit + {"le": 1, "ge": -1}.get(predicate[1:], 0), step)
        failing = first + trip_count(passing) * step
        ends = failing == limit if predicate == "ne" else predicate[1] == ("l" if step > 0 else "g")
        return passing if ends and least <= failing < least + (1 << bits) else None  # or else the counter wraps

    def _origin(self, value: Value, loop: Op) -> tuple[Value, int]:
        """The value of this trip of a while loop to which a constant is added to give `value`, and that constant."""
        (before, after), added = loop.regions, 0
        while value.block in (before, after) and value.owner is not before:
            name, operands = value.op.name, value.op.operands
            if value.owner is after:
                value = before.ops[-1].operands[1 + after.args.index(value)]
            elif name in ("arith.addi", "arith.subi") and isinstance(number := self._numbers.get(operands[1]), int):
                value, added = operands[0], added + (number if name == "arith.addi" else -number)
            elif name == "arith.addi" and isinstance(number := self._numbers.get(operands[0]), int):
                value, added = operands[1], added + number
            else:
                break
        return value, added

    def evaluate(self, op: Op) -> Number:
        """The result of an op whose name is in `EVALUATED`."""
        inputs = self.read(op.operands[1:] if op.name == "tensor.extract" else op.operands)
        if op.name == "arith.select" and inputs[0] is not None:
            return inputs[1] if inputs[0] else inputs[2]
        if None in inputs or types.is_shaped(op.results[0].type):
            return None
        try:
            if op not in self._functions:
                self._functions[op] = self._function(op)
            return self._functions[op](*inputs)
        except FAULTS:
            return None

    def _function(self, op: Op) -> Callable[..., Number]:
        if op.name == "arith.constant":
            number = constants.stored_value(self._module, op)
            return lambda: number
        if op.name == "mgmt.init":
            return lambda number: number
        if op.name == "tensor.extract":
            return lambda *indices: self._look_up(op.operands[0].op, indices)
        if op.name in AFFINE:
            return affine_operation(self._module, op)
        if types.integer_bits(op.results[0].type) and (operation := integers.operation_of(op)):
            return operation
        # NumPy is slow to load, and most programs need no float to count their trips.
        from heirlog.ir.elementwise import on_numbers

        return on_numbers(op)

    def _look_up(self, table: Op, indices: Sequence[int]) -> Number:
        """HEIR guards each diagonal of a sparse matrix by an entry of a constant table."""
        if table.name != "arith.constant" or len(table.props["value"]) > _MAX_TABLE_CHARACTERS:
            return None
        shape = types.shape(table.results[0].type)
        if not all(0 <= index < (size or 0) for index, size in zip(indices, shape, strict=True)):
            return None
        if (everywhere := constants.stored_value(self._module, table)) is not None:
            return everywhere
        if table not in self._tables:
            from heirlog.ir.literals import literal

            self._tables[table] = None  # so that a table which cannot be read is tried once
            self._tables[table] = literal(self._module, table.props["value"], table.results[0].type)
        entry: Number = None if self._tables[table] is None else self._tables[table].item(*indices)
        return entry

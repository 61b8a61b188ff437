"""The values of one function as Go's variables, and its control flow as Go's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from heirlog.backends.lattigo import tensors
from heirlog.backends.lattigo.writer import Statements, call, listed
from heirlog.ir import attributes, linalg, types
from heirlog.ir.affine import Affine, parse_affine
from heirlog.ir.core import Block, Module, Op, Value

_DIVISIONS = {"floordiv": "fhe.FloorDiv({0}, {1})", "ceildiv": "fhe.CeilDiv({0}, {1})"}
_DIVISIONS["mod"] = "{0} - fhe.FloorDiv({0}, {1})*{1}"


class Scope(ABC):
    """`literals` has the text of each constant integer, for places where Go's exact constants do no harm."""

    def __init__(self, module: Module) -> None:
        self.module, self.go = module, Statements()
        self.variables: dict[Value, str] = {}
        self.literals: dict[Value, str] = {}
        self.points: dict[Block, list[str]] = {}

    @abstractmethod
    def write(self, op: Op) -> None: ...

    @abstractmethod
    def type_of(self, value: Value) -> str: ...

    @abstractmethod
    def handed(self, value: Value, receiver: Value) -> str:
        """An expression for `value`, of the type that `receiver` has."""

    def read(self, value: Value) -> str:
        return self.variables[value]

    def atoms(self, values: Sequence[Value]) -> list[str]:
        return [self.literals.get(value) or self.read(value) for value in values]

    def define(self, value: Value, expression: str) -> None:
        self.variables[value] = self.go.define(expression, value.name)

    def alias(self, value: Value, same: Value) -> None:
        if self.type_of(value) != self.type_of(same):
            return self.define(value, self.handed(same, value))
        self.variables[value] = self.variables[same]
        if same in self.literals:
            self.literals[value] = self.literals[same]

    def block(self, block: Block) -> list[Value]:
        """Writes all but the terminator, and gives that one's operands."""
        for op in block.ops[:-1]:
            self.write(op)
        return block.ops[-1].operands if block.ops else []

    def affine(self, affine: Affine, inputs: Sequence[str]) -> list[str]:
        def binary(name: str, left: str, right: str) -> str:
            return self.go.temporary(_DIVISIONS.get(name, f"{{0}} {name} {{1}}").format(left, right))

        return affine.fold(inputs, lambda constant: f"int64({constant})", binary)

    def mapped(self, op: Op, key: str, inputs: Sequence[Value]) -> list[str]:
        return self.affine(parse_affine(self.module.resolve(op.props[key])), list(map(self.read, inputs)))

    def _declare(self, values: Sequence[Value]) -> None:
        for value in values:
            self.variables[value] = self.go.fresh(value.name)
            self.go.line("", f"var {self.variables[value]} {self.type_of(value)}")
            self.go.declared([self.variables[value]])

    def _assign(self, targets: Sequence[Value], values: Sequence[Value]) -> None:
        pairs = [pair for pair in zip(values, targets, strict=True) if len({*map(self.variables.get, pair)}) > 1]
        if pairs:
            names = listed(self.variables[target] for _, target in pairs)
            self.go.line(listed(self.handed(*pair) for pair in pairs), f"{names} = ")

    def control(self, op: Op) -> bool:
        """Writes an op with regions, if it is of a known kind."""
        if op.name == "secret.generic":
            for argument, operand in zip(op.regions[0].args, op.operands, strict=True):
                self.alias(argument, operand)
            for result, value in zip(op.results, self.block(op.regions[0]), strict=True):
                self.alias(result, value)
        elif op.name in ("scf.if", "affine.if"):
            self._branch(op)
        elif op.name in ("scf.for", "affine.for"):
            self._counted(op)
        elif op.name == "scf.while":
            self._while(op)
        elif op.name in linalg.STRUCTURED and op.results:
            self._nest(op)
        elif op.name in ("tensor.pad", "tensor.generate") and None not in types.shape(op.results[0].type):
            self._generated(op)
        else:
            return False
        return True

    def _branch(self, op: Op) -> None:
        if op.name == "scf.if":
            test = f"{self.read(op.operands[0])} != 0"
        else:
            equalities = parse_affine(self.module.resolve(op.props["condition"])).equalities
            pairs = zip(map(self.go.temporary, self.mapped(op, "condition", op.operands)), equalities, strict=True)
            test = " && ".join(f"{term} {'==' if equal else '>='} 0" for term, equal in pairs) or "true"
        self._declare(op.results)
        with self.go.block(f"if {test}", tail="" if op.regions[1].ops else "}"):
            self._assign(op.results, self.block(op.regions[0]))
        if op.regions[1].ops:
            with self.go.block("} else"):
                self._assign(op.results, self.block(op.regions[1]))

    def _counted(self, op: Op) -> None:
        (counter, *carried), split = op.regions[0].args, len(op.operands) - len(op.results)
        bits, unsigned = types.integer_bits(counter.type), "unsignedCmp" in op.props
        if op.name == "scf.for":
            bounds = [f"fhe.Unsigned({bound}, {bits})" if unsigned else bound for bound in self.atoms(op.operands[:3])]
        else:
            lower = parse_affine(self.module.resolve(op.props["lowerBoundMap"]))
            first = lower.dimensions + lower.symbols
            ends = self.mapped(op, "lowerBoundMap", op.operands[:first])
            bounds = [call("max", *ends) if ends[1:] else ends[0]]
            ends = self.mapped(op, "upperBoundMap", op.operands[first:split])
            bounds += [call("min", *ends) if ends[1:] else ends[0], str(attributes.integer(op.props["step"]))]
        for value, init in zip(carried, op.operands[split:], strict=True):
            self.define(value, self.handed(init, value))
        with self._trips(bounds, counter.name, unsigned) as name:
            self.variables[counter] = name
            if unsigned:
                self.define(counter, f"fhe.Wrap({self.read(counter)}, {bits})")
            self._assign(carried, self.block(op.regions[0]))
        for result, value in zip(op.results, carried, strict=True):
            self.alias(result, value)

    @contextmanager
    def _trips(self, bounds: Sequence[object], hint: str = "i", unsigned: bool = False) -> Iterator[str]:
        name = self.go.fresh(hint or "i")
        with self.go.block(call(f"fhe.Trips[{'u' * unsigned}int64]", *bounds), f"for {name} := range "):
            self.go.declared([name])
            yield name

    def _while(self, op: Op) -> None:
        before, after = op.regions
        for value, init in zip(before.args, op.operands, strict=True):
            self.define(value, self.handed(init, value))
        self._declare(op.results)
        with self.go.block("for"):
            condition, *forwarded = self.block(before)
            self._assign(op.results, forwarded)
            with self.go.block(f"if {self.read(condition)} == 0"):
                self.go.line("break")
            for value, result in zip(after.args, op.results, strict=True):
                self.alias(value, result)
            self._assign(before.args, self.block(after))

    @contextmanager
    def _points(self, sizes: Sequence[object]) -> Iterator[list[str]]:
        with ExitStack() as loops:
            yield [loops.enter_context(self._trips((0, size, 1))) for size in sizes]

    def _nest(self, op: Op) -> None:
        maps, inputs, body = linalg.indexing_maps(self.module, op), linalg.input_count(op), op.regions[0]
        sizes = {
            loop: size if size is not None else f"{self.read(value)}.Shape[{axis}]"
            for affine, value in zip(maps, op.operands, strict=True)
            for axis, (loop, size) in enumerate(zip(affine.plain_dimensions(), types.shape(value.type), strict=True))
        }
        for result, value in zip(op.results, op.operands[inputs:], strict=True):
            self.define(result, self.read(value))
        with self._points([sizes[loop] for loop in range(maps[0].dimensions)]) as self.points[body]:
            indices = [self.affine(affine, self.points[body]) for affine in maps]
            for argument, value, index in zip(body.args, op.operands[:inputs] + op.results, indices, strict=False):
                name = self.read(value)
                self.define(argument, call(f"{name}.At", *index) if types.is_shaped(value.type) else name)
            for result, value, index in zip(op.results, self.block(body), indices[inputs:], strict=True):
                self.go.line(f"{self.read(result)} = {call(f'{self.read(result)}.With', self.read(value), *index)}")

    def _generated(self, op: Op) -> None:
        (result,), body = op.results, op.regions[0]
        shape = tensors.sizes(result.type, secret=False)
        self.define(result, call(f"fhe.Filled[{tensors.element_type(result.type)}]", 0, *shape))
        name = self.read(result)
        with self._points(shape) as point:
            self.variables |= dict(zip(body.args, point, strict=True))
            self.go.line(f"{name} = {call(f'{name}.With', self.read(self.block(body)[0]), *point)}")
        if op.name == "tensor.pad":
            source, *dynamic = self.atoms(op.operands)
            (low,) = tensors.mixed(op, dynamic, "static_low")
            inside = tensors.window([low, [f"{source}.Shape[{axis}]" for axis in range(len(low))], [1] * len(low)])
            self.go.line(f"{name} = {name}.WithSlice({source}, {inside})")

"""What the IR says, as the input relations of rules/schema.dl. Each method is the relation of its name."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import count

from heirlog.datalog.program import Row
from heirlog.ir import annotations, attributes, constants, kernels, symbols, types
from heirlog.ir.core import LOOP_OPS, NO_ATTRIBUTES, Module, Op, Value
from heirlog.ir.evaluator import KnownNumbers, Number
from heirlog.targets.kernels import shifts

_INTEGER_LIMIT = 1 << 29
_TEXT_LIMIT = 1000


class Facts:
    """Numbers a module's ops, values and blocks. It is out of date once the module changes."""

    def __init__(self, module: Module, scheme: str | None, quadratic_roles: Iterable[str]) -> None:
        self.module = module
        self._scheme, self.exported = scheme, dict[str, list[Row]]()
        self._quadratic_roles = sorted(quadratic_roles)
        self.ops = list(module.walk())
        self.blocks = [module.body]
        self.values: list[Value] = []
        for op in self.ops:
            self.values += op.results
            for region in op.regions:
                self.blocks.append(region)
                self.values += region.args
        self.op_ids = dict(zip(self.ops, count()))
        self.value_ids = dict(zip(self.values, count()))
        self.block_ids = dict(zip(self.blocks, count()))
        self._described = [(number, op) for number, op in enumerate(self.ops) if op.attrs or op.props or op.regions]

    def rows(self, relation: str) -> list[Row]:
        if relation not in self.exported:
            self.exported[relation] = list(getattr(self, relation)())
        return self.exported[relation]

    @cached_property
    def declared(self) -> dict[Value, annotations.Mgmt]:
        return {value: mgmt for _, op in self._described for value, mgmt in annotations.declared(op)}

    @cached_property
    def constants(self) -> KnownNumbers:
        return KnownNumbers.constants(self.module)

    def op(self) -> list[Row]:
        return [(number, op.name, self.block_ids[op.block]) for number, op in enumerate(self.ops)]

    def operand(self) -> list[Row]:
        ids = self.value_ids
        return [(number, i, ids[value]) for number, op in enumerate(self.ops) for i, value in enumerate(op.operands)]

    def next_use(self) -> Iterator[Row]:
        last: dict[int | str, int | str] = {}
        for op, _, value in self.rows("operand"):
            if value in last:
                yield value, last[value], op
            last[value] = op

    def result(self) -> list[Row]:
        ids = self.value_ids
        return [(number, i, ids[value]) for number, op in enumerate(self.ops) for i, value in enumerate(op.results)]

    def region(self) -> Iterator[Row]:
        for number, block in enumerate(self.blocks[1:], 1):
            yield self.op_ids[block.parent], block.parent.regions.index(block), number

    def argument(self) -> Iterator[Row]:
        for number, block in enumerate(self.blocks):
            yield from ((number, index, self.value_ids[value]) for index, value in enumerate(block.args))

    def last_op(self) -> list[Row]:
        return [(number, self.op_ids[block.ops[-1]]) for number, block in enumerate(self.blocks) if block.ops]

    def callee(self) -> list[Row]:
        if not any(op.name == "func.call" for _, op in self._described):
            return []
        return [(self.op_ids[call], self.op_ids[function]) for call, function in symbols.callees(self.module).items()]

    def function_name(self) -> list[Row]:
        return [(self.op_ids[op], _symbol(attributes.symbol_name(op))) for op in self.module.functions()]

    def secret_type(self) -> list[Row]:
        secret = set(filter(types.is_secret, {value.type for value in self.values}))
        return [(number,) for number, value in enumerate(self.values) if value.type in secret]

    def marked_secret(self) -> Iterator[Row]:
        for op in self.module.functions():
            for value, slot in zip(op.regions[0].args, annotations.slots(op, "arg"), strict=False):
                if "secret.secret" in slot:
                    yield (self.value_ids[value],)
        for call, function in self.callee():
            if not self.ops[int(function)].regions[0].ops:
                marks = zip(self.ops[int(call)].results, annotations.slots(self.ops[int(function)], "res"), strict=True)
                yield from ((self.value_ids[value],) for value, slot in marks if "secret.secret" in slot)

    def memory_type(self) -> list[Row]:
        memory = {type for type in {value.type for value in self.values} if types.plain_of(type).startswith("memref")}
        return [(number,) for number, value in enumerate(self.values) if value.type in memory] if memory else []

    def declared_level(self) -> list[Row]:
        return sorted((self.value_ids[value], mgmt.level) for value, mgmt in self.declared.items())

    def declared_degree(self) -> list[Row]:
        return sorted((self.value_ids[value], mgmt.dimension - 1) for value, mgmt in self.declared.items())

    def shared_annotation(self) -> Iterator[Row]:
        for number, op in self._described:
            if len(op.results) > 1 and annotations.KEY in op.attrs and op.name.endswith(".if"):
                yield (number,)

    def integer_property(self) -> Iterator[Row]:
        for number, op in self._described:
            for name, value in self._integer_properties(op).items() if op.props or op.regions else ():
                if isinstance(value, int) and abs(value) < _INTEGER_LIMIT:
                    yield number, _symbol(name), value
            for shift in shifts(self.module, op) if op.name in kernels.KERNELS else ():
                if shift < _INTEGER_LIMIT:
                    yield number, "heirlog.shift", shift

    def _integer_properties(self, op: Op) -> dict[str, Number]:
        if op.name == "arith.constant":
            return {} if types.is_shaped(op.results[0].type) else {"value": constants.uniform_value(self.module, op)}
        found: dict[str, Number] = {name: attributes.integer(text) if text else 1 for name, text in op.props.items()}
        if isinstance(kernel := kernels.read(self.module, op), kernels.Chebyshev):
            found["coefficients"] = len(kernel.written)
        if op.name in ("scf.for", "affine.for"):
            lower, upper, step = self.constants.bounds(op)
            if op.name == "affine.for":
                found |= {"lowerBoundMap": lower, "upperBoundMap": upper}
            else:
                found |= {"heirlog.lower": lower, "heirlog.upper": upper, "heirlog.step": step}
        if op.name in LOOP_OPS:
            found["heirlog.trips"] = self.constants.trips(op)
        return found

    def zero_constant(self) -> list[Row]:
        zeros = (op for _, op in self._described if constants.uniform_value(self.module, op) == 0)
        return [(self.value_ids[op.results[0]],) for op in zeros]

    def attribute(self) -> Iterator[Row]:
        @cache
        def cells(name: str, text: str) -> Row:
            return _symbol(attributes.unquote(name)), _symbol(self.module.resolve(text[:_TEXT_LIMIT])[:_TEXT_LIMIT])

        for number, op in self._described:
            for name, text in ({**op.attrs, **op.props} if op.props else op.attrs).items():
                yield number, *cells(name, text)

    def value_type(self) -> list[Row]:
        return [(number, _symbol(value.type)) for number, value in enumerate(self.values)]

    def value_name(self) -> list[Row]:
        return [(number, value.name) for number, value in enumerate(self.values) if value.name]

    def op_position(self) -> list[Row]:
        return [(number, *self.module.position(op)[1:]) for number, op in enumerate(self.ops)]

    def scheme(self) -> list[Row]:
        return [(self._scheme,)] if self._scheme else []

    def backend(self) -> list[Row]:
        marks = (name for name, text in self.module.attributes().items() if name.startswith("backend.") and not text)
        return [(_symbol(name.removeprefix("backend.")),) for name in marks]

    def bootstrap_override(self) -> list[Row]:
        text = self.module.resolve(self.module.attributes().get("backend.config_override", ""))
        settings = attributes.parse_dictionary(text) if text.startswith("{") else NO_ATTRIBUTES
        levels = attributes.integer(settings.get("bootstrapLevelsConsumed", ""))
        return [(levels,)] if levels is not None and 0 <= levels < _INTEGER_LIMIT else []

    def accepts_quadratic(self) -> list[Row]:
        return [(role,) for role in self._quadratic_roles]


def _symbol(text: str) -> str:
    """Neither engine can hold a NUL, so it stays in MLIR's spelling."""
    return text.replace("\0", "\\00")

"""A managed function, and those that it calls, as Go that records its ciphertext ops in a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from heirlog.backends.lattigo import formulas, tensors
from heirlog.backends.lattigo.managed import Managed
from heirlog.backends.lattigo.scope import Scope
from heirlog.backends.lattigo.writer import Data, call, listed, number, quoted
from heirlog.ir import attributes, kernels, types
from heirlog.ir.core import Op, Value
from heirlog.ir.evaluator import AFFINE
from heirlog.ir.faults import FAULTS
from heirlog.ir.literals import literal
from heirlog.ir.symbols import callees
from heirlog.ir.syntax.forms import ARITHMETIC
from heirlog.support.errors import HeirlogError
from heirlog.targets.kernels import transform_split

_METHODS = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "negate": "Negate",
    "rotate": "Rotate",
    "relinearize": "Relinearize",
    "modreduce": "Rescale",
    "adjust_scale": "Raise",
}
_WRAPPERS = ("secret.conceal", "secret.reveal")


@dataclass
class Body:
    """The Go functions, of which `{prefix}record` is the entry. `cleartext` lists the arguments that it reads so."""

    prefix: str
    weights: Data
    functions: list[str] = field(default_factory=list)
    cleartext: list[int] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join([*self.functions, *filter(None, ["".join(self.weights.declarations)])])


def emit(managed: Managed, prefix: str, argument_names: Sequence[str]) -> Body:
    body, reached = Body(prefix, Data(f"{prefix}weights")), {managed.entry: f"{prefix}record"}
    called = callees(managed.module)
    while len(body.functions) < len(reached):
        function = list(reached)[len(body.functions)]
        for callee in (called[op] for op in function.walk() if op in called):
            reached.setdefault(callee, f"{prefix}function{len(reached)}")
        names = {op: (callee, reached[callee]) for op, callee in called.items() if callee in reached}
        writer = _Function(managed, body, names)
        body.functions.append(
            writer.entry(function, argument_names)
            if function is managed.entry
            else writer.callee(function, reached[function])
        )
    return body


class _Function(Scope):
    def __init__(self, managed: Managed, body: Body, callees: dict[Op, tuple[Op, str]]) -> None:
        super().__init__(managed.module)
        self._managed, self._body, self._callees, self._line = managed, body, callees, 0

    def type_of(self, value: Value) -> str:
        if value in self._managed.secret:
            return "fhe.Secret"
        if types.element(value.type) not in ("f32", "f64") and not 0 < (types.integer_bits(value.type) or 0) <= 64:
            cause = f"Go has no type for {types.element(value.type)}"
            raise self.module.error(value.op, cause, "use f32, f64, or integers of up to 64 bits")
        element = tensors.element_type(value.type)
        return f"*fhe.Tensor[{element}]" if types.is_shaped(value.type) else element

    def handed(self, value: Value, receiver: Value) -> str:
        wanted = receiver in self._managed.secret
        return self._concealed(value, receiver) if wanted else self.read(value)

    def _concealed(self, value: Value, like: Value) -> str:
        if value in self._managed.secret:
            return self.read(value)
        state = self._managed.level(like), str(self._managed.is_product(like)).lower()
        return call("p.Conceal", self.read(value), *state, *tensors.sizes(value.type, secret=True))

    def entry(self, function: Op, names: Sequence[str]) -> str:
        block, cleartext = function.regions[0], dict[str, int]()
        for index, (value, hint) in enumerate(zip(block.args, names, strict=True)):
            given = f"arguments[{index}].([]{tensors.element_type(value.type)})"
            if value in self._managed.secret:
                given = f"arguments[{index}].(fhe.Secret)"
            elif types.is_shaped(value.type):
                given = call("fhe.Of", given, *tensors.sizes(value.type, secret=False))
            else:
                given += "[0]"
            self.variables[value] = name = self.go.offer(given, hint)
            cleartext |= {} if value in self._managed.secret else {name: index}
        self.go.line(f"return []fhe.Secret{{{listed(self._concealed(value, value) for value in self.block(block))}}}")
        self._body.cleartext = [cleartext[name] for name in self.go.read if name in cleartext]
        return f"func {self._body.prefix}record(p *fhe.Plan, arguments []any) []fhe.Secret {{\n{self.go}}}\n"

    def callee(self, function: Op, name: str) -> str:
        block = function.regions[0]
        if not block.ops:
            raise self.module.error(function, f"@{attributes.symbol_name(function)} has no body to compile")
        self.variables |= {value: self.go.fresh(value.name) for value in block.args}
        if results := self.block(block):
            self.go.line(f"return {listed(map(self.read, results))}")
        takes = listed(["p *fhe.Plan", *(f"{self.read(value)} {self.type_of(value)}" for value in block.args)])
        gives = listed(map(self.type_of, results))
        gives = f"({gives}) " if results[1:] else gives and f"{gives} "
        return (
            f"// {name} is {quoted(attributes.symbol_name(function))}.\nfunc {name}({takes}) {gives}{{\n{self.go}}}\n"
        )

    def write(self, op: Op) -> None:
        line = self.module.position(op).line
        if line and line != self._line and (op.name != "arith.constant" and op.name != "secret.generic"):
            self._line = line
            self.go.line("", f"// line {line}")
        for value in op.results:
            self.type_of(value)
        role = self._managed.roles.get(op)
        if op in self._callees:
            self._call(op, *self._callees[op])
        elif op.name in _WRAPPERS or self._managed.is_idle(op):
            self.alias(op.results[0], op.operands[0])
        elif role == "opaque" or (op.regions and not self.control(op)):
            raise self._unknown(op)
        elif role and op.results and role != "shape":
            self.define(op.results[0], self._on_ciphertexts(op, role))
        elif not op.regions and op.name not in ("debug.validate", "memref.dealloc"):
            self._cleartext(op)

    def _unknown(self, op: Op) -> HeirlogError:
        kind = "a ciphertext" if op in self._managed.roles else "cleartext"
        help = "" if op in self._managed.roles else "compute it before the call, and pass it as an argument"
        return self.module.error(op, f"this {op.name} on {kind} cannot be written in Go", help)

    def _call(self, op: Op, callee: Op, name: str) -> None:
        block, names = callee.regions[0], [self.go.fresh(value.name) for value in op.results]
        made = call(name, "p", *(self.handed(*pair) for pair in zip(op.operands, block.args, strict=False)))
        self.go.line(made, f"{listed(names)} := " if names else "")
        self.go.declared(names)
        for value, given, variable in zip(op.results, block.ops[-1].operands if block.ops else (), names, strict=False):
            self.variables[given] = variable
            self.alias(value, given)

    def _on_ciphertexts(self, op: Op, role: str) -> str:
        managed, (result,) = self._managed, op.results
        secrets = [self.read(value) for value in op.operands if value in managed.secret]
        publics = self.atoms([value for value in op.operands if value not in managed.secret])
        match kernels.read(self.module, op):
            case kernels.LinearMap() as kernel:
                split = transform_split(*kernel.shape)
                steps = [(row, *split[shift]) for shift, row in kernel.rows(types.shape(op.operands[1].type)[0] or 0)]
                return call("p.Transform", *secrets, *publics, self._body.weights.tensor(np.array(steps)))
            case kernels.Chebyshev(coefficients=coefficients):
                return call("p.Chebyshev", *secrets, self._body.weights.tensor(np.array(coefficients)))
        if role in ("add_plain", "mul_plain"):
            method = _METHODS[managed.kinds[op.name]]
            if method == "Sub" and op.operands[0] not in managed.secret:
                method, secrets = "Add", [call("p.Negate", *secrets)]
            return call(f"p.{method}Plain", *secrets, *publics)
        if role in _METHODS:
            return call(f"p.{_METHODS[role]}", *secrets, *publics)
        if role in ("level_reduce", "level_reduce_min", "bootstrap"):
            return call("p.Bootstrap" if role == "bootstrap" else "p.Drop", *secrets, managed.level(result))
        data = (types.is_shaped(value.type) and types.element(value.type) != "index" for value in op.operands)
        pairs = zip(op.operands, data, strict=True)
        operands = [self._concealed(value, result) if is_data else self.atoms([value])[0] for value, is_data in pairs]
        if role != "move" or (made := tensors.moved(op, operands, secret=True)) is None:
            raise self._unknown(op)
        return made

    def _cleartext(self, op: Op) -> None:
        go, result = self.go, next(iter(op.results), None)
        if op.name == "cf.assert":
            return go.line(
                f"{self.read(op.operands[0])})", f"fhe.Assert({quoted(attributes.unquote(op.props['msg']))}, "
            )
        if op.name in ("memref.store", "affine.store"):
            item, memory, *index = self.atoms(op.operands)
            index = self.mapped(op, "map", op.operands[2:]) if op.name == "affine.store" else index
            return go.line(call(f"{memory}.Set", item, *index))
        if result is None:
            raise self._unknown(op)
        if op.name == "arith.constant":
            return self._constant(op, result)
        if op.name in ARITHMETIC:
            return self._arithmetic(op, result)
        if op.name in AFFINE:
            made: str | None = call(AFFINE[op.name].__name__, *self.mapped(op, "map", op.operands))
        elif op.name == "affine.load":
            made = call(f"{self.read(op.operands[0])}.At", *self.mapped(op, "map", op.operands[1:]))
        elif op.name == "linalg.index":
            made = self.points[op.block][attributes.integer(op.props["dim"]) or 0]
        elif op.name == "tensor.dim" and op.operands[0] in self._managed.secret:
            made = f"[]int64{{{listed(types.shape(op.operands[0].type))}}}[{self.read(op.operands[1])}]"
        else:
            made = tensors.moved(op, self.atoms(op.operands), secret=False)
        if made is None:
            raise self._unknown(op)
        self.define(result, made)

    def _constant(self, op: Op, result: Value) -> None:
        try:
            data = literal(self.module, op.props["value"], result.type)
        except FAULTS as fault:
            raise self.module.error(op, str(fault)) from None
        shaped = types.is_shaped(result.type)
        made = self._body.weights.tensor(data) if shaped else call(self.type_of(result), number(data))
        self.variables[result] = self.go.offer(made, result.name)
        if isinstance(data, int):
            self.literals[result] = str(data)

    def _arithmetic(self, op: Op, result: Value) -> None:
        go, operands = self.go, list(map(self.read, op.operands))
        if not types.is_shaped(op.operands[0].type):
            return self.define(result, self._formula(op, operands))
        self.variables[result], place = go.fresh(result.name), go.fresh("i")
        head = f"fhe.Generate({operands[0]}.Shape, func({place} int) {tensors.element_type(result.type)}"
        with go.block(head, f"{self.read(result)} := ", "})"):
            pairs = zip(op.operands, operands, strict=True)
            elements = [f"{name}.Flat({place})" if types.is_shaped(value.type) else name for value, name in pairs]
            go.line(f"return {self._formula(op, elements)}")
        go.declared([self.read(result)])

    def _formula(self, op: Op, operands: list[str]) -> str:
        if (made := formulas.computed(self.go, op, operands)) is None:
            raise self._unknown(op)
        return made

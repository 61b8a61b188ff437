"""A packed function as its user calls it: through the helpers that HEIR wrote to encrypt and decrypt for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import annotations, attributes, types
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.symbols import callees, interface
from heirlog.running.interpreter.values import fits

_ROLES = {"client.encrypt": "arg", "client.pack": "arg", "client.decrypt": "result"}


class Packing(NamedTuple):
    """The helper that packs each argument of `function` and unpacks each result, or None where there is none."""

    function: Op
    packers: list[Op | None]
    unpackers: list[Op | None]

    @classmethod
    def of(cls, module: Module, function: Op) -> "Packing | None":
        """None if `function` has no helpers."""
        helpers = helpers_of(module, function)
        if not helpers:
            return None
        packers, unpackers = (
            [_fitting(module, helpers.get((side, index)), side, type) for index, type in enumerate(written)]
            for side, written in zip(("arg", "result"), _signature(function), strict=True)
        )
        return cls(function, packers, unpackers)

    def signature(self) -> tuple[list[str], list[str]]:
        """The types of the arguments and results before packing, each secret if the packed one is."""
        arguments, results = _signature(self.function)
        return _unpacked(arguments, self.packers, 0), _unpacked(results, self.unpackers, 1)

    def wrap(self, module: Module) -> Op:
        """Add a function that packs, calls and unpacks. It takes the name of the packed one, which becomes private."""
        packed, (arguments, results) = self.function, self.signature()
        props = {name: text for name, text in packed.props.items() if name in ("sym_name", "sym_visibility")}
        whole = Op("func.func", props=props | {"function_type": types.function_type(arguments, results)})
        whole.offset, body = packed.offset, whole.add_region(arguments)
        marks = annotations.slots(packed, "arg")
        annotations.set_slots(
            whole, "arg", [{"secret.secret": ""} if "secret.secret" in slot else {} for slot in marks]
        )
        for new, old in zip(body.args, packed.regions[0].args, strict=True):
            new.name = old.name
        _rename(module, packed)
        inputs = [_through(body, helper, value) for helper, value in zip(self.packers, body.args, strict=True)]
        outputs = [_through(body, *pair) for pair in zip(self.unpackers, _call(body, packed, inputs), strict=True)]
        outputs = [_retyped(body, value, type) for value, type in zip(outputs, results, strict=True)]
        body.append(Op("func.return", outputs, offset=packed.regions[0].ops[-1].offset))
        return packed.block.append(whole)


def helpers_of(module: Module, function: Op) -> dict[tuple[str, int], Op]:
    """The helpers of `function`, by "arg" or "result" and its number."""
    helpers: dict[tuple[str, int], Op] = {}
    for op in function.block.ops if function.regions[0].ops else ():
        roles, serves, place = interface(module, op)
        if op.name == "func.func" and serves == attributes.symbol_name(function) and place is not None:
            helpers |= {(side, place): op for role, side in _ROLES.items() if role in roles}
    return helpers


def function_for(module: Module, function: Op, given: Sequence[Any]) -> Op:
    """`function`, with its helpers around it if an argument has the source's shape and could not be a packed one."""
    shapes = zip(map(_shape, given), _signature(function)[0], strict=False)
    misfits = {index: shape for index, (shape, type) in enumerate(shapes) if shape and not fits(shape, type)}
    packing = Packing.of(module, function) if misfits else None
    if packing and any(fits(shape, packing.signature()[0][index]) for index, shape in misfits.items()):
        return packing.wrap(module)
    return function


def _signature(function: Op) -> tuple[Sequence[str], Sequence[str]]:
    return types.signature(function.props["function_type"])


def _fitting(module: Module, helper: Op | None, side: str, packed: str) -> Op | None:
    if helper is not None:
        takes, gives = _signature(helper)
        if (
            len(takes) != 1
            or len(gives) != 1
            or types.plain_of((gives if side == "arg" else takes)[0]) != types.plain_of(packed)
        ):
            task = "pack one value into" if side == "arg" else "unpack one value from"
            raise module.error(helper, f"@{attributes.symbol_name(helper)} does not {task} a {packed}")
    return helper


def _unpacked(packed: Sequence[str], helpers: Sequence[Op | None], end: int) -> list[str]:
    plain = [_signature(helper)[end][0] if helper else type for type, helper in zip(packed, helpers, strict=True)]
    return [types.secret_of(new) if types.is_secret(old) else new for new, old in zip(plain, packed, strict=True)]


def _shape(data: Any) -> tuple[int, ...]:
    try:
        return tuple(np.shape(data))
    except ValueError:
        return ()


def _rename(module: Module, function: Op) -> None:
    calls = [call for call, callee in callees(module).items() if callee is function]
    name = function.props["sym_name"][:-1] + '.packed"'
    while any(op.props.get("sym_name") == name for op in function.block.ops):
        name = name[:-1] + '_"'
    function.props = {**function.props, "sym_name": name, "sym_visibility": '"private"'}
    for call in calls:
        call.props = {**call.props, "callee": attributes.format_symbol(name)}


def _call(body: Block, function: Op, operands: Sequence[Value]) -> list[Value]:
    takes, gives = _signature(function)
    operands = [_retyped(body, value, type) for value, type in zip(operands, takes, strict=True)]
    callee = {"callee": attributes.format_symbol(function.props["sym_name"])}
    return body.append(Op("func.call", operands, gives, callee, offset=function.offset)).results


def _through(body: Block, helper: Op | None, value: Value) -> Value:
    return _call(body, helper, [value])[0] if helper else value


def _retyped(body: Block, value: Value, type: str) -> Value:
    if value.type == type:
        return value
    name = "secret.conceal" if types.is_secret(type) else "secret.reveal"
    return body.append(Op(name, [value], [type], offset=body.parent.offset)).results[0]

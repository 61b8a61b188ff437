"""Which function a call names, which function a user means, and what a function declares."""

from contextlib import suppress
from typing import NamedTuple

from heirlog.ir import annotations, attributes, types
from heirlog.ir.attributes import symbol_name, unquote
from heirlog.ir.core import Block, Module, Op
from heirlog.support.errors import HeirlogError, Position


class Interface(NamedTuple):
    """What HEIR made a function for: its roles, the function that it serves, and the argument or result of that."""

    roles: frozenset[str] = frozenset()
    serves: str = ""
    place: int | None = None


def callees(module: Module) -> dict[Op, Op]:
    """The function that each call runs."""
    found = {}
    for container in module.containers():
        functions: dict[str, Op] = {}
        for op in container.ops:
            if op.name == "func.func" and functions.setdefault(symbol_name(op), op) is not op:
                raise module.error(op, f"function @{symbol_name(op)} is defined twice")
        for call in _calls(container):
            name = unquote(call.props.get("callee", ""))
            if name not in functions:
                raise module.error(call, f"function @{name} is not defined")
            found[call] = functions[name]
    return found


def _calls(container: Block) -> list[Op]:
    ops = [op for op in container.ops if op.name != "builtin.module"]
    nested = [inner for op in ops for region in op.regions for inner in region.walk()]
    return [op for op in ops + nested if op.name == "func.call"]


def secret_arguments(function: Op) -> list[bool]:
    """Which arguments the signature says are given encrypted."""
    pairs = zip(types.signature(function.props["function_type"])[0], annotations.slots(function, "arg"), strict=True)
    return [types.is_secret(type) or "secret.secret" in slot for type, slot in pairs]


def is_private(function: Op) -> bool:
    return function.props.get("sym_visibility") == '"private"'


def interface(module: Module, function: Op) -> Interface:
    """What its attribute `heir.interface` says."""
    with suppress(KeyError, attributes.Malformed):
        entries = attributes.parse_dictionary(module.resolve(function.attrs["heir.interface"]))
        roles = frozenset(map(unquote, attributes.split(entries.get("roles", "[]"))))
        return Interface(roles, unquote(entries.get("func_name", "")), attributes.integer(entries.get("index", "")))
    return Interface()


def is_client_helper(module: Module, function: Op) -> bool:
    """Whether HEIR made this function to encrypt, decrypt or pack on the client's side."""
    return any(role.startswith("client.") for role in interface(module, function).roles)


def entry_function(module: Module, name: str | None = None) -> Op:
    """The named function; or else HEIR's entry function, or the first that no other calls, preferring public ones."""
    functions = [op for op in module.functions() if op.regions[0].ops]
    if name is None:
        called = set(callees(module).values())

        def rank(op: Op) -> tuple[bool, ...]:
            entry = "entry" in interface(module, op).roles
            return not entry, is_client_helper(module, op), op in called, is_private(op)

        chosen = sorted(functions, key=rank)
    else:
        chosen = [op for op in functions if symbol_name(op) == name.removeprefix("@")]
    if not chosen:
        names = ", ".join(map(symbol_name, functions))
        wanted = "function with a body" if name is None else f"function named {name}"
        raise HeirlogError(f"there is no {wanted}", Position(module.source.name), names and f"choose one of: {names}")
    return chosen[0]

"""Building a `secret.generic`, and looking out of one."""

from heirlog.ir import types
from heirlog.ir.core import Op, Value


def generic_on(secret: Value) -> Op:
    """A `secret.generic` that yields the content of `secret`, for ops to be inserted in."""
    generic = Op("secret.generic", [secret], [secret.type])
    body = generic.add_region([types.plain_of(secret.type)])
    body.append(Op("secret.yield", body.args))
    return generic


def from_outside(value: Value) -> Value:
    """What is passed in for an argument of a `secret.generic`; any other value itself."""
    while value.op.name == "secret.generic" and value.owner is not value.op:
        value = value.op.operands[value.block.args.index(value)]
    return value

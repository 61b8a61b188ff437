"""Building a `secret.generic`."""

from heirlog.ir import types
from heirlog.ir.core import Op, Value


def generic_on(secret: Value) -> Op:
    """A `secret.generic` that yields the content of `secret`, for ops to be inserted in."""
    generic = Op("secret.generic", [secret], [secret.type])
    body = generic.add_region([types.plain_of(secret.type)])
    body.append(Op("secret.yield", body.args))
    return generic

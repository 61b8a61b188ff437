"""Where a backend's rotation is not the cyclic one that the proofs assume.

HEIR repeats a tensor's row until the slots are full, and a backend rotates N/2 slots: under BGV and BFV, each of two
rows of that length. That is the tensor's own rotation if its length divides N/2, which is a power of two.
"""

from heirlog.ir import types
from heirlog.ir.core import Module
from heirlog.ir.kernels import ROTATING_OPS
from heirlog.support.errors import Diagnostic
from heirlog.targets.parameters import SchemeParameters, stated_text


def uneven_rotations(*modules: Module) -> list[Diagnostic]:
    """A warning for the first rotation of a length that does not divide a row of slots."""
    for module in modules:
        row = SchemeParameters.read(stated_text(module)).ring_size // 2
        for op in module.walk():
            length = (types.shape(op.results[0].type) or (0,))[-1] if op.name in ROTATING_OPS else 0
            if length and (length & length - 1 or row % length):
                slots = f"a row of {row} slots" if row else "a row of slots"
                message = f"the proof takes this rotation to be cyclic over {length} elements, "
                message += f"but a backend's is not, since {length} does not divide {slots}"
                return [Diagnostic(message, module.position(op), "warning", "uneven_rotation")]
    return []

"""A managed program as Lattigo is to run it: under which parameters, at which levels, and with which keys."""

from functools import cached_property

from heirlog.analysis.relations import Analysis
from heirlog.analysis.rotation_keys import rotation_keys
from heirlog.ir import types
from heirlog.ir.core import Op, Value
from heirlog.ir.symbols import entry_function, is_client_helper
from heirlog.targets.parameters import SchemeParameters

_CHANGING_LEVELS = ("modreduce", "level_reduce", "level_reduce_min", "adjust_scale")


class Managed:
    """`spare` primes lie below the program's level 0. Each ciphertext is a row of `slots` numbers."""

    def __init__(self, analysis: Analysis, name: str, parameters: SchemeParameters, spare: int = 0) -> None:
        analysis.need("secret", "ciphertext_op", "op_semantics", "level", "product_scale")
        self.analysis, self.module, self.parameters, self.spare = analysis, analysis.module, parameters, spare
        self.scheme, self.entry = str(analysis.scheme), entry_function(self.module, name)
        self.secret: set[Value] = analysis.members("secret")
        self.roles: dict[Op, str] = analysis.mapping("ciphertext_op")
        self.kinds: dict[str, str] = analysis.mapping("op_semantics")
        self._levels, self._products = analysis.mapping("level"), analysis.members("product_scale")
        served = (
            op for each in self.module.functions() if not is_client_helper(self.module, each) for op in each.walk()
        )
        made = (value for op in served for value in (*op.results, *(v for block in op.regions for v in block.args)))
        secrets = [value for value in made if value in self.secret]
        self.slots = max((types.row_length(value.type) for value in secrets), default=1)
        for value in secrets:
            shape = types.shape(value.type)
            if shape[-1:] != (self.slots,) or None in shape or self.slots & self.slots - 1:
                cause = f"a secret of type {types.plain_of(value.type)} is not whole ciphertexts of {self.slots} slots"
                raise self.module.error(value.op, cause)

    def level(self, value: Value) -> int:
        """Under Lattigo's BFV every ciphertext keeps all primes."""
        top = len(self.parameters.q) - 1
        return top if self.scheme == "bfv" else self._levels.get(value, 0) + self.spare

    def is_product(self, value: Value) -> bool:
        return value in self._products

    def is_idle(self, op: Op) -> bool:
        """Whether the op gives its operand as it is: a cast of a secret, or management with nothing to do."""
        role = self.roles.get(op)
        if op.name.startswith("mgmt."):
            return role in (None, "init") or (self.scheme == "bfv" and role in _CHANGING_LEVELS)
        return role == "move" and op.name.startswith("arith.")

    @cached_property
    def bootstraps(self) -> bool:
        return "bootstrap" in self.roles.values()

    @cached_property
    def relinearization(self) -> int:
        """The highest level at which that key is used, or -1."""
        series = (op for op, kind in self.analysis.rows("kernel_op") if kind == "chebyshev")
        users = [*series, *(op for op, role in self.roles.items() if role == "relinearize")]
        return max((self.level(op.operands[0]) for op in users), default=-1)

    @cached_property
    def rotations(self) -> dict[int, int]:
        """That level for each shift. The ring repeats a row, so shifts that differ by its length share a key."""
        keys, levels = rotation_keys(self.analysis), dict[int, int]()
        for op in keys.unlisted:
            help = "each rotation needs a key, so its shift must follow from constants and loops with constant bounds"
            if op.name == "tensor_ext.rotate" and op.operands[1].type != "index":
                help = "HEIR packs this shift as if it were data: make it an index, with arith.index_cast"
            raise self.module.error(op, "the shift of this rotation is not known", help)
        for op, shifts in keys.by_op.items():
            for shift in {shift % self.slots for shift in shifts} - {0}:
                levels[shift] = max(levels.get(shift, 0), self.level(op.operands[0]))
        return dict(sorted(levels.items()))

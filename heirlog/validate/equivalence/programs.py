"""One side of a comparison: its functions by name, and what identifies each of its ops."""

import math
import re
from collections.abc import Collection, Hashable, Mapping
from fractions import Fraction
from functools import cached_property

from heirlog.ir import annotations, attributes, constants, symbols
from heirlog.ir.core import STRING, Block, Module, Op
from heirlog.ir.syntax.forms import DEFAULT_PROPERTIES

Key = tuple[str, ...]
TRANSPARENT = frozenset(
    {"relinearize", "modreduce", "level_reduce", "level_reduce_min", "adjust_scale", "bootstrap", "init"}
    | {"conceal", "reveal"}
)
CONTROL = frozenset({"scf.for", "affine.for", "scf.while", "scf.if", "affine.if", "secret.generic"})
_MAY_LOOP = ("scf.for", "affine.for", "scf.while", "func.call")
_EFFECTFUL = (None, "memory", "observe")
_ERASED = (annotations.KEY, "__argattrs", "__resattrs")
_RESOURCE = re.compile(rf"dense_resource<\s*({STRING}|[^\s>]+)\s*>")


class Comparand:
    """`kinds` is the relation `op_semantics`. A function's key is its name after those of its enclosing modules."""

    def __init__(self, module: Module, kinds: Mapping[str, str]) -> None:
        self.module = module
        self.kinds = kinds
        self.functions: dict[Key, Op] = {}
        self.others: list[tuple[Key, Op]] = []
        self._collect(module.body, ())
        self.keys = {function: key for key, function in self.functions.items()}
        self._effects: dict[Op, bool] = {}
        self._loops: dict[Op, bool] = {}

    def _collect(self, container: Block, path: Key) -> None:
        if not path and [op.name for op in container.ops] == ["builtin.module"]:
            container = container.ops[0].regions[0]
        modules = [op for op in container.ops if op.name == "builtin.module"]
        for number, op in enumerate(modules):
            self._collect(op.regions[0], (*path, f"{number}:{attributes.symbol_name(op)}"))
        for op in container.ops:
            if op.name == "func.func":
                if self.functions.setdefault((*path, attributes.symbol_name(op)), op) is not op:
                    raise self.module.error(op, f"function @{attributes.symbol_name(op)} is defined twice")
            elif op.name != "builtin.module":
                self.others.append((path, op))

    @cached_property
    def callees(self) -> dict[Op, Op]:
        return symbols.callees(self.module)

    def text(self, written: str) -> str:
        """An attribute with its aliases and resources written out."""
        text = self.module.resolve(written)
        if "dense_resource" not in text:
            return text
        blobs = attributes.resources(self.module.resources)
        return _RESOURCE.sub(lambda match: f"blob<{blobs.get(attributes.unquote(match[1]), match[0])}>", text)

    def settings(self, op: Op) -> Hashable:
        """The properties and attributes that can bear on what `op` computes."""
        known = op.name in self.kinds
        entries = [*op.props.items()]
        entries += [(name, text) for name, text in op.attrs.items() if not (known and "." in name)]
        if op.name.startswith(("arith.", "math.", "math_ext.")):
            entries = [(name, text) for name, text in entries if name != "degree" and not name.startswith("domain_")]
        kept = [(name, text) for name, text in entries if name not in _ERASED and DEFAULT_PROPERTIES.get(name) != text]
        return tuple(sorted((name, self.text(text)) for name, text in kept))

    def number(self, op: Op) -> int | float | Fraction | None:
        """The number in every element of a constant, rounded to its type. It is a float only if it is not finite."""
        number = constants.stored_value(self.module, op)
        return Fraction(number) if isinstance(number, float) and math.isfinite(number) else number

    def is_pure(self, op: Op) -> bool:
        """Whether the results of `op`, which has no regions, depend on its operands alone and it changes nothing."""
        return self.kinds.get(op.name) not in _EFFECTFUL and len(op.results) == 1 and not op.regions

    def has_effects(self, function: Op) -> bool:
        """Whether a call may do more than return values. So may any function that is declared only, or recurses."""
        if function not in self._effects:
            self._effects[function] = True
            body = function.regions[0]
            self._effects[function] = not body.ops or any(map(self._has_effect, body.walk()))
        return self._effects[function]

    def _has_effect(self, op: Op) -> bool:
        if op.name == "func.call":
            return self.has_effects(self.callees[op])
        return not (self.is_pure(op) or op.name in CONTROL or op is op.block.ops[-1])

    def reached(self, function: Op, shared: Collection[Key] = ()) -> list[Op]:
        """The ops of `function`, and of the functions that it calls and that are not `shared`."""
        functions, ops = [function], []
        for caller in functions:
            for op in caller.regions[0].walk():
                ops.append(op)
                callee = self.callees.get(op)
                if callee and callee not in functions and self.keys.get(callee) not in shared:
                    functions.append(callee)
        return ops

    def may_loop(self, op: Op) -> bool:
        if op not in self._loops:
            self._loops[op] = any(inner.name in _MAY_LOOP for region in op.regions for inner in region.walk())
        return self._loops[op]

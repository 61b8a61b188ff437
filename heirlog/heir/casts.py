"""Ridding a managed program of its casts of secrets, most of which HEIR cannot lower.

A slot has one width, whatever its type says. So all secrets get one element type, and the cleartexts that meet them,
or that the client decrypts, are cast instead. The gate decides whether the source's casts may be left out so.
"""

from collections.abc import Sequence

from heirlog.analysis.relations import Analysis
from heirlog.ir import types
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.ir.symbols import callees

_CASTS = {
    f"arith.{name}"
    for name in ("extsi", "extui", "trunci", "sitofp", "uitofp", "index_cast", "index_castui", "extf", "truncf")
}


def without_secret_casts(analysis: Analysis) -> Module:
    """A copy, or the module itself if it has no such cast."""
    module, secret = analysis.module, analysis.members("secret")
    if not any(op.name in _CASTS and op.operands[0] in secret for op in module.walk()):
        return module
    copy = module.clone()
    pairs = zip(_values(module), _values(copy), strict=True)
    secret = {new for old, new in pairs if old in secret or types.is_secret(old.type)}
    _Widener(copy, secret).run()
    return copy


def _values(module: Module) -> list[Value]:
    return [value for op in module.walk() for each in (op.results, *(r.args for r in op.regions)) for value in each]


class _Widener:
    def __init__(self, module: Module, secret: set[Value]) -> None:
        self._module, self._secret, self._rewriter = module, secret, Rewriter(module)
        elements = {types.element(value.type) for value in secret}
        self._element = "f64" if any(map(types.is_float, elements)) else "i64"
        self._callees = callees(module)

    def _widened(self, type: str) -> str:
        plain = types.with_element(types.plain_of(type), self._element)
        return types.secret_of(plain) if types.is_secret(type) else plain

    def run(self) -> None:
        rewriter, ops = self._rewriter, list(self._module.walk())
        for value in self._secret:
            rewriter.modify(value.op)
            value.type = self._widened(value.type)
        for op in ops:
            if op.name in _CASTS and op.operands[0] in self._secret:
                rewriter.replace(op, [], op.operands)
            elif op.name == "secret.reveal":
                self._reveal(op)
            else:
                for index in self._meeting(op):
                    rewriter.set_operand(op, index, self._as_secrets_are(op.operands[index], op))
        rewriter.commit()
        for function in self._module.functions():
            if (body := function.regions[0]).ops:
                takes, gives = ([value.type for value in side] for side in (body.args, body.ops[-1].operands))
                rewriter.modify(function).props = {**function.props, "function_type": types.function_type(takes, gives)}
        rewriter.commit()

    def _meeting(self, op: Op) -> list[int]:
        """The places of the public operands that must have the secrets' type."""
        targets: Sequence[Value]
        if op.name in ("scf.for", "affine.for"):
            targets = op.results
        elif op.name in ("scf.yield", "affine.yield", "secret.yield"):
            targets = op.block.parent.results
        elif op.name == "secret.generic":
            targets = op.regions[0].args
        elif op.name == "func.call":
            targets = self._callees[op].regions[0].args
        elif op.name == "tensor.insert":
            targets = [op.results[0]] * 2 + op.operands[2:]
        else:
            targets = [op.results[0] if op.results and _is_data(op, value) else value for value in op.operands]
        first = len(op.operands) - len(targets)
        places = (index for index, target in enumerate(targets, first) if target in self._secret)
        return [index for index in places if op.operands[index] not in self._secret]

    def _as_secrets_are(self, value: Value, user: Op) -> Value:
        own, type = types.element(value.type), self._widened(value.type)
        if own == self._element:
            return value
        if value.op.name in ("mgmt.init", "tensor.empty"):
            operands = [self._as_secrets_are(each, user) for each in value.op.operands]
            op = Op(value.op.name, operands, [type], value.op.props, value.op.attrs)
            self._rewriter.erase_if_unused([value.op])
        elif types.is_float(own):
            op = Op("arith.extf", [value], [type])
        elif own == "index":
            op = Op("arith.index_cast", [value], [types.with_element(type, "i64")])
            return self._as_secrets_are(self._rewriter.insert_before(user, op).results[0], user)
        else:
            sign = "ui" if own == "i1" else "si"
            op = Op(f"arith.{sign}tofp" if self._element == "f64" else f"arith.ext{sign}", [value], [type])
        return self._rewriter.insert_before(user, op).results[0]

    def _reveal(self, op: Op) -> None:
        if (own := types.element(type := op.results[0].type)) != self._element:
            wide = Op(op.name, op.operands, [self._widened(type)], op.props, op.attrs)
            name = "truncf" if types.is_float(own) else "index_cast" if own == "index" else "trunci"
            narrow = Op(f"arith.{name}", wide.results, [type])
            self._rewriter.replace(op, [wide, narrow], narrow.results)


def _is_data(op: Op, value: Value) -> bool:
    """As against a shift, an offset or a condition."""
    if op.name == "arith.select":
        return value is not op.operands[0]
    return types.is_shaped(value.type) or op.name.startswith(("arith.", "secret.", "tensor.from_elements"))

"""Bringing functions out of the calls and the linalg bodies that front ends wrap them in.

A function on whole tensors is one op for the packer and the interpreter, and one whose parts were spread over several
linalg ops can be recognised. What a wrapper states of domain and degree is handed to the functions inside it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set

from heirlog.ir import attributes, linalg, types
from heirlog.ir.constants import constant
from heirlog.ir.core import NOWHERE, Module, Op, Value
from heirlog.ir.rewriter import Replacement
from heirlog.ir.symbols import callees, is_private
from heirlog.ir.syntax.forms import ARITHMETIC
from heirlog.passes.context import Context
from heirlog.passes.loops.forms import copy_block
from heirlog.passes.polynomial import softmax
from heirlog.passes.polynomial.building import Builder
from heirlog.passes.polynomial.extremes import Bounds, grow_trees
from heirlog.passes.polynomial.finding import secret_functions
from heirlog.passes.polynomial.guards import fold_guards, guards
from heirlog.passes.polynomial.masks import unmask_powers
from heirlog.passes.polynomial.slopes import share_bends
from heirlog.passes.polynomial.splitting import flatten_branches, split
from heirlog.polynomials.patterns import FIT_KEYS, ROOTS, Patterns, is_nest
from heirlog.polynomials.series import Domain
from heirlog.polynomials.uniform import writes_once
from heirlog.running.ranges import value_ranges


def expose(context: Context, bounds: Bounds | None = None) -> None:
    """What is left for polynomials is functions of one value, and maxima of two. `bounds` rest on samples."""

    def intervals(module: Module) -> Mapping[Value, Domain]:
        return value_ranges(context.analysis, context.options)

    # Each call that states a domain or a degree needs fits of its own.
    inline_calls(context, ROOTS, lambda call: bool(_stated(call)))
    softmax.write_out(context)
    if not secret_functions(context):
        return
    if guards(context):  # Their answers depend on what each caller passes.
        inline_calls(context, context.op_names)
    flatten_branches(context)
    _lift_nests(context)
    fold_guards(context)
    softmax.drop_maxima(context, bounds or intervals, sampled=bounds is not None)
    unmask_powers(context, bounds or intervals)
    grow_trees(context, bounds or intervals)
    _lift_nests(context)
    _drop_unused(context)
    split(context)
    share_bends(context)


def inline_calls(context: Context, names: Set[str], wanted: Callable[[Op], bool] = lambda call: True) -> None:
    """Inline the `wanted` calls of functions that hold ops of these names, innermost first."""
    module = context.module
    while calls := [op for op in module.walk() if op.name == "func.call" and wanted(op)]:
        called = callees(module)
        inside = {call: {op.name for op in called[call].walk()} for call in calls}
        if not (calls := [op for op in calls if "func.call" not in inside[op] and not names.isdisjoint(inside[op])]):
            return
        with context.rewrite() as rewriter:
            for call in calls:
                rewriter.replace(call, *_inlined(module, call, called[call]))
            still_called = {function for call, function in called.items() if call not in calls}
            for function in filter(is_private, {called[call] for call in calls} - still_called):
                rewriter.erase(function)


def _inlined(module: Module, call: Op, function: Op) -> Replacement:
    copy, stated = copy_block(function.regions[0], call.operands), _stated(call)
    ops = [inner for op in copy.ops for inner in op.walk()]
    if stated and (roots := [op for op in ops if op.name in ROOTS]):
        for op in ops:
            op.attrs = attributes.without(op.attrs, *stated)
        _hand_down(Patterns(module), stated, ops)
        roots[-1].offset = call.offset  # Fits are told apart by their places.
    return copy


def _stated(op: Op) -> dict[str, str]:
    return {key: text for key, text in op.attrs.items() if key in FIT_KEYS}


def _hand_down(patterns: Patterns, stated: Mapping[str, str], ops: Sequence[Op]) -> None:
    """Give the last op of each function among these new ops what none of its ops states."""
    covered: set[Op] = set()
    for op in reversed(ops):
        if op.name in ROOTS and op not in covered:
            parts = match.ops if (match := patterns.match(op)) else (op,)
            covered.update(parts)
            op.attrs = {**attributes.without(stated, *(key for part in parts for key in part.attrs)), **op.attrs}


def _lift_nests(context: Context) -> None:
    """Those that hold a function, and those around them that may be further steps of it."""
    module, patterns = context.module, Patterns(context.module)
    functions = secret_functions(context)
    holders = [op.block.parent if is_nest(op.block.parent) else op for op in functions]
    choices = {op for op in functions if op.name == "arith.select"}
    secret, readers = context.analysis.members("secret"), defaultdict[Value, list[Op]](list)
    for op in module.walk():
        for value in op.operands:
            readers[value].append(op)

    def is_step(op: Op) -> bool:
        if not is_nest(op):
            return op.name in ARITHMETIC
        if len(op.regions[0].ops) < 2 or not _is_elementwise(module, op):
            return False
        inputs = op.operands[: linalg.input_count(op)]
        return is_slope(op) or all(value in secret or patterns.constant(value) is not None for value in inputs)

    def is_slope(op: Op) -> bool:
        """Whether it is a product that a choice by a secret reads."""
        product = [step.name for step in op.regions[0].ops[:-1]] == ["arith.mulf"]
        return product and not choices.isdisjoint(step for user in readers[op.results[0]] for step in user.walk())

    reached = dict.fromkeys(holders)
    for op in holders:
        near = [value.op for value in op.operands if value in secret]
        near += [user for value in op.results for user in readers[value]]
        for new in (each for each in near if each not in reached and is_step(each)):
            reached[new] = None
            holders.append(new)
    nests = filter(is_nest, reached)
    if lifted := {nest: _Lifter(module, nest).lift() for nest in nests if _is_elementwise(module, nest)}:
        with context.rewrite() as rewriter:
            for nest, (ops, values) in lifted.items():
                rewriter.replace(nest, ops, values)
                rewriter.erase_if_unused([*ops, *(each.op for each in nest.operands if each.op.name == "tensor.empty")])


def _is_elementwise(module: Module, nest: Op) -> bool:
    """Whether its body is arithmetic on elements of its inputs, which fills static tensors of one shape."""
    body, count = nest.regions[0], linalg.input_count(nest)
    if nest.name in linalg.NAMED or not nest.results or any(None in types.shape(each.type) for each in nest.operands):
        return False
    outputs = {tuple(affine.plain_dimensions()) for affine in linalg.indexing_maps(module, nest)[count:]}
    return (
        len(outputs) == 1
        and writes_once(module, nest, count)
        and not any(value.type.startswith("memref") for value in nest.operands)
        and all(op.name in ARITHMETIC for op in body.ops[:-1])
        and not any(
            value in body.args[count:] or types.is_shaped(value.type) for op in body.ops for value in op.operands
        )
    )


class _Lifter:
    """Makes the ops on whole tensors that compute what one elementwise nest does."""

    def __init__(self, module: Module, nest: Op) -> None:
        self._module, self._nest, self._patterns = module, nest, Patterns(module)
        self._ops: list[Op] = []
        self._tensors: dict[Value, Value] = {}

    def lift(self) -> Replacement:
        *steps, end = self._nest.regions[0].ops
        for op in steps:
            if op.operands:
                operands, results = list(map(self._tensor, op.operands)), [self._type(each) for each in op.results]
                new = Op(op.name, operands, results, op.props, op.attrs, op.offset)
            else:
                new = op.clone({})
            self._add(new).loc = op.loc
            for old, value in zip(op.results, new.results, strict=True):
                self._tensors[old] = value if op.operands else self._splat(value)
                value.name = old.name
        values = list(map(self._tensor, end.operands))
        _hand_down(self._patterns, _stated(self._nest), self._ops)
        return Replacement(self._ops, values)

    def _add(self, op: Op) -> Op:
        self._ops.append(op)
        return op

    def _type(self, scalar: Value) -> str:
        return types.with_element(self._nest.results[0].type, scalar.type)

    def _tensor(self, scalar: Value) -> Value:
        if scalar not in self._tensors:
            arguments = self._nest.regions[0].args
            if types.is_float(scalar.type) and (number := self._patterns.constant(scalar)) is not None:
                self._tensors[scalar] = self._add(constant(number, self._type(scalar), NOWHERE)).results[0]
            else:
                self._tensors[scalar] = (
                    self._input(arguments.index(scalar)) if scalar in arguments else self._splat(scalar)
                )
        return self._tensors[scalar]

    def _splat(self, scalar: Value) -> Value:
        return self._add(Op("tensor.splat", [scalar], [self._type(scalar)])).results[0]

    def _input(self, index: int) -> Value:
        """This input, with its elements where the results have theirs."""
        nest, given = self._nest, self._nest.operands[index]
        if not types.is_shaped(given.type):
            return self._splat(given)
        maps = linalg.indexing_maps(self._module, nest)
        if maps[index].plain_dimensions() == maps[-1].plain_dimensions():
            return given
        element = nest.regions[0].args[index]
        texts = attributes.split(self._module.resolve(nest.props["indexing_maps"]))
        builder, kinds = Builder(), ["parallel"] * maps[-1].dimensions
        copy = builder.nest([given, builder.empty(self._type(element))], [texts[index], texts[-1]], kinds)
        self._ops += builder.ops
        return copy


def _drop_unused(context: Context) -> None:
    """A function whose result nothing uses needs no domain."""
    functions, live = secret_functions(context), context.analysis.members("live_op")
    if not live.issuperset(functions):
        with context.rewrite() as rewriter:
            rewriter.erase_if_unused(op for op in context.module.walk() if op.name in ARITHMETIC and op not in live)

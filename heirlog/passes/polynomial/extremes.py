"""A maximum or minimum over axes or windows, as a tree of maxima of whole tensors."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from heirlog.ir import attributes, linalg, types
from heirlog.ir.arrays import sized
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.passes.context import Context
from heirlog.passes.polynomial.building import Builder, affine_map, tensor_type
from heirlog.passes.polynomial.known import Known, filled
from heirlog.polynomials.formulas import EXTREMES
from heirlog.polynomials.functions import BINARY
from heirlog.polynomials.patterns import ANYWHERE, FIT_KEYS, ordering
from heirlog.polynomials.series import Domain
from heirlog.polynomials.uniform import uniform_number

MAXIMUM, MINIMUM = "arith.maximumf", "arith.minimumf"
_ENDLESS = 1e30
"""Front ends write an infinity, or else the largest f32."""
Bounds = Callable[[Module], Mapping[Value, Domain]]


def extreme_of(op: Op) -> tuple[str, list[Value]] | None:
    """The name and operands of the maximum or minimum that `op` gives, which may be a choice by a comparison."""
    if op.name in EXTREMES:
        return MAXIMUM if BINARY[op.name][0] == "max" else MINIMUM, op.operands
    if op.name == "arith.select" and (relation := ordering(compare := op.operands[0].op)):
        for order, kinds in ((op.operands[1:], "g"), (op.operands[:0:-1], "l")):
            if compare.operands == order:
                return MAXIMUM if relation[0] == kinds else MINIMUM, compare.operands
    return None


class Reduction(NamedTuple):
    """Result `output` of `nest` is the extreme called `name` of the `term` that `steps` of its body compute."""

    nest: Op
    output: int
    name: str
    term: Value
    steps: list[Op]


def reductions(context: Context) -> list[Reduction]:
    """Those of secrets with static shapes, whose other results, such as the place of the maximum, are unused."""
    ops = context.analysis.facts.ops
    nests = [op for op in ops if op.name in linalg.STRUCTURED and any(map(extreme_of, op.regions[0].ops))]
    used, found = {value for op in ops for value in op.operands} if nests else set(), []
    for nest in nests:
        live, body = [index for index, value in enumerate(nest.results) if value in used], nest.regions[0]
        if len(live) != 1 or any(None in types.shape(value.type) for value in nest.operands):
            continue
        outputs, joined = body.args[-len(nest.results) :], body.ops[-1].operands[live[0]]
        name, pair = extreme_of(joined.op) or ("", [])
        if len(terms := [value for value in pair if value is not outputs[live[0]]]) != 1:
            continue
        needed, steps = set(terms), list[Op]()
        for op in reversed(body.ops):
            if not needed.isdisjoint(op.results):
                steps.insert(0, op)
                needed.update(value for inner in op.walk() for value in inner.operands)
        if needed.isdisjoint(outputs) and terms[0] in context.analysis.members("encrypted"):
            found.append(Reduction(nest, live[0], name, terms[0], steps))
    return found


def grow_trees(context: Context, bounds: Bounds) -> None:
    if not (found := reductions(context)):
        return
    module = context.module
    pads = {each.nest: [value.op for value in each.nest.operands if _is_endless(module, value, each)] for each in found}
    borders = {each.nest: _border(module, each, pads[each.nest]) for each in found}
    ranges = bounds(module) if any(pads[nest] and border is None for nest, border in borders.items()) else {}
    with context.rewrite() as rewriter:
        for each in found:
            builder, border, finite = Builder(), borders[each.nest], dict[Value, Value]()
            for pad in pads[each.nest]:
                # No element lies beyond its range, so the end of that serves as well as an infinity.
                end = ranges.get(pad.operands[0], ANYWHERE)[each.name == MINIMUM] if border is None else 0
                if math.isfinite(end):
                    copy = pad.clone({})
                    copy.regions[0].ops[-1].operands = [builder.number(end, types.element(pad.results[0].type))]
                    finite[pad.results[0]] = builder.add(copy)
            if terms := _terms(module, each, finite, builder):
                result = _tree(module, each, terms if border is None else _mended(builder, terms, border), builder)
                for op in builder.ops:
                    rewriter.insert_before(each.nest, op)
                rewriter.replace_uses(each.nest.results[each.output], result)
                rewriter.erase(each.nest)
            rewriter.erase_if_unused(pads[each.nest])


def _border(module: Module, reduction: Reduction, pads: list[Op]) -> Any:
    """Which of the terms are padding, if they are plain copies and each result has one that is not. Otherwise None."""
    if len(pads) != 1 or reduction.steps or reduction.term.owner is not reduction.nest.regions[0]:
        return None
    known, [pad] = Known(module), pads
    if None in types.shape(pad.operands[0].type) or not (terms := _terms(module, reduction, {}, Builder())):
        return None
    known.data[pad.operands[0]] = filled(0, pad.operands[0].type)
    return None if (data := known.of(terms)) is None or (data != 0).all(0).any() else data != 0


def _mended(builder: Builder, terms: Value, border: Any) -> Value:
    """Zeros on the `border` become copies of another term of their result, which keeps the differences small.

    It is the term that is on the border for the fewest results, so that few moves fetch it.
    """
    rarest = np.argsort(border.reshape(len(border), -1).sum(1), kind="stable")
    chosen, shape = rarest[np.argmin(border[rarest], 0)], list(border.shape)
    maps = [affine_map(len(shape), [None, *range(1, len(shape))]), affine_map(len(shape), range(len(shape)))]
    total = terms
    for row in np.unique(chosen[border.any(0)]).tolist():
        operands = [_rows(builder, terms, row, [1, *shape[1:]]), builder.empty(terms.type)]
        copies = builder.nest(operands, maps, ["parallel"] * len(shape))
        taken = builder.op("arith.mulf", copies, builder.numbers(border & (chosen == row), terms.type))
        total = builder.op("arith.addf", total, taken)
    return total


def _is_endless(module: Module, value: Value, reduction: Reduction) -> bool:
    """Whether it is a pad whose border never wins."""
    return value.op.name == "tensor.pad" and _never_wins(module, value.op.regions[0].ops[-1].operands[0], reduction)


def _never_wins(module: Module, value: Value, reduction: Reduction) -> bool:
    return (uniform_number(module, value) or 0) * (-1 if reduction.name == MAXIMUM else 1) > _ENDLESS


def _terms(module: Module, reduction: Reduction, finite: Mapping[Value, Value], builder: Builder) -> Value | None:
    """All terms are laid out with a first axis for those of one result."""
    nest, index, _, term, steps = reduction
    count, maps = linalg.input_count(nest), linalg.indexing_maps(module, nest)
    start, kept = nest.operands[count + index], maps[count + index].plain_dimensions()
    sizes = {
        loop: size or 0
        for affine, value in zip(maps, nest.operands, strict=True)
        for loop, size in zip(affine.plain_dimensions(), types.shape(value.type), strict=True)
    }
    loops = maps[0].dimensions
    outer = [loop for loop in kept if loop is not None]
    inner = [loop for loop in range(loops) if loop not in outer]
    shape, length = [sizes[loop] for loop in outer], math.prod(sizes[loop] for loop in inner)
    if not inner or not length or math.prod(shape) != math.prod(size or 0 for size in types.shape(start.type)):
        return None

    def body(block: Block) -> Value:
        copies = dict(zip(nest.regions[0].args[:count], block.args, strict=False))
        block.set_ops([op.clone(copies) for op in steps])
        return copies[term]

    texts = attributes.split(module.resolve(nest.props.get("indexing_maps") or linalg.implied_maps(module, nest)))
    laid_out = builder.empty(tensor_type([sizes[loop] for loop in inner + outer], start.type))
    operands = [*(finite.get(value, value) for value in nest.operands[:count]), laid_out]
    terms = builder.nest(operands, [*texts[:count], affine_map(loops, inner + outer)], ["parallel"] * loops, body)
    if len(inner) > 1:
        groups = {"reassociation": str([list(range(len(inner))), *([axis] for axis in range(len(inner), loops))])}
        terms = builder.add(Op("tensor.collapse_shape", [terms], [tensor_type([length, *shape], start.type)], groups))
    return terms


def _tree(module: Module, reduction: Reduction, terms: Value, builder: Builder) -> Value:
    """Each round halves the first axis of `terms`."""
    nest, index, name, _, _ = reduction
    at, (length, *shape) = linalg.input_count(nest) + index, sized(terms.type)
    start, kept = nest.operands[at], linalg.indexing_maps(module, nest)[at].plain_dimensions()
    outer = [loop for loop in kept if loop is not None]
    stated = {
        key: text
        for op in (nest, nest.regions[0].ops[-1].operands[index].op)
        for key, text in op.attrs.items()
        if key in FIT_KEYS
    }
    while length > 1:
        half = (length + 1) // 2  # Of an odd number, the middle one is in both halves.
        halves = [_rows(builder, terms, first, [half, *shape]) for first in (0, length - half)]
        terms, length = builder.op(name, *halves, attrs=stated), half
    places = [None if loop is None else outer.index(loop) for loop in kept]
    maps_back = [affine_map(len(outer), [None, *range(len(outer))]), affine_map(len(outer), places)]
    result = builder.nest([terms, builder.empty(start.type)], maps_back, ["parallel"] * len(outer))
    return result if _never_wins(module, start, reduction) else builder.op(name, result, start)


def _rows(builder: Builder, tensor: Value, first: int, shape: list[int]) -> Value:
    lists = {"offsets": [first] + [0] * len(shape[1:]), "sizes": shape, "strides": [1] * len(shape)}
    props = {f"static_{name}": attributes.format_integers(numbers) for name, numbers in lists.items()}
    props["operandSegmentSizes"] = attributes.format_integers([1, 0, 0, 0], "i32")
    return builder.add(Op("tensor.extract_slice", [tensor], [tensor_type(shape, tensor.type)], props))

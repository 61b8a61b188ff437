"""The term of each op that has no regions and no effects."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial, reduce

from heirlog.ir import attributes, types
from heirlog.ir.affine import parse_affine
from heirlog.ir.core import Op
from heirlog.ir.faults import FAULTS
from heirlog.ir.integers import operation_of
from heirlog.ir.kernels import ROTATING_OPS
from heirlog.ir.syntax.forms import INTEGER_PREDICATES
from heirlog.ir.syntax.pieces import DYNAMIC
from heirlog.polynomials.series import read_series
from heirlog.validate.equivalence import integers
from heirlog.validate.equivalence.programs import Comparand
from heirlog.validate.equivalence.terms import Term, Terms, is_dynamic, unsized

Builder = Callable[..., int]
MOVES_ROWS = ROTATING_OPS | {
    f"tensor.{name}" for name in ("extract_slice", "insert_slice", "concat", "collapse_shape", "expand_shape", "cast")
}
_RING = {f"arith.{name}{suffix}": name for name in ("add", "sub", "mul") for suffix in "if"}
_AFFINE = {"+": "add", "-": "sub", "*": "mul", "floordiv": "floordivsi", "ceildiv": "ceildivsi"}
_INDEXED = {"tensor.extract": 1, "tensor.insert": 2, "tensor.extract_slice": 1, "tensor.insert_slice": 2}


def builder(terms: Terms, program: Comparand, op: Op) -> Builder:
    """The function from the terms of the operands of `op` to that of its result."""
    type = types.plain_of(op.results[0].type)
    short = op.name.removeprefix("arith.")
    if op.name == "arith.constant":
        return cache(partial(_constant, terms, program, op, type))
    if op.name in _RING:
        return partial(_ring, terms, _RING[op.name], type)
    if op.name == "arith.negf":
        return lambda value: _ring(terms, "sub", type, terms.constant(0, terms.sized(value)), value)
    if op.name == "polynomial.eval":
        return partial(terms.polynomial, read_series(program.module, op))
    if op.name == "tensor.splat":
        return partial(_splat, terms, type)
    if not is_dynamic(type):
        if short in integers.FOLDED and "isExact" not in op.props:
            return partial(terms.apply, short, type)
        match op.name:
            case "arith.cmpi":
                predicate = INTEGER_PREDICATES[attributes.integer(op.props["predicate"]) or 0]
                return partial(compare, terms, predicate, type)
            case "arith.select":
                return terms.select
            case "affine.apply" | "affine.min" | "affine.max":
                name = "maxsi" if op.name == "affine.max" else "minsi"
                return lambda *inputs: extreme(terms, name, program.text(op.props["map"]), inputs)
    settings = program.settings(op)
    operation = operation_of(op) if types.integer_bits(type) and not is_dynamic(type) else None

    def unencoded(*args: int) -> int:
        if operation and all(arg in terms.numbers for arg in args):
            with suppress(*FAULTS):
                return terms.constant(operation(*[terms.numbers[arg] for arg in args]), type)
        return terms.operation(program.module, op, Term(op.name, type, args, settings))

    return unencoded


def _constant(terms: Terms, program: Comparand, op: Op, type: str) -> int:
    number = program.number(op)
    if isinstance(number, float):
        return terms.intern(Term("infinite", type, (), str(number)))
    if number is None:
        return terms.operation(program.module, op, Term("literal", type, (), program.text(op.props["value"])))
    return terms.constant(number, type)


def _ring(terms: Terms, name: str, type: str, left: int, right: int) -> int:
    if terms.nodes[left].name == "infinite" or terms.nodes[right].name == "infinite":
        return terms.intern(Term("infinite", type, (left, right), name))
    # Arithmetic can cancel a value, which must not lose its shape.
    if is_dynamic(type) and terms.sized(left) != terms.sized(right):
        return terms.intern(Term(f"{name} of two shapes", type, (left, right)))
    return terms.apply(name, terms.sized(left), left, right)


def _splat(terms: Terms, type: str, scalar: int, *sizes: int) -> int:
    if scalar in terms.numbers and (sized := _sized_by(terms, type, sizes) if sizes else type):
        return terms.constant(terms.numbers[scalar], sized)
    return terms.intern(Term("infinite" if terms.nodes[scalar].name == "infinite" else "splat", type, (scalar, *sizes)))


def _sized_by(terms: Terms, type: str, sizes: Sequence[int]) -> str | None:
    """The type of arithmetic on the one tensor whose dynamic dimensions these are, if there is one."""
    dimensions = [terms.nodes[size] for size in sizes]
    if any(node.name != "tensor.dim" for node in dimensions):
        return None
    sized = terms.sized(dimensions[0].args[0])
    found = [(terms.sized(node.args[0]), terms.numbers.get(node.args[1])) for node in dimensions]
    wanted = [(sized, axis) for axis, size in enumerate(types.shape(type)) if size is None]
    return sized if found == wanted and unsized(sized) == type else None


def compare(terms: Terms, predicate: str, type: str, left: int, right: int) -> int:
    """Every integer comparison, as `eq`, `slt` or `ult`, perhaps negated."""
    if predicate[1:] in ("gt", "le"):
        left, right = right, left
    term = terms.apply("eq" if predicate in ("eq", "ne") else predicate[0] + "lt", type, left, right)
    return terms.negate(term) if predicate.endswith("e") else term


def _expressions(terms: Terms, text: str, inputs: Sequence[int]) -> list[int]:
    def binary(operator: str, left: int, right: int) -> int:
        if operator == "mod":
            return binary("-", left, binary("*", binary("floordiv", left, right), right))
        return terms.apply(_AFFINE[operator], "index", left, right)

    return parse_affine(text).fold(inputs, lambda number: terms.constant(number, "index"), binary)


def extreme(terms: Terms, name: str, text: str, inputs: Sequence[int]) -> int:
    """The least or the greatest result of an affine map."""
    return reduce(partial(terms.apply, name, "index"), _expressions(terms, text, inputs))


def membership(terms: Terms, text: str, inputs: Sequence[int]) -> int:
    """The condition that `inputs` lie in an affine set."""
    zero = terms.constant(0, "index")
    pairs = zip(_expressions(terms, text, inputs), parse_affine(text).equalities, strict=True)
    tests = [compare(terms, "eq" if equal else "sge", "i1", value, zero) for value, equal in pairs]
    return reduce(partial(terms.apply, "andi", "i1"), tests) if tests else terms.constant(1, "i1")


def can_fail(op: Op) -> bool:
    return op.name.removeprefix("arith.") in integers.DIVISIONS or len(op.operands) > _INDEXED.get(op.name, 1 << 30)


def window(op: Op, operands: Sequence[int | None]) -> list[range] | None:
    """What a slice op names on each axis, if these numbers for its operands settle it and it lies in the tensor."""
    first = _INDEXED[op.name]
    given, shape = iter(operands[first:]), types.shape(op.operands[first - 1].type)
    lists = [
        [next(given, None) if number == DYNAMIC else number for number in attributes.integers(op.props[name])]
        for name in ("static_offsets", "static_sizes", "static_strides")
    ]
    if any(len(numbers) != len(shape) for numbers in lists):
        return None
    ranges = []
    for extent, offset, size, stride in zip(shape, *lists, strict=True):
        if extent is None or offset is None or size is None or stride is None or min(offset + 1, size, stride) < 1:
            return None
        ranges.append(range(offset, offset + size * stride, stride))
        if ranges[-1][-1] >= extent:
            return None
    return ranges


def hazard(terms: Terms, program: Comparand, op: Op, args: Sequence[int]) -> int | None:
    """A term that settles whether a division or an indexed access fails; None where it cannot fail."""
    numbers = terms.numbers
    if op.name not in _INDEXED:
        if numbers.get(args[1], 0) not in (0, -1):
            return None
        return terms.intern(Term("division", "", tuple(args), op.name))
    first = _INDEXED[op.name]
    tensor, indices = types.plain_of(op.operands[first - 1].type), args[first:]
    sizes = types.shape(tensor)
    if op.name.endswith("slice"):
        if not is_dynamic(op.operands[0].type) and window(op, [numbers.get(arg) for arg in args]) is not None:
            return None
    elif len(sizes) == len(indices):
        pairs = zip(indices, sizes, strict=True)
        if all(0 <= numbers.get(index, -1) < (size or 0) for index, size in pairs):
            return None
    return terms.intern(Term("hazard", tensor, tuple(args if None in sizes else indices), program.settings(op)))

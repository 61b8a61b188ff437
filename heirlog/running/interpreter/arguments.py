"""The arguments of a run: those given are checked, and the others are drawn from a seed."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from heirlog.ir import attributes, layouts, types
from heirlog.ir.arrays import Array, held, sized, width
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.faults import Fault
from heirlog.ir.symbols import secret_arguments
from heirlog.running.interpreter.values import fits

_DYNAMIC_SIZE = 4
_POSITIVE = ("math.log", "math.log2", "math.log10", "math.sqrt", "math.rsqrt")
_PASSES_ON = (
    *("mgmt.", "secret.conceal", "secret.reveal", "tensor.", "tensor_ext.rotate", "arith.index_cast"),
    *("linalg.broadcast", "linalg.copy", "linalg.fill", "linalg.transpose"),
)


def complete_arguments(module: Module, function: Op, given: Sequence[Any], seed: int) -> list[Any]:
    """A value for each argument. One number stands for a tensor that holds it everywhere."""
    parameters = function.regions[0].args
    if len(given) > len(parameters):
        name = attributes.symbol_name(function)
        raise module.error(function, f"@{name} takes {len(parameters)} arguments, but {len(given)} are given")
    arguments, uses = [], _Uses(function)
    for index, (value, secret) in enumerate(zip(parameters, secret_arguments(function), strict=True)):
        try:
            if index < len(given) and given[index] is not None:
                arguments.append(_convert(given[index], value.type))
            else:
                drawn = _draw(np.random.default_rng([seed, index]), value, secret, uses)
                arguments.append(
                    _laid_out(drawn, layouts.period(module, value)) if all(types.shape(value.type)) else drawn
                )
        except Fault as fault:
            raise module.error(function, f"argument {index} ({value.name}: {value.type}): {fault}") from None
    return arguments


def as_flags(arguments: Iterable[Any], most: float = math.inf) -> str:
    """The arguments as `heirlog run` takes them. One of over `most` elements is cut short, if those differ."""

    def shown(array: Array) -> str:
        array = np.asarray(array.flat[0]) if array.size and np.all(array == array.flat[0]) else array
        if array.size > most:
            return f"'[{', '.join(map(str, array.flat[:4]))}, ... {array.size} numbers]'"
        numbers = array.astype(str).astype(float) if array.dtype.kind == "f" else array
        text = json.dumps(numbers.tolist(), separators=(",", ":"))
        return f"'{text}'" if array.ndim else text

    return " ".join(f"--arg {shown(np.asarray(data))}" for data in arguments)


def _laid_out(drawn: Any, period: int) -> Any:
    return drawn[..., np.arange(drawn.shape[-1]) % period] if np.ndim(drawn) else drawn


def default_shape(type: str) -> tuple[int, ...]:
    return sized(type, [_DYNAMIC_SIZE] * types.shape(type).count(None))


def _convert(data: Any, type: str) -> Any:
    is_float = types.is_float(type)
    floats = is_float and isinstance(data, np.ndarray) and data.dtype.kind == "f"  # which need no look at each
    try:
        plain = data.tolist() if isinstance(data, np.ndarray | np.generic) and not floats else data
        array = np.array(plain, None if floats else object)
    except ValueError:
        raise Fault("its lists differ in length") from None
    if array.ndim and not fits(array.shape, type):
        raise Fault(f"the value given has shape {list(array.shape)}")
    for number in () if floats else array.flat:
        if not isinstance(number, int | np.integer) and not (is_float and isinstance(number, float | np.floating)):
            raise Fault(f"expected {'a number' if is_float else 'an integer'}, found {number!r:.40}")
        if not is_float and not -(1 << width(type) - 1) <= int(number) < 1 << width(type):
            raise Fault(f"{number} does not fit in {width(type)} bits")
    try:
        with np.errstate(over="raise"):
            return held(array if array.ndim else np.full(default_shape(type), array[()], object), type)
    except ArithmeticError:
        raise Fault(f"a number is too large for {types.element(type)}") from None


class _Uses:
    """Where an argument goes with its numbers unchanged. This only steers random draws, so it may miss uses."""

    def __init__(self, function: Op) -> None:
        self._function = function

    @cached_property
    def _direct(self) -> dict[Value, list[tuple[Op, int]]]:
        uses = defaultdict(list)
        for op in self._function.regions[0].walk():
            for index, value in enumerate(op.operands):
                uses[value].append((op, index))
        return uses

    def of(self, argument: Value) -> Iterator[tuple[Op, int]]:
        pending = [argument]
        while pending:
            for op, index in self._direct[pending.pop()]:
                yield op, index
                if op.name in ("secret.generic", "linalg.generic", "linalg.map"):
                    pending.append(op.regions[0].args[index])
                elif index == 0 and op.name.startswith(_PASSES_ON):
                    pending += op.results
                elif op.name == "arith.addf":
                    # A variance has a small constant added before its root is taken.
                    yield from (use for use in self._direct[op.results[0]] if use[0].name in _POSITIVE)


def _draw(random: np.random.Generator, value: Value, secret: bool, uses: _Uses) -> Any:
    type, shape = value.type, default_shape(value.type)
    if types.is_float(type):
        return held(random.uniform(*_float_range(uses.of(value)), shape), type)
    if types.element(type) == "index":
        low, high = _index_range(uses.of(value))
    else:
        low, high = (-9, 9) if secret or shape or width(type) == 1 else (1, 7)
    return held(random.integers(low, high + 1, shape), type)


def _float_range(uses: Iterator[tuple[Op, int]]) -> tuple[float, float]:
    """[-1, 1] where every domain holds it, so that lowering a polynomial leaves the draw alone."""
    low, high = _domain(uses)
    return (low, high) if (low > -1 or high < 1) and 0 < high - low < np.inf else (-1.0, 1.0)


def float_domain(function: Op, argument: Value) -> tuple[float, float] | None:
    """The domain of the functions that `argument` is given to unchanged, if they state one."""
    low, high = _domain(_Uses(function).of(argument))
    return (low, high) if 0 < high - low < np.inf else None


def _domain(uses: Iterator[tuple[Op, int]]) -> tuple[float, float]:
    low, high = -np.inf, np.inf
    for op, _ in uses:
        try:
            ends = [float(op.attrs[f"domain_{end}"].partition(":")[0]) for end in ("lower", "upper")]
        except (KeyError, ValueError):
            ends = [0.1, 2.0] if op.name in _POSITIVE else [-np.inf, np.inf]
        low, high = max(low, ends[0]), min(high, ends[1])
    return low, high


def _index_range(uses: Iterator[tuple[Op, int]]) -> tuple[int, int]:
    low, high = 0, 5
    for op, index in uses:
        first = {"tensor.extract": 1, "memref.load": 1, "tensor.insert": 2, "memref.store": 2}.get(op.name)
        if first:
            sizes = types.shape(op.operands[first - 1].type)[index - first :]
            high = min(high, (sizes[0] or _DYNAMIC_SIZE) - 1) if index >= first and sizes else high
        elif (op.name, index) == ("scf.for", 2) or (index == 1 and ("div" in op.name or "rem" in op.name)):
            low = 1
    return min(low, high), high

"""The ops that make, index and reshape tensors, in Go. In a tensor of ciphertexts, the last axis has size 1."""

from collections.abc import Sequence

from heirlog.backends.lattigo.writer import call, listed
from heirlog.ir import attributes, types
from heirlog.ir.core import Op
from heirlog.ir.syntax.pieces import DYNAMIC

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape")


def element_type(type: str) -> str:
    return "float64" if types.is_float(type) else "int64"


def sizes(type: str, secret: bool, dynamic: Sequence[str] = ()) -> list[str]:
    given, shape = iter(dynamic), types.shape(type)
    found = [next(given, "") if size is None else str(size) for size in shape]
    return [*found[:-1], "1"] if secret else found


def mixed(op: Op, dynamic: Sequence[str], *names: str) -> list[list[str]]:
    given = iter(dynamic)
    return [[next(given) if n == DYNAMIC else str(n) for n in attributes.integers(op.props[name])] for name in names]


def window(lists: Sequence[Sequence[object]]) -> str:
    return f"fhe.Window{{{listed(f'{{{listed(each)}}}' for each in lists)}}}"


def _window(op: Op, dynamic: Sequence[str], secret: bool) -> str:
    lists = mixed(op, dynamic, "static_offsets", "static_sizes", "static_strides")
    return window([[*each[:-1], last] for each, last in zip(lists, "011", strict=True)] if secret else lists)


def moved(op: Op, operands: Sequence[str], secret: bool) -> str | None:
    """An expression for the result, or None if `op` is none of this file."""
    type = op.results[0].type
    shape, element = sizes(type, secret), element_type(type)
    match op.name, *operands:
        case "tensor.empty" | "memref.alloc" | "memref.alloca", *dynamic:
            return call(f"fhe.Filled[{element}]", 0, *sizes(type, secret, dynamic))
        case "tensor.splat", item, *dynamic:
            return call(f"fhe.Filled[{element}]", item, *sizes(type, secret, dynamic))
        case "tensor.from_elements", *items:
            return call("fhe.Of", f"[]{element}{{{listed(items)}}}", *shape)
        case "tensor.extract" | "memref.load", source, *index:
            return call(f"{source}.At", *index)
        case "tensor.insert", item, target, *index:
            return call(f"{target}.With", item, *index)
        case "tensor.extract_slice", source, *dynamic if all(shape) or len(shape) == len(
            types.shape(op.operands[0].type)
        ):
            part = f"{source}.Slice({_window(op, dynamic, secret)})"
            return part if len(shape) == len(types.shape(op.operands[0].type)) else call(f"{part}.Reshape", *shape)
        case "tensor.insert_slice", part, target, *dynamic:
            return call(f"{target}.WithSlice", part, _window(op, dynamic, secret))
        case name, source, *_ if name in _RESHAPES and all(shape):
            return call(f"{source}.Reshape", *shape)
        case "tensor.cast", source:
            return source
        case "tensor.concat", *parts:
            return call("fhe.Concat", attributes.integer(op.props["dim"]), *parts)
        case "tensor.dim", source, axis:
            return f"{source}.Shape[{axis}]"
        case "tensor_ext.rotate", source, shift:
            return f"{source}.Rotate({shift})"
    return None

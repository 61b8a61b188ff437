"""What a linalg op means: a nest of loops, a map from the loops to each operand's element, and a body."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from heirlog.ir import attributes, types
from heirlog.ir.affine import Affine, parse_affine
from heirlog.ir.attributes import Malformed
from heirlog.ir.core import Module, Op, Value


class NamedOp(NamedTuple):
    """`subscripts` has a letter for each loop; `h+i` is position `i` of the window at `h`.

    The body multiplies the first `factors` inputs, and then joins that to the output by `combiner`, or else stores it.
    """

    subscripts: str
    combiner: str = "add"
    factors: int = 2


NAMED = {
    "linalg.dot": NamedOp("k, k -> "),
    "linalg.matvec": NamedOp("m k, k -> m"),
    "linalg.vecmat": NamedOp("k, k n -> n"),
    "linalg.matmul": NamedOp("m k, k n -> m n"),
    "linalg.batch_matvec": NamedOp("b m k, b k -> b m"),
    "linalg.batch_vecmat": NamedOp("b k, b k n -> b n"),
    "linalg.batch_matmul": NamedOp("b m k, b k n -> b m n"),
    "linalg.conv_1d": NamedOp("w+i, i -> w"),
    "linalg.conv_2d": NamedOp("h+i w+j, i j -> h w"),
    "linalg.conv_3d": NamedOp("d+l h+i w+j, l i j -> d h w"),
    "linalg.conv_1d_ncw_fcw": NamedOp("n c w+i, f c i -> n f w"),
    "linalg.conv_1d_nwc_wcf": NamedOp("n w+i c, i c f -> n w f"),
    "linalg.conv_2d_nchw_fchw": NamedOp("n c h+i w+j, f c i j -> n f h w"),
    "linalg.conv_2d_nhwc_hwcf": NamedOp("n h+i w+j c, i j c f -> n h w f"),
    "linalg.conv_2d_nhwc_fhwc": NamedOp("n h+i w+j c, f i j c -> n h w f"),
    "linalg.conv_2d_ngchw_fgchw": NamedOp("n g c h+i w+j, f g c i j -> n g f h w"),
    "linalg.conv_2d_ngchw_gfchw": NamedOp("n g c h+i w+j, g f c i j -> n g f h w"),
    "linalg.conv_2d_nhwgc_gfhwc": NamedOp("n h+i w+j g c, g f i j c -> n h w g f"),
    "linalg.conv_3d_ncdhw_fcdhw": NamedOp("n c d+l h+i w+j, f c l i j -> n f d h w"),
    "linalg.conv_3d_ndhwc_dhwcf": NamedOp("n d+l h+i w+j c, l i j c f -> n d h w f"),
    "linalg.depthwise_conv_1d_ncw_cw": NamedOp("n c w+i, c i -> n c w"),
    "linalg.depthwise_conv_1d_nwc_wc": NamedOp("n w+i c, i c -> n w c"),
    "linalg.depthwise_conv_1d_nwc_wcm": NamedOp("n w+i c, i c m -> n w c m"),
    "linalg.depthwise_conv_2d_nchw_chw": NamedOp("n c h+i w+j, c i j -> n c h w"),
    "linalg.depthwise_conv_2d_nhwc_hwc": NamedOp("n h+i w+j c, i j c -> n h w c"),
    "linalg.depthwise_conv_2d_nhwc_hwcm": NamedOp("n h+i w+j c, i j c m -> n h w c m"),
    "linalg.depthwise_conv_3d_ncdhw_cdhw": NamedOp("n c d+l h+i w+j, c l i j -> n c d h w"),
    "linalg.depthwise_conv_3d_ndhwc_dhwc": NamedOp("n d+l h+i w+j c, l i j c -> n d h w c"),
    "linalg.depthwise_conv_3d_ndhwc_dhwcm": NamedOp("n d+l h+i w+j c, l i j c m -> n d h w c m"),
    "linalg.pooling_nwc_sum": NamedOp("n w+i c, i -> n w c", "add", 1),
    "linalg.pooling_ncw_sum": NamedOp("n c w+i, i -> n c w", "add", 1),
    "linalg.pooling_ncw_max": NamedOp("n c w+i, i -> n c w", "max", 1),
    "linalg.pooling_nchw_sum": NamedOp("n c h+i w+j, i j -> n c h w", "add", 1),
    "linalg.pooling_nchw_max": NamedOp("n c h+i w+j, i j -> n c h w", "max", 1),
    "linalg.pooling_nhwc_sum": NamedOp("n h+i w+j c, i j -> n h w c", "add", 1),
    "linalg.pooling_nhwc_max": NamedOp("n h+i w+j c, i j -> n h w c", "max", 1),
    "linalg.pooling_nhwc_min": NamedOp("n h+i w+j c, i j -> n h w c", "min", 1),
    **{f"linalg.{name}": NamedOp("", "", 1) for name in ("fill", "copy", "transpose", "broadcast")},
}
STRUCTURED = frozenset((*NAMED, "linalg.generic", "linalg.elementwise", "linalg.map", "linalg.reduce"))


def input_count(op: Op) -> int:
    """The operands are the inputs and then the outputs."""
    if op.name == "linalg.generic":
        sizes = attributes.integers(op.props["operandSegmentSizes"])
        if len(sizes) != 2 or min(sizes) < 0 or sum(sizes) != len(op.operands):
            raise Malformed("operandSegmentSizes must count its inputs and its outputs")
        return sizes[0]
    return len(op.operands) // 2 if op.name == "linalg.reduce" else len(op.operands) - 1


def indexing_maps(module: Module, op: Op) -> list[Affine]:
    text = module.resolve(op.props["indexing_maps"]) if "indexing_maps" in op.props else implied_maps(module, op)
    return [parse_affine(item) for item in attributes.split(text)]


def implied_maps(module: Module, op: Op) -> str:
    """The indexing maps of an op that states none."""
    if op.name in NAMED and NAMED[op.name].subscripts:
        return _named_maps(module, op)
    rank = len(types.shape(op.operands[0 if op.name == "linalg.reduce" else -1].type))
    loops = [f"d{axis}" for axis in range(rank)]
    listed = attributes.integers(op.props.get("dimensions") or op.props.get("permutation") or "[]")
    if len(set(listed)) != len(listed) or not set(listed) <= set(range(rank)):
        raise Malformed(f"{listed} are not different dimensions of a tensor of rank {rank}")
    others, count = [loop for axis, loop in enumerate(loops) if axis not in listed], input_count(op)
    match op.name:
        case "linalg.transpose":
            return _format_maps(loops, [[loops[listed.index(axis)] for axis in sorted(listed)], loops])
        case "linalg.broadcast":
            return _format_maps(loops, [others, loops])
        case "linalg.reduce":
            return _format_maps(loops, [loops] * count + [others] * count)
    return _format_maps(loops, [loops if types.is_shaped(value.type) else [] for value in op.operands])


def _named_maps(module: Module, op: Op) -> str:
    inputs, output = NAMED[op.name].subscripts.split("->")
    windows = re.findall(r"(\w)\+(\w)", inputs)
    strides, dilations = (_window_setting(module, op, name, len(windows)) for name in ("strides", "dilations"))
    operands = [subscripts.split() for subscripts in (*inputs.split(","), output)]
    for (place, tap), stride, dilation in zip(windows, strides, dilations, strict=True):
        operands[0][operands[0].index(f"{place}+{tap}")] = f"{place} * {stride} + {tap} * {dilation}"
    return _format_maps(dict.fromkeys(re.findall(r"\w", output + inputs)), operands)


def _window_setting(module: Module, op: Op, name: str, rank: int) -> list[int]:
    match = re.match(r"dense\s*<\s*\[?([^\]>]*)", module.resolve(op.props.get(name, "dense<1>")))
    numbers = attributes.integers(f"[{match[1]}]") if match else []
    if len(numbers) not in (1, rank):
        raise Malformed(f"{name} must be {rank} integers")
    return numbers * rank if len(numbers) == 1 else numbers


def _format_maps(loops: Iterable[str], operands: Sequence[Sequence[str]]) -> str:
    maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(subscripts)})>" for subscripts in operands]
    return f"[{', '.join(maps)}]"


def add_implied_body(op: Op) -> None:
    """Give a named op the region that its custom form leaves out."""
    body = op.add_region([types.element(value.type) for value in op.operands])
    named, total = NAMED[op.name], body.args[-1]
    sign = "u" if "cast_unsigned" in op.props.get("cast", "") else "s"

    def emit(name: str, *operands: Value) -> Value:
        return body.append(Op(f"arith.{name}", operands, [total.type], offset=op.offset)).results[0]

    def cast(value: Value) -> Value:
        return value if value.type == total.type else emit(_cast_name(value.type, total.type, sign), value)

    if types.is_float(total.type):
        names = {"add": "addf", "mul": "mulf", "max": "maximumf", "min": "minimumf"}
    else:
        names = {"add": "addi", "mul": "muli", "max": "maxsi", "min": "minsi"}
        if total.type == "i1":
            names |= {"add": "ori", "mul": "andi"}
    factors = [cast(value) for value in body.args[: named.factors]]
    value = emit(names["mul"], *factors) if len(factors) > 1 else factors[0]
    if named.combiner:
        value = emit(names[named.combiner], total, value)
    body.append(Op("linalg.yield", [value], offset=op.offset))


def _cast_name(source: str, target: str, sign: str) -> str:
    source_bits, target_bits = types.integer_bits(source), types.integer_bits(target)
    if source == "index" and target_bits:
        return "index_cast"
    if "index" not in (source, target):
        if source_bits and target_bits:
            return f"ext{sign}i" if source_bits < target_bits else "trunci"
        if source_bits and types.is_float(target):
            return f"{sign}itofp"
        if types.is_float(source) and target_bits:
            return f"fpto{sign}i"
        if source in types.FLOAT_CODES and target in types.FLOAT_CODES:
            return "extf" if source < target else "truncf"
    raise Malformed(f"a linalg op that turns {source} into {target} is read in generic form only")

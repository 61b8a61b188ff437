"""The custom form of each op: the one table that both the reader and the printer follow."""

from collections.abc import Callable

from heirlog.ir import linalg, types
from heirlog.ir.core import Op, Value
from heirlog.ir.syntax import regions, structured
from heirlog.ir.syntax.pieces import (
    AffineOperands,
    AffineSubscripts,
    Dictionary,
    Draft,
    Flags,
    Form,
    MixedLists,
    Number,
    Operands,
    OperandType,
    OperandTypes,
    Piece,
    Predicate,
    Properties,
    Property,
    ResultType,
    SelectTypes,
    Signature,
    Unwritable,
)
from heirlog.ir.syntax.scanner import Scanner
from heirlog.ir.syntax.scopes import Input, Output

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
DEFAULT_PROPERTIES = {
    "fastmath": "#arith.fastmath<none>",
    "overflowFlags": "#arith.overflow<none>",
    "levelToDrop": "1 : i64",
}
FORMS: dict[str, Form] = {}
ELEMENTWISE: dict[str, int] = {}
"""Ops that are written `%a, %b {attributes} : T` when they have no flags, with their operand counts."""

ONE, TWO, REST, INDICES = Operands(1), Operands(2), Operands(None), Operands(None, "[]")
ATTRS, FIRST, SECOND, RESULT = Dictionary(), OperandType(0), OperandType(1), ResultType()
FASTMATH, OVERFLOW = Flags("fastmath", "fastmath"), Flags("overflow", "overflowFlags")
SLICE = MixedLists("static_offsets", "static_sizes", "static_strides")
ALL = slice(None)


def constant_type(text: Input, value: str, offset: int) -> str:
    value = text.module.resolve(value) if value.startswith("#") else value
    if value in ("true", "false"):
        return "i1"
    if ":" in value:
        return text.read_inside(value.rpartition(":")[2], Scanner.type, offset)
    return "f64" if "." in value else "i64"


class _ConstantValue(Piece):
    properties = needs = ("value",)
    results = 1

    def read(self, text: Input, draft: Draft) -> None:
        draft.props["value"] = text.attribute()
        draft.op.results = [Value(constant_type(text, draft.props["value"], draft.op.offset), draft.op)]

    def write(self, out: Output, draft: Draft) -> str:
        return " " + draft.props["value"]


class _Allocation(Piece):
    properties = ("operandSegmentSizes",)
    operands = None

    def read(self, text: Input, draft: Draft) -> None:
        draft.op.operands = text.enclosed("()", text.operand)
        draft.props["operandSegmentSizes"] = f"array<i32: {len(draft.op.operands)}, 0>"

    def write(self, out: Output, draft: Draft) -> str:
        if not draft.props.get("operandSegmentSizes", "").endswith(" 0>"):
            raise Unwritable
        return f"({out.values(draft.op.operands)})"


class _Rounding(Piece):
    properties = ("roundingmode",)
    _MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")

    def read(self, text: Input, draft: Draft) -> None:
        for number, mode in enumerate(self._MODES):
            if text.accept(mode):
                draft.props["roundingmode"] = f"{number} : i32"

    def write(self, out: Output, draft: Draft) -> str:
        if "roundingmode" not in draft.props:
            return ""
        modes = {f"{number} : i32": mode for number, mode in enumerate(self._MODES)}
        if (mode := modes.get(draft.props.pop("roundingmode"))) is None:
            raise Unwritable
        return " " + mode


def _like(index: int) -> Callable[[Op], str]:
    return lambda op: op.operands[index].type


def _element(op: Op) -> str:
    return types.element(op.operands[0].type)


def _boolean(op: Op) -> str:
    return types.with_element(op.operands[0].type, "i1")


def _add(dialect: str, names: str, form: Form) -> None:
    FORMS.update({f"{dialect}.{name}": form for name in names.split()})


def _elementwise(dialect: str, names: str, count: int, *flags: Piece) -> None:
    _add(dialect, names, Form(Operands(count), *flags, ATTRS, ":", FIRST, result=_like(0), same=ALL))
    ELEMENTWISE.update({f"{dialect}.{name}": count for name in names.split()})


_add("builtin", "module", Form(regions.ModuleBody()))
_add("func", "func", Form(regions.FunctionDefinition()))
_add("func", "call", Form(Property("callee", "symbol"), Operands(None, "()"), ATTRS, ":", Signature()))
for _dialect, _name in (("func", "return"), ("scf", "yield"), ("affine", "yield"), ("secret", "yield")):
    _add(_dialect, _name, Form(ATTRS, REST, OperandTypes()))
_add("cf", "assert", Form(ONE, ",", Property("msg", "string"), ATTRS))

_add("arith", "constant", Form(ATTRS, _ConstantValue()))
_elementwise("arith", "addi subi muli shli", 2, OVERFLOW)
_elementwise("arith", "divsi divui shrsi shrui", 2, Flags("exact", "isExact", bare=True))
_elementwise("arith", "andi ori xori remsi remui ceildivsi ceildivui floordivsi maxsi maxui minsi minui", 2)
_elementwise("arith", "addf subf mulf divf", 2, _Rounding(), FASTMATH)
_elementwise("arith", "remf maximumf minimumf maxnumf minnumf", 2, FASTMATH)
_elementwise("arith", "negf", 1, FASTMATH)
_add("arith", "cmpi", Form(Predicate(INTEGER_PREDICATES), TWO, ATTRS, ":", FIRST, result=_boolean, same=ALL))
_add("arith", "cmpf", Form(Predicate(FLOAT_PREDICATES), TWO, FASTMATH, ATTRS, ":", FIRST, result=_boolean, same=ALL))
_add("arith", "select", Form(Operands(3), ATTRS, ":", SelectTypes(), result=_like(1), same=slice(1, None)))
_add("arith", "extsi fptosi fptoui sitofp index_cast bitcast", Form(ONE, ATTRS, ":", FIRST, "to", RESULT))
_add("arith", "extui uitofp index_castui", Form(ONE, Flags("nneg", "nonNeg", True), ATTRS, ":", FIRST, "to", RESULT))
_add("arith", "extf", Form(ONE, FASTMATH, ATTRS, ":", FIRST, "to", RESULT))
_add("arith", "truncf", Form(ONE, _Rounding(), FASTMATH, ATTRS, ":", FIRST, "to", RESULT))
_add("arith", "trunci", Form(ONE, OVERFLOW, ATTRS, ":", FIRST, "to", RESULT))

_elementwise("math", "absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1", 1, FASTMATH)
_elementwise("math", "floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc", 1, FASTMATH)
_elementwise("math", "atan2 copysign powf", 2, FASTMATH)
_elementwise("math", "fma", 3, FASTMATH)
_elementwise("math", "absi ctlz ctpop cttz", 1)
_elementwise("math", "ipowi", 2)
_add("math", "fpowi", Form(TWO, FASTMATH, ATTRS, OperandTypes(), result=_like(0)))
_elementwise("math_ext", "sigmoid sign", 1)

_add("scf", "for", Form(regions.ScfFor()))
_add("scf", "if", Form(ONE, regions.Branches("scf.yield"), ATTRS))
_add("scf", "while", Form(regions.While()))
_add("scf", "condition", Form(Operands(1, "()"), ATTRS, REST, OperandTypes(1)))
_add("affine", "for", Form(regions.AffineFor()))
_add("affine", "if", Form(AffineOperands("condition"), regions.Branches("affine.yield"), ATTRS))
_add("affine", "apply min max", Form(AffineOperands("map"), ATTRS, result=lambda op: "index"))
_add("affine", "load", Form(ONE, AffineSubscripts(), ATTRS, ":", FIRST, result=_element))
_add("affine", "store", Form(TWO, AffineSubscripts(), ATTRS, ":", SECOND))

_add("memref", "alloc alloca", Form(_Allocation(), ATTRS, ":", RESULT))
_add("memref", "dealloc", Form(ONE, ATTRS, ":", FIRST))
_add("memref", "copy", Form(TWO, ATTRS, ":", FIRST, "to", SECOND))
_add("memref", "load", Form(ONE, INDICES, ATTRS, ":", FIRST, result=_element))
_add("memref", "store", Form(TWO, INDICES, ATTRS, ":", SECOND))

_add("tensor", "empty", Form(Operands(None, "()"), ATTRS, ":", RESULT))
_add("tensor", "splat", Form(ONE, Operands(None, "[]", optional=True), ATTRS, ":", RESULT))
_add("tensor", "from_elements", Form(REST, ATTRS, ":", RESULT))
_add("tensor", "extract", Form(ONE, INDICES, ATTRS, ":", FIRST, result=_element))
_add("tensor", "insert", Form(ONE, "into", ONE, INDICES, ATTRS, ":", SECOND, result=_like(1)))
_add("tensor", "extract_slice", Form(ONE, SLICE, ATTRS, ":", FIRST, "to", RESULT))
_add("tensor", "insert_slice", Form(ONE, "into", ONE, SLICE, ATTRS, ":", FIRST, "into", SECOND, result=_like(1)))
_GROUPS, _OUTPUT_SHAPE = Property("reassociation", "list"), MixedLists("static_output_shape")
_add("tensor", "collapse_shape", Form(ONE, _GROUPS, ATTRS, ":", FIRST, "into", RESULT))
_add("tensor", "expand_shape", Form(ONE, _GROUPS, "output_shape", _OUTPUT_SHAPE, ATTRS, ":", FIRST, "into", RESULT))
_add("tensor", "cast", Form(ONE, ATTRS, ":", FIRST, "to", RESULT))
_add("tensor", "concat", Form(Number("dim"), REST, ATTRS, ":", Signature()))
_add("tensor", "dim", Form(ATTRS, TWO, ":", FIRST, result=lambda op: "index"))
_add("tensor_ext", "rotate", Form(TWO, ATTRS, OperandTypes(), result=_like(0)))
_BODY, _PADDING = structured.ElementBody(), MixedLists("static_low", "static_high", keywords=("low", "high"))
_add("tensor", "pad", Form(ONE, Flags("nofold", "nofold", True), _PADDING, _BODY, ATTRS, ":", FIRST, "to", RESULT))
_add("tensor", "generate", Form(REST, _BODY, ATTRS, ":", RESULT))
_add("tensor", "yield", Form(ONE, ATTRS, OperandTypes()))

FORMS.update(dict.fromkeys(linalg.NAMED, Form(structured.Named(2))))
_add("linalg", "matmul batch_matmul", Form(structured.Named(2, states_maps=True)))
_add("linalg", "fill copy", Form(structured.Named(1)))
_add("linalg", "transpose", Form(structured.Listed("permutation")))
_add("linalg", "broadcast reduce", Form(structured.Listed("dimensions")))
_add("linalg", "map", Form(structured.Listed()))
_add("linalg", "generic", Form(structured.LinalgGeneric()))
_add("linalg", "index", Form(Number("dim", bare=True), ATTRS, ":", RESULT))
_add("linalg", "yield", Form(REST, ATTRS, OperandTypes()))

_add("secret", "generic", Form(regions.SecretGeneric()))
_add("secret", "cast", Form(ONE, ATTRS, ":", FIRST, "to", RESULT))
_add("secret", "conceal reveal", Form(ONE, ATTRS, ":", FIRST, "->", RESULT))
_elementwise("mgmt", "init relinearize modreduce bootstrap level_reduce_min", 1)
_elementwise("mgmt", "level_reduce", 1, Properties("levelToDrop"))
_elementwise("mgmt", "adjust_scale", 1, Properties("id"))
_add("polynomial", "eval", Form(Property("polynomial"), ",", ONE, ATTRS, ":", FIRST, result=_like(0)))
_add("debug", "validate", Form(ONE, Properties("name", "metadata"), ATTRS, ":", FIRST))
_add("kernel", "eval_chebyshev", Form(ONE, Properties("coefficients"), ATTRS, ":", FIRST, "->", RESULT))
_DIAGONALS = Properties(arrays=("diagonal_indices", "source_row_indices"))
_add("kernel", "linear_transform", Form(TWO, _DIAGONALS, ATTRS, OperandTypes(), "->", RESULT))

ARITHMETIC = frozenset(name for name in FORMS if name.startswith(("arith.", "math.", "math_ext.")))

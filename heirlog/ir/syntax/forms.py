"""The custom form of each op: the one table that both the reader and the printer follow."""

from collections.abc import Callable

from heirlog.ir import attributes, linalg, linalg_kinds, types
from heirlog.ir.core import Op, Value
from heirlog.ir.syntax import regions, structured
from heirlog.ir.syntax.pieces import (
    AffineOperands,
    AffineSubscripts,
    Dictionary,
    Draft,
    Flags,
    Form,
    ImpliedResult,
    MixedLists,
    MoreOperands,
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
from heirlog.ir.syntax.scanner import INTEGER, Scanner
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
ALIKE, LIKE_FIRST = ImpliedResult(), ImpliedResult(operands_alike=1)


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
    """`(%n, %m)`: the dynamic sizes, when the op's other groups of operands are empty."""

    properties = ("operandSegmentSizes",)
    operands = None

    def __init__(self, other_groups: int) -> None:
        self.other_groups = other_groups

    def _segments(self, op: Op) -> str:
        return attributes.format_integers([len(op.operands), *[0] * self.other_groups], "i32")

    def read(self, text: Input, draft: Draft) -> None:
        draft.op.operands = text.enclosed("()", text.operand)
        draft.props["operandSegmentSizes"] = self._segments(draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        if draft.props.get("operandSegmentSizes") != self._segments(draft.op):
            raise Unwritable
        return f"({out.values(draft.op.operands)})"


class _Site(Piece):
    """`site 3<T>`: which value of a preprocessing storage is meant, and its type."""

    properties = needs = ("site_id", "element_type")

    def read(self, text: Input, draft: Draft) -> None:
        text.expect("site")
        draft.props["site_id"] = text.token(INTEGER, "a site's number") + " : i32"
        draft.props["element_type"] = text.brackets("<")[1:-1].strip()

    def write(self, out: Output, draft: Draft) -> str:
        if (site := attributes.integer(draft.props["site_id"])) is None:
            raise Unwritable
        return f" site {site}<{draft.props['element_type']}>"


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
_add("arith", "addui_extended", Form(TWO, ATTRS, ":", FIRST, ALIKE, ",", ResultType(1)))
_add("arith", "mulsi_extended mului_extended", Form(TWO, ATTRS, ":", FIRST, ALIKE, ImpliedResult(1)))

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

_add("memref", "alloc alloca", Form(_Allocation(1), ATTRS, ":", RESULT))
_add("bufferization", "alloc_tensor", Form(_Allocation(2), ATTRS, ":", RESULT))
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
_add("tensor", "reshape", Form(ONE, Operands(1, "()"), ATTRS, ":", Signature()))
_add("tensor", "cast", Form(ONE, ATTRS, ":", FIRST, "to", RESULT))
_add("tensor", "concat", Form(Number("dim"), REST, ATTRS, ":", Signature()))
_add("tensor", "dim", Form(ATTRS, TWO, ":", FIRST, result=lambda op: "index"))
_add("tensor_ext", "rotate", Form(TWO, ATTRS, OperandTypes(), result=_like(0)))
_BODY, _PADDING = structured.ElementBody(), MixedLists("static_low", "static_high", keywords=("low", "high"))
_add("tensor", "pad", Form(ONE, Flags("nofold", "nofold", True), _PADDING, _BODY, ATTRS, ":", FIRST, "to", RESULT))
_add("tensor", "generate", Form(REST, _BODY, ATTRS, ":", RESULT))
_add("tensor", "yield", Form(ONE, ATTRS, OperandTypes()))

FORMS.update(dict.fromkeys(linalg.NAMED, Form(structured.Named(2))))
FORMS.update(dict.fromkeys(("linalg.elementwise", *linalg_kinds.SHORTHANDS), Form(structured.Elementwise())))
_add("linalg", "matmul batch_matmul", Form(structured.Named(2, states_maps=True)))
_add("linalg", "quantized_matmul quantized_batch_matmul", Form(structured.Named(4, body=structured.quantized_body)))
_add("linalg", "fill copy", Form(structured.Named(1)))
_add("linalg", "transpose", Form(structured.Listed("permutation")))
_add("linalg", "broadcast reduce", Form(structured.Listed("dimensions")))
_add("linalg", "map", Form(structured.Listed()))
_add("linalg", "generic", Form(structured.LinalgGeneric()))
_add("linalg", "softmax", Form(ATTRS, Number("dimension"), structured.InsAndOuts()))
_add("linalg", "index", Form(Number("dim", bare=True), ATTRS, ":", RESULT))
_add("linalg", "yield", Form(REST, ATTRS, OperandTypes()))

_add("secret", "generic", Form(regions.SecretGeneric()))
_add("secret", "separator", Form(ATTRS, REST, OperandTypes()))
_add("secret", "cast", Form(ONE, ATTRS, ":", FIRST, "to", RESULT))
_add("secret", "conceal reveal", Form(ONE, ATTRS, ":", FIRST, "->", RESULT))
_elementwise("mgmt", "init relinearize modreduce bootstrap level_reduce_min", 1)
_elementwise("mgmt", "level_reduce", 1, Properties(levelToDrop="i64"))
_elementwise("mgmt", "adjust_scale", 1, Properties(id="i64"))
_add("polynomial", "eval", Form(Property("polynomial"), ",", ONE, ATTRS, ":", FIRST, result=_like(0)))
_add("debug", "validate", Form(ONE, Properties(name="", metadata=""), ATTRS, ":", FIRST))


def _unary(dialect: str, names: str, **implied: str) -> None:
    _add(dialect, names, Form(ONE, Properties(**implied), ATTRS, ":", FIRST, "->", RESULT))


def _type_keeping(dialect: str, names: str, **implied: str) -> None:
    _add(dialect, names, Form(ONE, Properties(**implied), ATTRS, ":", FIRST, ALIKE))


def _functional(dialect: str, names: str, **implied: str) -> None:
    _add(dialect, names, Form(REST, Properties(**implied), ATTRS, ":", Signature()))


_type_keeping("tensor_ext", "assign_layout", layout="", domainSchedule="array<i64>")
_type_keeping("tensor_ext", "convert_layout", from_layout="", to_layout="", domainSchedule="array<i64>", atomic="")
_type_keeping("tensor_ext", "remap", permutation="")
_functional("tensor_ext", "unpack", layout="")
_functional("tensor_ext", "rotate_and_reduce", period="index", steps="index", reduceOp="")

_unary("kernel", "eval_chebyshev", coefficients="")
_ROWS = {"diagonal_indices": "array<i64>", "source_row_indices": "array<i64>"}
_DIAGONALS, _PREPARED = Properties(**_ROWS, bsgs_ratio="f64"), "!kernel.prepared_linear_transform"
_add("kernel", "linear_transform", Form(TWO, _DIAGONALS, ATTRS, OperandTypes(), "->", RESULT))
_PREPARING = (ONE, Properties(**_ROWS), ATTRS, ":", FIRST)
_add("kernel", "prepare_linear_transform", Form(*_PREPARING, "->", ResultType(0, _PREPARED)))
_APPLYING = (TWO, Properties(diagonal_indices="array<i64>", diagonal_width="i64"), ATTRS, ":", FIRST)
_add("kernel", "apply_linear_transform", Form(*_APPLYING, ",", OperandType(1, _PREPARED), "->", RESULT))

_STORAGE = "!preprocessing.storage"
_add("preprocessing", "empty", Form(ATTRS, ":", ResultType(0, _STORAGE)))
_add("preprocessing", "store", Form(TWO, INDICES, _Site(), ATTRS, ":", FIRST, ",", OperandType(1, _STORAGE)))
_add("preprocessing", "load", Form(ONE, INDICES, _Site(), ATTRS, ":", OperandType(0, _STORAGE), ",", RESULT))

_RING, _BASES = "#polynomial.ring", {"from_basis": "array<i32>", "to_basis": "array<i32>"}
_ROTATION = Form(ONE, MoreOperands(typed=True), Properties(static_shift=""), ATTRS, ":", FIRST, LIKE_FIRST)
for _dialect in ("ckks", "bgv"):
    _functional(_dialect, "add sub mul add_plain sub_plain mul_plain")
    _type_keeping(_dialect, "negate")
    _unary(_dialect, "level_reduce", levelToDrop="i64")
_add("ckks", "rotate", _ROTATION)
_functional("ckks", "relinearize", **_BASES)
_unary("ckks", "rescale", to_ring=_RING)
_unary("ckks", "bootstrap", targetLevel="i64")
_add("bgv", "rotate_cols rotate_rows", _ROTATION)
_unary("bgv", "relinearize", **_BASES)
_unary("bgv", "modulus_switch", to_ring=_RING)
_functional("lwe", "radd rsub rmul radd_plain rsub_plain rmul_plain mul_scalar rlwe_encrypt rlwe_decrypt")
_type_keeping("lwe", "rnegate")
_unary("lwe", "rlwe_encode", encoding="", ring=_RING, level="i64", scale="i64")
_unary("lwe", "rlwe_decode", encoding="", ring=_RING)
_unary("lwe", "trivial_encrypt")
_add("lwe", "encode", Form(ONE, Properties(plaintext_bits="index"), ATTRS, ":", FIRST, "to", RESULT))
_add("lwe", "add", Form(TWO, ATTRS, ":", FIRST, ALIKE))

_TWO_STATE = Flags("bin", "twoState", bare=True)
_add("comb", "add mul and or xor nand nor xnor", Form(_TWO_STATE, ONE, MoreOperands(), ATTRS, ":", FIRST, ALIKE))
_add("comb", "inv", Form(_TWO_STATE, ONE, ATTRS, ":", FIRST, ALIKE))
_add("comb", "truth_table", Form(REST, "->", Property("lookupTable"), ATTRS, ImpliedResult(type="i1")))
_functional("comb", "lut", coefficients="array<i8>", lookupTable="array<i8>")
_add("cggi", "and or xor nand nor xnor", Form(TWO, ATTRS, ":", FIRST, ALIKE))
_type_keeping("cggi", "not")

ARITHMETIC = frozenset(
    name for name, form in FORMS.items() if name.startswith(("arith.", "math.", "math_ext.")) and form.results == 1
)

"""Each op on cleartext, as Go, against the interpreter. All share one build."""

import itertools
import math
import re

import numpy as np
import pytest
from go_support import answers
from support import ROOT, needs_go

from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo.emitter import emit
from heirlog.backends.lattigo.interface import PACKAGES
from heirlog.backends.lattigo.managed import Managed
from heirlog.backends.lattigo.writer import imports
from heirlog.ir.symbols import entry_function
from heirlog.ir.syntax.forms import ARITHMETIC, ELEMENTWISE, FLOAT_PREDICATES, INTEGER_PREDICATES
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter.machine import Machine
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters

WIDTHS = {"i1": 1, "i8": 8, "i13": 13, "i32": 32, "i64": 64, "index": 64}
FLOATS = (
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    2.5,
    -3.5,
    0.1,
    0.49999999999999994,
    1e-30,
    3e38,
    math.inf,
    -math.inf,
    math.nan,
)
TOTAL = "addi subi muli andi ori xori maxsi minsi maxui minui"
DIVISIONS = "divsi remsi floordivsi ceildivsi divui remui ceildivui"
COUNTS = ("math.absi", "math.ctlz", "math.cttz", "math.ctpop")
ON_FLOATS = {
    **{name: count for name, count in ELEMENTWISE.items() if name.startswith("math") and name not in COUNTS},
    **{f"arith.{name}f": 2 for name in ("add", "sub", "mul", "div", "rem", "maximum", "minimum", "maxnum", "minnum")},
    "arith.negf": 1,
    "math.fma": 3,
}
ON_FLOATS = {name: count for name, count in ON_FLOATS.items() if name in ARITHMETIC and not name.endswith("powi")}


def edges(bits):
    half = 1 << bits - 1
    return (0, 1) if bits == 1 else (0, 1, -1, 2, 7, -7, half - 1, -half)


def written(number, type):
    if type in WIDTHS:
        return ("false", "true")[number] if type == "i1" else str(number)
    held = np.array(number, {"f32": ">f4", "f64": ">f8"}[type])
    return f"0x{held.tobytes().hex().upper()}"


def applied(rows, types, ops):
    """Each (op, result type) on the columns %a, %b and %c of `rows` as tensors, and on their last row as constants.

    `T` is the first column's type, `U` the second's, and `R` the result's.
    """
    rows, lines, results = list(rows), [], []
    for mark, shaped in (("", f"tensor<{len(rows)}x{{}}>".format), ("s", str)):
        for name, type, column in zip("abc", types, zip(*rows, strict=True), strict=False):
            items = [written(number, type) for number in column]
            value = items[-1] if mark else f"dense<[{', '.join(items)}]>"
            lines.append(f"%{mark}{name} = arith.constant {value}" + f" : {shaped(type)}" * (not mark or type != "i1"))
        for op, type in ops:
            named = {"T": types[0], "U": types[-1], "R": type}
            op = re.sub(r"\b[TUR]\b", lambda at: shaped(named[at[0]]), op.replace("%", f"%{mark}"))  # noqa: B023
            results.append((f"%r{len(results)}", shaped(type)))
            lines.append(f"{results[-1][0]} = {op}")
    return "\n".join(lines), dict(results)


def binary(names, type):
    return [(f"arith.{name} %a, %b : T", type) for name in names.split()]


def integer_groups(type, bits):
    pairs, compared = list(itertools.product(edges(bits), repeat=2)), ("%a, %b", "%a, %a")
    ops = binary(TOTAL, type) + [(f"arith.cmpi {p}, {two} : T", "i1") for p in INTEGER_PREDICATES for two in compared]
    ops += [(f"{name} %a : T", type) for name in COUNTS]
    if type == "index":
        ops += [(f"arith.index_cast{u} %a : T to R", other) for u in ("", "ui") for other in ("i1", "i8", "i64")]
    else:
        others = {other: size for other, size in WIDTHS.items() if other != "index"}
        ops += [(f"arith.ext{u}i %a : T to R", other) for u in "su" for other in others if others[other] > bits]
        ops += [("arith.trunci %a : T to R", other) for other in others if others[other] < bits]
        ops += [(f"arith.index_cast{u} %a : T to R", "index") for u in ("", "ui")]
        ops += [(f"arith.{u}itofp %a : T to R", other) for u in "su" for other in ("f32", "f64")]
        ops += [("arith.bitcast %a : T to R", f"f{bits}" if bits >= 32 else type)]
    yield "total", applied(pairs, [type] * 2, ops)
    yield "divisions", applied([pair for pair in pairs if pair[1]], [type] * 2, binary(DIVISIONS, type))
    shifts = itertools.product(edges(bits), sorted({0, bits // 2, bits - 1}))
    yield "shifts", applied(shifts, [type] * 2, binary("shli shrsi shrui", type))
    powers = [(base, exponent) for base, exponent in pairs if base or not exponent or (exponent > 0 and bits > 1)]
    yield "powers", applied(powers, [type] * 2, [("math.ipowi %a, %b : T", type)])


def float_groups(type):
    ops = [(f"{name} {', '.join(['%a', '%b', '%a'][:count])} : T", type) for name, count in ON_FLOATS.items()]
    ops += [(f"arith.cmpf {p}, {two} : T", "i1") for p in FLOAT_PREDICATES for two in ("%a, %b", "%a, %a")]
    ops += [("arith.extf %a : T to R", "f64") if type == "f32" else ("arith.truncf %a : T to R", "f32")]
    yield "total", applied(itertools.product(FLOATS, repeat=2), [type] * 2, ops)
    yield "bits", applied(zip(FLOATS[:-1]), [type], [("arith.bitcast %a : T to R", f"i{type[1:]}")])
    yield "powers", applied(itertools.product(FLOATS, (0, 3, -2)), [type, "i8"], [("math.fpowi %a, %b : T, U", type)])
    yield "select", applied([(0, 1.5, -0.0), (1, math.nan, 2)], ["i1", type, type], [(SELECT, type)])
    for name, numbers, result in (
        ("fptosi", (-128.9, 127.9, -0.5), "i8"),
        ("fptoui", (255.9, -0.5, 128), "i8"),
        ("fptosi", (-(2.0**63), 2.0**62), "i64"),
        ("fptoui", (2.0**63, 1.5 * 2.0**63), "i64"),
    ):
        yield f"{name} {result}", applied(zip(numbers), [type], [(f"arith.{name} %a : T to R", result)])


SELECT = '"arith.select"(%a, %b, %c) : (T, U, U) -> U'
GIVEN = """%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%c2 = arith.constant 2 : index
%c7 = arith.constant 7 : index
%less = arith.constant -5 : index
%yes = arith.constant true
%k = arith.constant 9 : i32
%m = arith.constant dense<[[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 300]]> : tensor<3x4xi32>
%v = arith.constant dense<[1, -2, 3, -4]> : tensor<4xi32>
"""
M, V = "tensor<3x4xi32>", "tensor<4xi32>"
STRUCTURES = {
    "constants": (
        """%a = arith.constant dense<[0.0, -0.0]> : tensor<2xf64>
        %b = arith.constant dense<-0.0> : tensor<9xf32>
        %c = arith.constant dense<5> : tensor<i8>
        %d = arith.constant dense<> : tensor<0xi8>""",
        {"%a": "tensor<2xf64>", "%b": "tensor<9xf32>", "%c": "tensor<i8>", "%d": "tensor<0xi8>"},
    ),
    "making": (
        f"""%a = tensor.splat %k : {V}
        %b = tensor.from_elements %c7, %less : tensor<2xindex>
        %e = tensor.empty(%c2) : tensor<?x3xi32>
        %c = tensor.dim %e, %c0 : tensor<?x3xi32>
        %d = tensor.generate {{
        ^bb0(%i: index, %j: index):
          %s = arith.subi %i, %j : index
          tensor.yield %s : index
        }} : tensor<2x3xindex>
        %f = arith.select %yes, %v, %a : {V}""",
        {"%a": V, "%b": "tensor<2xindex>", "%c": "index", "%d": "tensor<2x3xindex>", "%f": V},
    ),
    "older versions of a tensor": (
        f"""%a = tensor.insert %k into %v[%c0] : {V}
        %b = tensor.insert %k into %a[%c1] : {V}
        %x = tensor.extract %v[%c0] : {V}
        %c = tensor.insert %x into %b[%c1] : {V}
        %d = tensor.insert %k into %c[%c2] : {V}
        %e = tensor.insert %x into %b[%c2] : {V}
        %f = tensor.insert_slice %a into %d[0] [4] [1] : {V} into {V}""",
        dict.fromkeys(("%v", "%a", "%b", "%c", "%d", "%e", "%f"), V),
    ),
    "slices": (
        f"""%a = tensor.extract_slice %m[%c0, 1] [2, 2] [%c2, 2] : {M} to tensor<2x2xi32>
        %b = tensor.extract_slice %m[0, %c2] [3, 1] [1, 1] : {M} to tensor<3xi32>
        %c = tensor.insert_slice %v into %m[%c1, 0] [1, 4] [1, 1] : {V} into {M}
        %d = tensor.insert_slice %a into %c[1, 0] [2, 2] [1, 3] : tensor<2x2xi32> into {M}
        %e = tensor.extract_slice %v[1] [%c2] [1] : {V} to tensor<?xi32>
        %g = tensor.extract %e[%c1] : tensor<?xi32>""",
        {"%a": "tensor<2x2xi32>", "%b": "tensor<3xi32>", "%c": M, "%d": M, "%e": "tensor<?xi32>", "%g": "i32"},
    ),
    "shapes": (
        f"""%a = tensor.collapse_shape %m [[0, 1]] : {M} into tensor<12xi32>
        %e = tensor.expand_shape %a [[0, 1]] output_shape [6, 2] : tensor<12xi32> into tensor<6x2xi32>
        %b = tensor.extract %e[%c2, %c1] : tensor<6x2xi32>
        %shape = arith.constant dense<[4, 3]> : tensor<2xindex>
        %t = tensor.reshape %m(%shape) : ({M}, tensor<2xindex>) -> tensor<4x3xi32>
        %c = tensor.concat dim(1) %t, %t : (tensor<4x3xi32>, tensor<4x3xi32>) -> tensor<4x6xi32>
        %d = tensor.concat dim(0) %v, %a : ({V}, tensor<12xi32>) -> tensor<16xi32>
        %f = tensor.cast %v : {V} to tensor<?xi32>
        %g = tensor_ext.rotate %m, %less : {M}, index
        %h = tensor.pad %m low[1, 0] high[0, 2] {{
        ^bb0(%i: index, %j: index):
          tensor.yield %k : i32
        }} : {M} to tensor<4x6xi32>""",
        {"%b": "i32", "%c": "tensor<4x6xi32>", "%d": "tensor<16xi32>", "%f": "tensor<?xi32>", "%g": M}
        | {"%h": "tensor<4x6xi32>"},
    ),
    "memory": (
        """%p = memref.alloc() : memref<2x3xi32>
        memref.store %k, %p[%c1, %c2] : memref<2x3xi32>
        %a = affine.load %p[%c1, %c1 + 1] : memref<2x3xi32>
        %s = arith.addi %a, %a : i32
        affine.store %s, %p[%c1 - 1, 1] : memref<2x3xi32>
        %b = memref.load %p[%c0, %c1] : memref<2x3xi32>
        memref.dealloc %p : memref<2x3xi32>""",
        {"%a": "i32", "%b": "i32"},
    ),
    "affine maps": (
        """%a = affine.apply affine_map<(d)[s] -> (d floordiv 2 + s * 3 - 1)>(%less)[%c7]
        %b = affine.apply affine_map<(d) -> (-d ceildiv 3 + (d mod 4) * 100)>(%less)
        %c = affine.min affine_map<(d) -> (d, 3, d * 2)>(%less)
        %d = affine.max affine_map<(d) -> (d, 3 mod 2)>(%less)
        %e = affine.apply affine_map<() -> (4)>()
        %f = affine.if affine_set<(d) : (d - 7 == 0, d >= 0)>(%c7) -> index {
          affine.yield %c1 : index
        } else {
          affine.yield %c2 : index
        }""",
        dict.fromkeys(("%a", "%b", "%c", "%d", "%e", "%f"), "index"),
    ),
    "loops": (
        """%a:2 = scf.for %i = %less to %c7 step %c2 iter_args(%x = %c0, %y = %c1) -> (index, index) {
          %s = arith.addi %x, %i : index
          scf.yield %y, %s : index, index
        }
        %low = arith.constant 100 : i8
        %high = arith.constant -6 : i8
        %step = arith.constant 70 : i8
        %b = scf.for unsigned %i = %low to %high step %step iter_args(%x = %low) -> i8 : i8 {
          %s = arith.minsi %x, %i : i8
          scf.yield %s : i8
        }
        %c = affine.for %i = max affine_map<(d) -> (d, 1)>(%less) to min affine_map<(d) -> (d, 9)>(%c7) step 2
            iter_args(%x = %c0) -> index {
          %s = arith.addi %x, %i : index
          affine.yield %s : index
        }
        %d:2 = scf.while (%x = %c1, %y = %c0) : (index, index) -> (index, index) {
          %more = arith.cmpi slt, %x, %c7 : index
          scf.condition(%more) %y, %x : index, index
        } do {
        ^bb0(%y: index, %x: index):
          %twice = arith.addi %x, %x : index
          scf.yield %twice, %x : index, index
        }
        scf.for %i = %c0 to %c2 step %c1 {
          scf.if %yes {
            %unused = arith.addi %k, %k : i32
          }
        }""",
        {"%a#0": "index", "%a#1": "index", "%b": "i8", "%c": "index", "%d#0": "index", "%d#1": "index"},
    ),
    "linalg": (
        f"""%e = tensor.empty() : tensor<3xi32>
        %z = linalg.fill ins(%k : i32) outs(%e : tensor<3xi32>) -> tensor<3xi32>
        %a = linalg.matvec ins(%m, %v : {M}, {V}) outs(%z : tensor<3xi32>) -> tensor<3xi32>
        %t = tensor.empty() : tensor<4x3xi32>
        %b = linalg.transpose ins(%m : {M}) outs(%t : tensor<4x3xi32>) permutation = [1, 0]
        %c = linalg.broadcast ins(%v : {V}) outs(%m : {M}) dimensions = [0]
        %d = linalg.reduce ins(%m : {M}) outs(%v : {V}) dimensions = [0] (%x: i32, %y: i32) {{
          %s = arith.maxsi %x, %y : i32
          linalg.yield %s : i32
        }}
        %f = linalg.generic {{indexing_maps = [affine_map<(i) -> (3 - i)>, affine_map<(i) -> (i)>],
            iterator_types = ["parallel"]}} ins(%v : {V}) outs(%v : {V}) {{
        ^bb0(%x: i32, %y: i32):
          %i = linalg.index 0 : index
          %n = arith.index_cast %i : index to i32
          %s = arith.muli %x, %n : i32
          linalg.yield %s : i32
        }} -> {V}""",
        {"%z": "tensor<3xi32>", "%a": "tensor<3xi32>", "%b": "tensor<4x3xi32>", "%c": M, "%d": V, "%f": V},
    ),
    "names that Go has": (
        "\n".join(
            f"%{name} = tensor_ext.rotate %v, %c1 : {V}, index\n%{name}.0 = tensor.extract %{name}[%c0] : {V}"
            for name in ("ring", "bgv", "bootstrapping", "fhe", "p", "func", "max", "_", "a.b", "a_b", "t", "Z")
        ),
        {"%ring.0": "i32", "%a.b.0": "i32", "%func.0": "i32"},
    ),
}
UNDEFINED = {
    "%r = arith.divsi %c1, %c0 : index": "divide by zero",
    "%r = arith.remui %c1, %c0 : index": "divide by zero",
    "%r = arith.shli %c1, %less : index": "out of range for 64 bits",
    "%r = math.ipowi %c0, %less : index": "divide by zero",
    "%x = arith.constant 128.0 : f32\n%r = arith.fptosi %x : f32 to i8": "128 is out of range",
    f"%r = tensor.extract %m[%c0, %c7] : {M}": "index 7 is out of range",
    f"%r = tensor.insert %k into %v[%less] : {V}": "index -5 is out of range",
    f"%r = tensor.extract_slice %v[%c2] [2] [2] : {V} to tensor<2xi32>": "a slice from 2 to 4",
    "scf.for %i = %c0 to %c1 step %less {\n}": "step must be positive",
    '%no = arith.constant false\ncf.assert %no, "%d \\22); fhe.Of(\\\\\\0A// é"': '%d "); fhe.Of(\\\n// é',
}
GROUPS = {f"{type} {name}": group for type, bits in WIDTHS.items() for name, group in integer_groups(type, bits)}
GROUPS |= {f"{type} {name}": group for type in ("f32", "f64") for name, group in float_groups(type)}
GROUPS |= {name: (GIVEN + body, results) for name, (body, results) in STRUCTURES.items()}
GROUPS |= {body: (GIVEN + body, {"%k": "i32"}) for body in UNDEFINED}


def emitted(text):
    module = parse(text, "in.mlir")
    analysis = Analysis(module, Options(scheme="ckks", engine="clingo"))
    return module, emit(Managed(analysis, "main", SchemeParameters(10, (1,), ())), "_Main__", [])


@pytest.fixture(scope="module")
def outcomes():
    """For each group, what Go gives, and a function that interprets it."""
    functions, calls = [], []
    for number, (body, results) in enumerate(GROUPS.values()):
        types = ", ".join(results.values())
        functions.append(
            f"func.func private @f{number}() -> ({types}) {{\n{body}\nreturn {', '.join(results)} : {types}\n}}"
        )
        calls.append(f"%r{number}:{len(results)} = func.call @f{number}() : () -> ({types})")
    module, body = emitted("\n".join([*functions, "func.func @main() {", *calls, "return", "}"]))
    listed = "".join(
        f"\tfunc() any {{ return flat({name}(nil)) }},\n" for name in re.findall(r'(?m)^// (\w+) is "f', body.text)
    )
    data = ", ".join(map(str, body.weights.compressed))
    code = f"{body.text}\nvar {body.weights.name} = fhe.Data([]byte{{{data}}})\n"
    code += f"\nvar functions = []func() any{{\n{listed}}}\n"
    files = {"probe/emitted.go": f"package main\n\n{imports(code, [*PACKAGES, 'heirlog/fhe'])}{code}"}
    found = answers(files | {"probe/main.go": (ROOT / "tests" / "go" / "cleartext.go").read_text()})
    return {
        name: (answer, lambda number=number: Machine(module).run(entry_function(module, f"f{number}"), []))
        for number, (name, answer) in enumerate(zip(GROUPS, found, strict=True))
    }


def test_every_arithmetic_op_is_tried():
    assert set(re.findall(r'= "?([\w.]+)', "\n".join(body for body, _ in GROUPS.values()))) >= ARITHMETIC


def agree(texts, expected, type, op):
    if "f32" not in type and "f64" not in type:
        return list(map(int, texts)) == np.ravel(expected).tolist()
    found, expected = np.array(texts, float), np.ravel(expected).astype(float)
    # Libraries round functions differently, and MLIR leaves open which of two zeros a maxnumf gives.
    error = (2e-7 if "f32" in type else 1e-14) * ("math" in op)
    signs = (np.signbit(found) == np.signbit(expected)) | np.isnan(found) | bool(re.search("numf|mumf|sign ", op))
    return np.allclose(found, expected, rtol=error, atol=0, equal_nan=True) and signs.all()


@needs_go
@pytest.mark.parametrize("name", [name for name in GROUPS if name not in UNDEFINED])
def test_go_computes_what_the_interpreter_does(name, outcomes):
    (found, interpret), (body, results) = outcomes[name], GROUPS[name]
    assert isinstance(found, list), found
    ops = dict(re.findall(r"(%\S+) = (.*)", body))
    rows = zip(results.items(), found, interpret(), strict=True)
    assert [
        ops.get(value, value)
        for (value, type), texts, expected in rows
        if not agree(texts, expected, type, ops.get(value, ""))
    ] == []


@needs_go
@pytest.mark.parametrize("body", UNDEFINED, ids=UNDEFINED.values())
def test_what_is_undefined_stops_both(body, outcomes):
    found, interpret = outcomes[body]
    assert UNDEFINED[body] in found
    with pytest.raises(HeirlogError):
        interpret()


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("arith.truncf %x : f64 to f16", "Go has no type for f16"),
        ("arith.fptosi %x : f64 to i128", "Go has no type for i128"),
        ("arith.truncf %x upward : f64 to f32", "this arith.truncf on cleartext cannot be written in Go"),
        ('"other.op"(%x) : (f64) -> f64', "this other.op on cleartext cannot be written in Go"),
    ],
)
def test_what_go_cannot_compute_is_refused_with_its_line(op, message):
    with pytest.raises(HeirlogError, match=rf"in.mlir:3:\d+: error: {message}"):
        emitted(f"func.func @main() {{\n%x = arith.constant 1.0 : f64\n%r = {op}\nreturn\n}}")

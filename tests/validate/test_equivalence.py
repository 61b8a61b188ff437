"""Pairs of small programs: what is proved equal and how, what is refuted, and what stays unknown."""

import re

import pytest

from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against


def against(new, old, **options):
    return check_against(parse(new, "new.mlir"), parse(old, "old.mlir"), Options(engine="clingo", **options))


def function(body, type="i32", more=""):
    """`@f` of %a, %b, %n, %p and %t, which returns %r. In `body`, T is the type."""
    constants = "".join(f"%c{number} = arith.constant {number} : index\n" for number in (0, 1, 2, 4))
    text = (
        f"func.func @f(%a: T, %b: T, %n: index, %p: i1, %t: tensor<4xT>) -> T {{\n{constants}{body}\nreturn %r : T\n}}"
    )
    return (text + more).replace("T", type)


def loop(body, bounds="%c0 to %n step %c1", result="%r", init="%a"):
    return f"{result} = scf.for %i = {bounds} iter_args(%s = {init}) -> T {{\n{body}\nscf.yield %u : T\n}}\n"


def branch(body, condition="%p"):
    return f"%r = scf.if {condition} -> T {{\n{body}\nscf.yield %u : T\n}} else {{\nscf.yield %a : T\n}}\n"


SAME = "%r = mgmt.init %a : T\n"
STEP = "%m = arith.muli %s, %b : T\n%u = arith.addi %m, %a : T"
FIRST_TRIP = "%z = arith.muli %a, %b : T\n%h = arith.addi %z, %a : T\n"
SQUARES = "%x = arith.muli %a, %a : T\n%y = arith.muli %b, %b : T\n%r = arith.subi %x, %y : T"
FACTORS = "%x = arith.addi %a, %b : T\n%y = arith.subi %a, %b : T\n%r = arith.muli %x, %y : T"
ENTERED = "%e = arith.cmpi sgt, %n, %c0 : index\n"
COUNTING = """%k, %r = scf.while (%i = %c0, %s = %a) : (index, T) -> (index, T) {
  %more = arith.cmpi slt, %i, %n : index
  scf.condition(%more) %i, %s : index, T
} do {
^bb0(%j: index, %v: T):
  %next = arith.addi %j, %c1 : index
  %m = arith.muli %v, %b : T
  %u = arith.addi %m, %a : T
  scf.yield %next, %u : index, T
}"""
DIVIDE, ADD_QUOTIENT = "%q = arith.divsi %a, %b : T\n", "%u = arith.addi %s, %q : T"
LOG = "\nfunc.func private @log(T)"
LOG_A, LOG_B = "func.call @log(%a) : (T) -> ()\n", "func.call @log(%b) : (T) -> ()\n"


def floats(body):
    return body.replace("addi", "addf").replace("subi", "subf").replace("muli", "mulf")


@pytest.mark.parametrize(
    ("new", "old", "type", "method"),
    [
        ("%m = arith.muli %b, %a : T\n%r = mgmt.relinearize %m : T", "%r = arith.muli %a, %b : T", "i32", "structure"),
        (FACTORS, SQUARES, "i32", "exact algebra"),
        (floats(FACTORS), floats(SQUARES), "f32", "exact algebra"),
        (
            "%k = arith.constant -128 : T\n%m = arith.muli %b, %k : T\n"
            "%x = arith.addi %m, %m : T\n%r = arith.addi %a, %x : T",
            SAME,
            "i8",
            "exact algebra",
        ),
        (ENTERED + branch(loop(STEP).replace("%u", "%w").replace("%r", "%u"), "%e"), loop(STEP), "i32", "structure"),
        (
            ENTERED + branch(DIVIDE + loop(ADD_QUOTIENT).replace("%u", "%w").replace("%r", "%u"), "%e"),
            loop(DIVIDE + ADD_QUOTIENT),
            "i32",
            "structure",
        ),
        (
            "%k = arith.constant 1 : T\n%r = arith.shli %a, %k : T",
            "%r = arith.addi %a, %a : T",
            "i32",
            "exact algebra and Z3",
        ),
        (
            "%g = arith.cmpf ogt, %a, %b : T\n%r = arith.select %g, %a, %b : T",
            "%r = arith.maximumf %b, %a : T",
            "f64",
            "exact algebra and Z3",
        ),
        (
            FIRST_TRIP + loop(STEP, "%c1 to %c4 step %c1", init="%h"),
            loop(STEP, "%c0 to %c4 step %c1"),
            "i32",
            "exact algebra with loops reshaped",
        ),
        (
            loop(STEP, "%c0 to %c4 step %c2"),
            loop(STEP, "%c2 to %c4 step %c1"),
            "i32",
            "exact algebra with constant loops unrolled",
        ),
    ],
)
def test_equal_programs_name_their_proof(new, old, type, method):
    verdict = against(function(new, type), function(old, type))
    assert (verdict.status, verdict.summary) == ("holds", f"proved equal to old.mlir: 1 function by {method}")


BOUNDED = "equal to old.mlir up to 8 trips of each loop whose trip count is unknown"


def test_a_loop_of_unknown_length_in_another_form_is_equal_up_to_a_bound_and_not_proved():
    verdict = against(function(COUNTING), function(loop(STEP)))
    assert verdict.exit_status == 3 and verdict.summary.startswith(BOUNDED + ", and tested on ")


@pytest.mark.parametrize(
    "clamp",
    [
        "%k = arith.constant 100 : index\n%end = arith.minsi %n, %k : index\n",
        "%end = affine.min affine_map<(d0) -> (d0, 100)>(%n)\n",
    ],
)
def test_trip_counts_around_each_constant_are_tried(clamp):
    pair = function(clamp + loop(STEP, "%c0 to %end step %c1")), function(loop(STEP))
    verdict = against(*pair) if "minsi" in clamp else against(*pair[::-1])
    assert verdict.status == "violated" and re.search("%n = 10[12],", str(verdict))


def guarded(body, test="sgt"):
    return ENTERED.replace("sgt", test) + branch(body.replace("%u", "%w").replace("%r", "%u"), "%e")


ROTATED = """%k, %r = scf.while (%j = %c0, %v = %a) : (index, T) -> (index, T) {
  %next = arith.addi %j, %c1 : index
  %m = arith.muli %v, %b : T
  %u = arith.addi %m, %a : T
  %more = arith.cmpi slt, %next, %n : index
  scf.condition(%more) %next, %u : index, T
} do {
^bb0(%i: index, %s: T):
  scf.yield %i, %s : index, T
}"""


@pytest.mark.parametrize(
    ("rest", "old"),
    [
        (ROTATED, COUNTING),
        (FIRST_TRIP + COUNTING.replace("%i = %c0, %s = %a", "%i = %c1, %s = %h"), COUNTING),
        (FIRST_TRIP + loop(STEP, "%c1 to %n step %c1", init="%h"), loop(STEP)),
    ],
    ids=["rotated while", "peeled while", "peeled for"],
)
def test_a_guarded_first_trip_is_proved_for_any_number_of_trips(rest, old):
    old = function(old)
    assert against(function(guarded(rest)), old).summary.endswith("by exact algebra with loops reshaped")
    assert against(function(guarded(rest, "sge")), old).status == "violated"
    assert against(function(guarded(rest.replace("%c1", "%c2", 1))), old).status == "violated"


def when(test, number, value="%b"):
    """Returns `value` for one input only, and %a otherwise."""
    return (
        f"%k = arith.constant {number} : T\n%e = arith.cmpi eq, {test}, %k : T\n%r = arith.select %e, {value}, %a : T"
    )


LATE = (
    STEP.replace("%u", "%w") + "\n%k = arith.constant 20 : index\n%e = arith.cmpi eq, %i, %k : index\n"
    "%u = arith.select %e, %s, %w : T"
)


@pytest.mark.parametrize(
    ("new", "old", "shown"),
    [
        ("%r = arith.subi %a, %b : T", "%r = arith.addi %a, %b : T", "result 0 differs"),
        (when("%a", 123456789), SAME, "%a = 123456789"),
        (loop(STEP, "%c1 to %n step %c1"), loop(STEP), "result 0 differs"),
        (loop(STEP, "%c0 to %n step %c2"), loop(STEP), "result 0 differs"),
        (loop(LATE), loop(STEP), "%n = 37"),
        (
            FIRST_TRIP + loop(STEP, "%c1 to %n step %c1", init="%h"),
            loop(STEP),
            "result 0 differs",
        ),
        (DIVIDE + loop(ADD_QUOTIENT), loop(DIVIDE + ADD_QUOTIENT), "divides by zero"),
        ("%x = tensor.extract %t[%n] : tensor<4xT>\n" + SAME, SAME, "out of range"),
        (SAME, 'cf.assert %p, "needed"\n' + SAME, "assertion failed: needed"),
        ('cf.assert %p, "added"\n' + SAME, SAME, "assertion failed: added"),
    ],
)
def test_a_refutation_shows_inputs_and_both_outcomes(new, old, shown):
    verdict = against(function(new), function(old))
    assert verdict.status == "violated"
    assert shown in str(verdict)
    inputs, now, before = (note.message for note in verdict.diagnostics[0].notes)
    assert inputs.startswith("with %a = ") and now.startswith("this program ") and before.startswith("the original ")


def test_the_whole_refutation():
    text = "func.func @f(%a: i8) -> i8 {{\n  %k = arith.constant {} : i8\n"
    text += "  %r = arith.minsi %a, %k : i8\n  return %r : i8\n}}"
    assert str(against(text.format(126), text.format(127))).splitlines() == [
        "new.mlir:4:3: error: @f: result 0 differs from the original's [not_equivalent]",
        "new.mlir:1:1: note: with %a = 127",
        "new.mlir:1:1: note: this program gives 126",
        "old.mlir:4:3: note: the original gives 127",
        "differs from old.mlir: 1 difference found",
    ]


def unmodeled(setting=1, inner="%x"):
    return f'%r = "my.op"(%a) ({{\n^bb0(%x: T):\n"my.yield"({inner}) : (T) -> ()\n}}) {{my.k = {setting}}} : (T) -> T\n'


MEMORY = "%m = memref.alloc() : memref<4xT>\n"
STORE, LOAD = "memref.store %b, %m[%c0] : memref<4xT>\n", "%r = memref.load %m[%c0] : memref<4xT>\n"
FOREVER = "scf.while : () -> () {\nscf.condition(%z)\n} do {\nscf.yield\n}\n"
RARELY = "%big = arith.constant 99999 : index\n%z = arith.cmpi eq, %n, %big : index\n"


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (SAME, LOG_A + SAME),
        (LOG_B + SAME, LOG_A + SAME),
        (LOG_B + LOG_A + SAME, LOG_A + LOG_B + SAME),
        (LOG_A + loop(STEP), loop(LOG_A + STEP)),
        (LOG_A + branch("%u = mgmt.init %b : T"), branch(LOG_A + "%u = mgmt.init %b : T")),
        (unmodeled(2), unmodeled(1)),
        (unmodeled(inner="%b"), unmodeled()),
        (unmodeled(), unmodeled().replace("%r", "%dead") + unmodeled()),
        (MEMORY + LOAD + STORE, MEMORY + STORE + LOAD),
        (RARELY + FOREVER + SAME, SAME),
    ],
)
def test_effects_and_unmodeled_ops_must_match(new, old):
    assert against(function(new, more=LOG), function(old, more=LOG)).status != "holds"
    assert against(function(new, more=LOG), function(new, more=LOG)).status == "holds"


def test_effects_are_compared_through_a_reshaped_loop():
    old = function(loop(LOG_A + STEP), more=LOG)
    inside, before = (function(COUNTING.replace(f"  {op}", LOG_A + op), more=LOG) for op in ("%next", "%more"))
    assert against(inside, old).summary.startswith(BOUNDED)
    assert against(before, old).summary.startswith("not proved")


def test_a_dead_loop_may_be_reshaped_inside_one_that_is_unchanged():
    def nested(inner):
        inner = inner.replace("%r", "%dead").replace("%u", "%w").replace("%i", "%h").replace("%s", "%t0")
        return function(loop(inner + "\n%u = arith.addi %s, %b : T"))

    assert against(nested(COUNTING), nested(loop(STEP))).summary.startswith(BOUNDED)


def test_the_operands_of_an_unmodeled_op_are_proved_equal_through_it():
    op = '\n%r = "my.op"(%d) : (T) -> T'
    new = function("%k = arith.constant 1 : T\n%d = arith.shli %a, %k : T" + op)
    assert against(new, function("%d = arith.addi %a, %a : T" + op)).status == "holds"


def test_equal_elements_do_not_make_rotations_equal():
    """Where an element of %a is that of %b, the rotated tensors may still differ there."""
    text = """func.func @f(%a: T, %b: T, %n: index) -> T {{
      %x = tensor_ext.rotate %a, %n : T, index
      %y = tensor_ext.rotate %b, %n : T, index
      %e = arith.cmpi eq, %a, %b : T
      %r = arith.select %e, {}, %y : tensor<4xi1>, T
      %never = "my.op"(%r) : (T) -> T
      return %r : T
    }}""".replace("T", "tensor<4xi32>")
    assert against(text.format("%x"), text.format("%y")).status == "unknown"


def test_rounding_noise_is_no_refutation():
    """The two differ by one part in 10^7, and the cancellation makes their f32 results differ by far more."""
    new = """%big = arith.constant 1000.0 : T\n%k = arith.constant 1.0000001 : T
      %x = arith.mulf %a, %k : T\n%y = arith.addf %x, %big : T\n%r = arith.subf %y, %big : T"""
    assert against(function(new, "f32"), function(SAME, "f32")).status == "unknown"


def test_an_infinity_does_not_cancel():
    new = "%k = arith.constant 0x7F800000 : T\n%x = arith.addf %a, %k : T\n%r = arith.subf %x, %k : T"
    assert against(function(new, "f32"), function(SAME, "f32")).status != "holds"


def test_cancelling_a_tensor_of_dynamic_shape_keeps_its_shape():
    text = "func.func @f(%a: T, %b: T) -> T {{\n%r = arith.subi {0}, {0} : T\nreturn %r : T\n}}"
    text = text.replace("T", "tensor<?xi32>")
    assert against(text.format("%a"), text.format("%b")).status == "unknown"


def test_a_timeout_is_unknown():
    verdict = against(function(FACTORS), function(SQUARES), time_limit=1e-9)
    assert verdict.exit_status == 3
    assert "the time limit passed" in str(verdict) and "--time-limit" in str(verdict)


def test_constants_are_compared_through_aliases_and_resources():
    text = """#k = dense<[1, {}]> : tensor<2xi32>
    func.func @f() -> (tensor<2xi32>, tensor<1xi8>) {{
      %x = arith.constant #k
      %y = arith.constant dense_resource<w> : tensor<1xi8>
      return %x, %y : tensor<2xi32>, tensor<1xi8>
    }}
    {{-# dialect_resources: {{ builtin: {{ w: "0x01000000{}" }} }} #-}}"""
    old = text.format(2, "05")
    statuses = [against(text.format(*data), old).status for data in ((2, "05"), (3, "05"), (2, "06"))]
    assert statuses == ["holds", "violated", "violated"]


SECRET = "func.func @f(%a: !secret.secret<i32>) -> !secret.secret<i32> { return %a : !secret.secret<i32> }"
MARKED = "func.func @f(%a: i32 {secret.secret}) -> i32 { return %a : i32 }"
REVEALING = """func.func @f(%a: !secret.secret<i32>) -> i32 {
  %r = secret.reveal %a : !secret.secret<i32> -> i32
  return %r : i32
}"""


@pytest.mark.parametrize(
    ("new", "old", "message"),
    [
        (MARKED.replace(" {secret.secret}", ""), SECRET, "takes argument 0 in public"),
        (MARKED.replace(" {secret.secret}", ""), MARKED, "takes argument 0 in public"),
        (REVEALING, SECRET, "returns result 0 in public"),
        (REVEALING, MARKED, "returns result 0 in public"),
        (SECRET.replace("i32", "i16"), SECRET, "has another signature"),
        (SECRET.replace("@f", "@g"), SECRET, "@f is missing from new.mlir"),
        (SECRET.replace("@f", "private @f"), SECRET, "is now private"),
    ],
)
def test_a_changed_interface_is_a_difference(new, old, message):
    verdict = against(new, old)
    assert verdict.status == "violated" and message in verdict.diagnostics[0].message


def test_both_ways_to_write_a_secret_agree():
    assert against(SECRET, MARKED).status == against(MARKED, f"module {{ {SECRET} }}").status == "holds"


def test_helpers_are_compared_by_name_or_else_inlined():
    helper = "\nfunc.func private @g(%x: T, %y: T) -> T {\n%z = arith.addi %x, %y : T\nreturn %z : T\n}"
    call = "%r = func.call @g(%a, %b) : (T, T) -> T"
    old = function(call, more=helper)
    assert against(function("%r = arith.addi %a, %b : T"), old).status == "holds"
    assert against(old.replace("@g", "@h"), old).status == "holds"
    assert against(old.replace("@g", "@h").replace("addi", "subi"), old).status == "violated"
    assert "@g: result 0 differs" in str(against(old.replace("addi", "subi"), old))
    assert against(function(call, more="\nfunc.func private @g(T, T) -> T"), old).status == "unknown"


def test_files_with_nothing_to_compare_or_with_other_globals_are_unknown():
    assert against("module {}", "module {}").status == "unknown"
    text = '"my.global"() {{value = {}}} : () -> ()\n' + SECRET.replace("{", "{{").replace("}", "}}")
    assert [against(text.format(number), text.format(1)).status for number in (1, 2)] == ["holds", "unknown"]


def test_long_chains_need_no_recursion():
    def chain(order):
        products = [f"%m{k} = arith.muli %m{k - 1}, %b : T" for k in range(1, 3001)]
        sums = [f"%s{n + 1} = arith.addi %s{n}, %m{k} : T" for n, k in enumerate(order)]
        lines = ["%m0 = mgmt.init %a : T", "%s0 = mgmt.init %b : T", *products, *sums, "%r = mgmt.init %s3000 : T"]
        return function("\n".join(lines))

    assert against(chain(range(3000, 0, -1)), chain(range(1, 3001))).summary.endswith("by exact algebra")

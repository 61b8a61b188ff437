import re

import pytest
from loop_support import apply, assert_same_results, assert_sound, enclosing, ops
from support import CORPUS, case, cli, corpus_index, heir_opt, needs_corpus, needs_heir

from heirlog.ir import annotations
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.support.errors import HeirlogError

S = "!secret.secret<i32>"


def generic(body, parameters="%n: index", operands=True):
    """A function whose generic takes `%x` and yields `%r`."""
    head = f"(%sx: {S}) {{ ^body(%x: i32):" if operands else "() {"
    return f"""func.func @f(%sx: {S}, {parameters}) -> {S} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %one = arith.constant 1 : i32
      %out = secret.generic{head}
        {body}
        secret.yield %r : i32
      }} -> {S}
      return %out : {S}
    }}"""


def contents(module):
    return [[inner.name for inner in op.regions[0].ops[:-1]] for op in ops(module, "secret.generic")]


def carried_types(module, name):
    return [value.type for value in ops(module, name)[0].results]


def test_a_while_loop_keeps_its_counter_public():
    module = apply("distribute", case("distribute_while_public_counter")).module
    assert carried_types(module, "scf.while") == ["i32", S]
    assert contents(module) == [["arith.addi"]]
    assert [run(module, None, [3, limit]).results[0] for limit in (0, 1, 4)] == [3, 6, 48]


def test_swapped_values_are_secret_in_any_position():
    original = case("distribute_swapping_loop")
    module = apply("distribute", original).module
    assert carried_types(module, "affine.for") == ["index", *["!secret.secret<tensor<8xi16>>"] * 2]
    assert contents(module) == [["tensor_ext.rotate"], ["arith.addi"], ["arith.addi"]]
    assert [len(op.operands) for op in ops(module, "secret.generic")] == [1, 2, 2]
    assert_sound(module)
    assert_same_results(module, original, [])


SHARED_INIT = """!t = tensor<4xf32>
func.func @slide(%in: !secret.secret<!t>) -> !secret.secret<!t> {
  %by = arith.constant 1 : index
  %out = secret.generic ins(%in : !secret.secret<!t>) attrs = {
      __argattrs = [{mgmt.mgmt = #mgmt.mgmt<level = 2>}], __resattrs = [{mgmt.mgmt = #mgmt.mgmt<level = 2>}]} {
  ^body(%x: !t):
    %r:2 = affine.for %i = 1 to 4 iter_args(%total = %x, %window = %x) -> (!t, !t) {
      %moved = tensor_ext.rotate %window, %by {mgmt.mgmt = #mgmt.mgmt<level = 2>} : !t, index
      %sum = arith.addf %total, %moved {mgmt.mgmt = #mgmt.mgmt<level = 2>} : !t
      affine.yield %sum, %moved : !t, !t
    } {mgmt.mgmt = #mgmt.mgmt<level = 2>}
    secret.yield %r#0 : !t
  } -> !secret.secret<!t>
  return %out : !secret.secret<!t>
}"""


def test_the_second_carried_value_is_an_operand_and_annotations_follow():
    module = apply("distribute", SHARED_INIT).module
    rotation, addition = ops(module, "secret.generic")
    assert rotation.operands == ops(module, "affine.for")[0].regions[0].args[2:]
    places = [(module.functions()[0], "arg"), (module.functions()[0], "res"), (rotation, "res"), (addition, "res")]
    slots = [annotations.slots(op, side)[0] for op, side in places]
    assert [annotations.read(slot) for slot in slots] == [annotations.Mgmt(2)] * 4
    assert addition.operands[1] is rotation.results[0]
    assert_sound(module)
    assert run(module, None, [[1, 2, 3, 4]]).results[0].tolist() == [10] * 4


@pytest.mark.parametrize("result", ["tensor<4xf32>", "!secret.secret<tensor<4xf32>>"])
def test_check_rejects_a_rotation_that_was_collapsed_out_of_its_generic(result):
    secret = "!secret.secret<tensor<4xf32>>"
    text = f"""func.func @slide(%in: {secret}) -> {secret} {{
      %by = arith.constant 1 : index
      %r:2 = affine.for %i = 1 to 4 iter_args(%total = %in, %window = %in) -> ({secret}, {secret}) {{
        %moved = "tensor_ext.rotate"(%window, %by) : ({secret}, index) -> {result}
        affine.yield %total, %moved : {secret}, {result}
      }}
      return %r#0 : {secret}
    }}"""
    outcome = cli("check", "-", input=text)
    assert outcome.exit_code == 1 and re.search(r"<stdin>:[34]:\d+: error", outcome.output)


def test_public_inits_and_yields_are_concealed():
    text = generic(
        """%r = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %one) -> i32 {
          %next = scf.if %flag -> i32 { %s = arith.addi %acc, %x : i32  scf.yield %s : i32 }
                  else { %two = arith.addi %one, %one : i32  scf.yield %two : i32 }
          scf.yield %next : i32 }""",
        "%n: index, %flag: i1",
    )
    module = apply("distribute", text).module
    assert list(map(enclosing, ops(module, "secret.conceal"))) == [[], ["scf.for", "scf.if"]]
    assert contents(module) == [["arith.addi"]]
    assert_same_results(module, text, [5, 0, True], [5, 2, True], [5, 2, False])


def test_a_generic_collapses_only_if_it_reads_no_secret():
    module = apply("distribute", generic("%r = arith.addi %one, %one : i32")).module
    assert not contents(module) and len(ops(module, "secret.conceal")) == 1
    revealing = generic(f"%x = secret.reveal %sx : {S} -> i32\n%r = arith.addi %x, %one : i32", operands=False)
    assert contents(apply("distribute", revealing).module) == [["secret.reveal"], ["arith.addi"]]


def test_control_flow_on_a_secret_stays_whole_with_a_warning():
    context = apply(
        "distribute",
        generic("""%low = arith.cmpi slt, %x, %one : i32
        %r = scf.if %low -> i32 { %s = arith.addi %x, %x : i32  scf.yield %s : i32 } else { scf.yield %one : i32 }"""),
    )
    assert contents(context.module) == [["arith.cmpi"], ["scf.if"]]
    assert [(warning.position.line, "scf.if" in warning.message) for warning in context.warnings] == [(7, True)]


def test_a_loop_that_stays_whole_makes_its_public_results_secret():
    text = generic("""%s:2 = affine.for %i = 0 to 3 iter_args(%k = %one, %acc = %x) -> (i32, i32) {
          %k1 = arith.addi %k, %k : i32
          %next = arith.addi %acc, %k : i32
          affine.yield %k1, %next : i32, i32 }
        %twice = arith.addi %s#0, %s#0 : i32
        %r = scf.for %j = %c0 to %n step %c1 iter_args(%b = %twice) -> i32 {
          %c = arith.addi %b, %s#1 : i32
          scf.yield %c : i32 }""")
    module = apply("distribute", text, distribute_through=("scf.for",)).module
    assert contents(module) == [["affine.for"], ["arith.addi"], ["arith.addi"]]
    assert not apply("distribute", module, distribute_through=("scf.for",)).revision
    assert_sound(module)
    assert_same_results(module, text, [5, 0], [5, 2])


def test_memory_that_holds_a_secret_stays_in_generics():
    text = generic("""%m = memref.alloc() : memref<i32>
        memref.store %one, %m[] : memref<i32>
        memref.store %x, %m[] : memref<i32>
        %r = memref.load %m[] : memref<i32>""")
    module = apply("distribute", text).module
    assert contents(module) == [["memref.alloc"], ["memref.store"], ["memref.store"], ["memref.load"]]
    assert run(module, None, [5, 0]).results == [5]


def test_a_generic_that_defines_a_secret_type_is_left_alone():
    context = apply("distribute", generic(f"%c = secret.conceal %x : i32 -> {S}\n%r = arith.addi %x, %x : i32"))
    assert not context.revision and "stays whole" in context.warnings[0].message


def test_an_unknown_region_op_is_refused():
    with pytest.raises(HeirlogError, match=r"cannot distribute through scf\.four"):
        apply("distribute", SHARED_INIT, distribute_through=("scf.four",))


@needs_corpus
@needs_heir
@pytest.mark.parametrize(
    "name", ["matvec_512x512_nokernel.ckks", "sigmoid.ckks", "loop.ckks", "dot_product_8.bgv", "cross_level.bgv"]
)
def test_heir_lowers_the_result_in_place_of_its_own(name):
    scheme = name.partition(".")[2]
    flags = next(row["heir_flags"] for row in corpus_index() if row["file"] == f"{name}.mlir")
    slots = re.search(r"min-slot-count=\d+", flags)
    option = f"={slots[0]}" if slots else ""
    text = (CORPUS / f"{name}.mlir").read_text()
    ready = heir_opt(text, f"--generate-param-{scheme}{option}", f"--populate-scale-{scheme}", "--canonicalize")

    def lowered(text, *first):
        result = heir_opt(text, *first, "--canonicalize", f"--secret-to-{scheme}{option}")
        return sorted(re.findall(rf"= ((?:{scheme}|lwe|kernel|secret)\.\w+)", result))

    ours = lowered(str(apply("distribute", parse(ready)).module))
    assert ours and ours == lowered(ready, "--secret-distribute-generic")

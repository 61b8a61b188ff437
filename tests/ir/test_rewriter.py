import pytest

from heirlog import parse
from heirlog.ir.core import Op
from heirlog.ir.rewriter import Replacement, Rewriter

TEXT = """func.func @f(%a: i32, %flag: i1) -> i32 {
  %b = arith.addi %a, %a : i32 loc("sum")
  %c = arith.muli %b, %b : i32
  %d = scf.if %flag -> (i32) {
    scf.yield %c : i32
  } else {
    scf.yield %b : i32
  }
  return %d : i32
}
func.func @g(%x: i32) -> i32 {
  return %x : i32
}
"""


@pytest.fixture
def rewriter():
    return Rewriter(parse(TEXT))


def find(rewriter, name):
    return next(op for op in rewriter.module.walk() if op.name == name)


def step(value):
    return Op("mgmt.relinearize", [value], [value.type])


def names(rewriter):
    return [op.name.partition(".")[2] for op in rewriter.module.functions()[0].regions[0].ops]


def test_an_op_that_wraps_a_value_takes_all_its_other_uses_and_its_location(rewriter):
    total = find(rewriter, "arith.addi")
    new = rewriter.insert_after(total, step(total.results[0]))
    rewriter.replace_uses(total.results[0], new.results[0])
    assert rewriter.revision == 0
    rewriter.commit()
    assert rewriter.revision == 1 and names(rewriter) == ["addi", "relinearize", "muli", "if", "return"]
    assert [op for op in rewriter.module.walk() if total.results[0] in op.operands] == [new]
    assert find(rewriter, "scf.if").regions[1].ops[0].operands == new.results
    assert (rewriter.module.position(new).line, new.loc) == (2, 'loc("sum")')


def test_replacements_chain(rewriter):
    total, product = find(rewriter, "arith.addi"), find(rewriter, "arith.muli")
    rewriter.replace(product, [], total.results)
    rewriter.replace(total, [], total.operands[:1])
    rewriter.commit()
    assert names(rewriter) == ["if", "return"] and str(rewriter.module).count("scf.yield %a") == 2


def test_an_op_can_be_rebuilt_inside_its_own_replacement(rewriter):
    product = find(rewriter, "arith.muli")

    def wrap():
        holder = Op("my.scope", [], ["i32"])
        holder.add_region().set_ops([product, Op("my.yield", product.results)])
        return Replacement([holder], holder.results)

    assert rewriter.rebuild(product, wrap)
    rewriter.commit()
    assert names(rewriter) == ["addi", "scope", "if", "return"]
    assert find(rewriter, "my.yield").operands == product.results
    assert find(rewriter, "scf.yield").operands == find(rewriter, "my.scope").results


def test_what_changes_nothing_is_no_revision(rewriter):
    product = find(rewriter, "arith.muli")
    rewriter.set_operand(product, 0, product.operands[0])
    rewriter.replace_uses(product.results[0], product.results[0])
    rewriter.erase_if_unused([product])
    assert not rewriter.rebuild(product, lambda: None)
    rewriter.commit()
    assert rewriter.revision == 0 and str(rewriter.module) == str(parse(TEXT))


def test_ops_that_only_unused_ops_use_are_unused(rewriter):
    total, product, branch = (find(rewriter, name) for name in ("arith.addi", "arith.muli", "scf.if"))
    rewriter.replace(branch, [], total.operands[:1])
    rewriter.erase_if_unused([total, product])
    rewriter.commit()
    assert names(rewriter) == ["return"]


def test_erasing_an_op_that_is_used_is_refused(rewriter):
    rewriter.erase(find(rewriter, "arith.muli"))
    with pytest.raises(RuntimeError, match="still uses %c"):
        rewriter.commit()


def test_rolling_back_restores_the_same_ops_and_copies_only_the_changed_function(rewriter):
    ops, (first, second) = list(rewriter.module.walk()), rewriter.module.functions()
    untouched = second.regions[0].ops
    rewriter.checkpoint()
    branch = find(rewriter, "scf.if")
    rewriter.replace(branch, [], branch.regions[0].ops[0].operands)
    rewriter.modify(first).attrs = {"note": ""}
    rewriter.commit()
    assert names(rewriter) == ["addi", "muli", "return"]
    rewriter.roll_back()
    assert rewriter.revision == 0 and str(rewriter.module) == str(parse(TEXT))
    assert list(rewriter.module.walk()) == ops and second.regions[0].ops is untouched

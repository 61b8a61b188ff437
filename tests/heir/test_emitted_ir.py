"""What `--emit managed` and `--emit scheme` write must go on through heir-opt, for either backend."""

import pytest
from support import CASES, cli, heir_opt, needs_heir

from heirlog.heir.passes import resumed
from heirlog.heir.tools import Heir

pytestmark = needs_heir
NARROWED_SUM = """func.func @f(%x: tensor<2x2xi32> {secret.secret}) -> tensor<2xi8> {
  %square = arith.muli %x, %x : tensor<2x2xi32>
  %narrow = arith.trunci %square : tensor<2x2xi32> to tensor<2x2xi8>
  %start = arith.constant dense<[1, 2]> : tensor<2xi8>
  %r = linalg.reduce { arith.addi } ins(%narrow : tensor<2x2xi8>) outs(%start : tensor<2xi8>) dimensions = [0]
  return %r : tensor<2xi8>
}"""


def compile(text, backend, emit):
    flags = ("--scheme", "bgv", "--backend", backend, "--emit", emit, "--engine", "clingo")
    return cli("compile", "-", *flags, input=text)


@pytest.mark.parametrize("backend", ["lattigo", "openfhe"])
def test_managed_ir_goes_through_the_rest_of_heirs_pipeline(backend, tmp_path):
    done, flags = compile(NARROWED_SUM, backend, "managed"), ["--mlir-to-bgv=min-slot-count=8"]
    assert done.exit_code == 0, done.stderr
    lowered = heir_opt(done.stdout, resumed(Heir(tmp_path, 60).pipeline(flags)).flag)
    assert "bgv.mul" in lowered and "secret.generic" not in lowered


@pytest.mark.parametrize("backend", ["lattigo", "openfhe"])
def test_the_scheme_level_goes_on_to_the_backends_dialect(backend):
    done = compile(NARROWED_SUM, backend, "scheme")
    assert done.exit_code == 0, done.stderr
    assert f"!{backend}." in heir_opt(done.stdout, f"--scheme-to-{backend}")


@pytest.mark.parametrize("emit", ["code", "header"])
def test_the_cpp_names_no_function_that_it_does_not_define(emit):
    done = compile(NARROWED_SUM, "openfhe", emit)
    assert done.exit_code == 0, done.stderr
    assert "f__decrypt__result0(" in done.stdout and "cleartext_" not in done.stdout


def test_a_while_loop_with_unknown_trips_is_refused_at_its_line():
    done = compile((CASES / "relin_while_sum.mlir").read_text(), "openfhe", "code")
    assert done.exit_code == 1 and ":9:5: error: HEIR cannot lower an scf.while" in done.stderr

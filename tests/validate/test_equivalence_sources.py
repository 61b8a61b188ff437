"""A packed program goes through its helpers: in `check --against` its source, and in `run`."""

import json
import re

import pytest
from support import cli, corpus, needs_corpus

from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.validate.equivalence import check_against, elements

PROVED = "proved equal to old.mlir through its packing helpers: 1 function by exact algebra on each element"
MATRIX = "[[1.0, 2.0], [3.0, 4.0]]"
MATVEC = f"""%m = arith.constant dense<{MATRIX}> : tensor<2x2xf32>
  %zero = arith.constant dense<0.0> : V
  %r = linalg.matvec ins(%m, %x : tensor<2x2xf32>, V) outs(%zero : V) -> V"""
DIAGONALS = """%d = arith.constant dense<[[1.0, 4.0, 1.0, 4.0], [2.0, 3.0, 2.0, 3.0]]> : tensor<2x4xf32>
  %r = kernel.linear_transform %x, %d <diagonal_indices = [0, 1]> : P, tensor<2x4xf32> -> P"""
SERIES = "%r = kernel.eval_chebyshev %x <coefficients = [1.2661, 1.1303, 0.2715, 0.0443]> : P -> P"


def typed(text):
    text = text.replace("S", "!secret.secret<P>").replace("P", "tensor<1x4xf32>")
    return text.replace("V", "tensor<2xf32>")


def source(body, more=""):
    return typed(f"func.func @f(%x: V {{secret.secret}}{more}) -> V {{\n{body}\nreturn %r : V\n}}")


def packed(body, more=""):
    """The two elements are repeated to fill four slots, and the result is read from the last two."""
    return typed(f"""func.func @f(%s: S{more}) -> S {{
      %out = secret.generic(%s: S) {{
      ^body(%x: P):
        {body}
        secret.yield %r : P
      }} -> S
      return %out : S
    }}
    func.func @pack(%x: V) -> S
        attributes {{heir.interface = {{func_name = "f", index = 0, roles = ["client.encrypt"]}}}} {{
      %two = arith.constant 2 : index
      %row = arith.constant 0 : index
      %empty = tensor.empty() : P
      %full = affine.for %slot = 0 to 4 iter_args(%t = %empty) -> P {{
        %i = arith.remsi %slot, %two : index
        %e = tensor.extract %x[%i] : V
        %u = tensor.insert %e into %t[%row, %slot] : P
        affine.yield %u : P
      }}
      %s = secret.conceal %full : P -> S
      return %s : S
    }}
    func.func @unpack(%s: S) -> V
        attributes {{heir.interface = {{func_name = "f", index = 0 : i64, roles = ["client.decrypt"]}}}} {{
      %p = secret.reveal %s : S -> P
      %r = tensor.extract_slice %p[0, 2] [1, 2] [1, 1] : P to V
      return %r : V
    }}""")


def against(new, old, **options):
    return check_against(parse(new, "new.mlir"), parse(old, "old.mlir"), Options(engine="clingo", **options))


def test_a_packed_product_is_proved_equal_to_its_source():
    assert str(against(packed(DIAGONALS), source(MATVEC))) == PROVED


def test_padding_and_a_division_by_a_constant_are_proved():
    old = """%zero = arith.constant 0.0 : f32
      %long = tensor.pad %x low[1] high[0] { ^bb0(%i: index): tensor.yield %zero : f32 } : V to tensor<3xf32>
      %cut = tensor.extract_slice %long[0] [2] [1] : tensor<3xf32> to V
      %four = arith.constant dense<4.0> : V
      %r = arith.divf %cut, %four : V"""
    new = """%one = arith.constant 1 : index
      %mask = arith.constant dense<[[0.0, 0.0, 0.0, 0.25]]> : P
      %turned = tensor_ext.rotate %x, %one : P, index
      %r = arith.mulf %turned, %mask : P"""
    assert str(against(packed(new), source(old))) == PROVED


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("2.0, 3.0]]", "2.0, 3.5]]"), ("[0, 1]", "[0, 2]"), ("constant 2 :", "constant 1 :"), ("%p[0, 2]", "%p[0, 1]")],
)
def test_a_fault_in_the_function_or_in_a_helper_is_refuted_with_the_sources_input(right, wrong):
    verdict = against(packed(DIAGONALS).replace(right, wrong), source(MATVEC))
    assert verdict.status == "violated" and verdict.diagnostics[0].notes[0].message.count(",") == 1


def test_what_is_only_tested_is_never_proved(monkeypatch):
    tested = "not proved equal to old.mlir, but tested through its packing helpers on 20 inputs: no difference found"
    verdict = against(packed(DIAGONALS.replace("3.0]]", "3.0000002]]")), source(MATVEC))
    assert (verdict.exit_status, verdict.summary) == (3, tested)
    monkeypatch.setattr(elements, "MAX_TERMS", 3)
    assert against(packed(DIAGONALS), source(MATVEC)).summary == tested


def test_an_element_that_is_never_written_is_not_zero():
    old = MATVEC.replace("arith.constant dense<0.0>", "tensor.empty()")
    assert "tensor.empty" in str(against(packed(DIAGONALS), source(old)).diagnostics[0])


def test_a_loop_to_an_argument_is_tested_around_its_constants():
    loop = "%r = affine.for %i = 0 to END iter_args(%a = %x) -> T {\n%u = arith.addf %a, %x : T\naffine.yield %u : T\n}"
    old = source(loop.replace("T", "V").replace("END", "%n"), ", %n: index")
    same, clamped = (
        against(packed(loop.replace("T", "P").replace("END", end), ", %n: index"), old)
        for end in ("%n", "min affine_map<(d0) -> (d0, 60)>(%n)")
    )
    assert same.status == "unknown" and "but tested" in same.summary
    assert clamped.status == "violated" and "%n = 61" in str(clamped)


def test_a_polynomial_for_a_function_is_tested_with_its_error_stated():
    old = source("%r = math.exp %x : V")
    verdict = against(packed(SERIES), old)
    assert verdict.exit_status == 3
    stated = re.search(r"has a polynomial where the original has math.exp, and is off by up to (\S+)", verdict.summary)
    assert 5e-3 < float(stated[1]) < 6.2e-3
    for wrong in (
        against(packed(SERIES.replace("1.1303", "1.5")), old),
        against(packed(SERIES), old, input_range=(2, 3)),
    ):
        assert wrong.status == "violated" and "allowed to a polynomial" in wrong.diagnostics[0].message


def test_a_sources_assertion_says_which_inputs_are_meant():
    new, old = packed(DIAGONALS, ", %p: i1"), source('cf.assert %p, "needed"\n' + MATVEC, ", %p: i1")
    assert 0 < int(re.search(r"on (\d+) inputs: no difference", against(new, old).summary)[1]) < 20


def test_a_secret_must_stay_secret_when_packed():
    new = packed(DIAGONALS, ", %k: f32")
    assert against(new, source(MATVEC, ", %k: f32")).status == "holds"
    assert "takes argument 1 in public" in str(against(new, source(MATVEC, ", %k: f32 {secret.secret}")))
    assert "has another signature" in str(against(new, source(MATVEC)))


def test_a_helper_that_does_not_fit_is_named():
    text = packed(DIAGONALS).replace('index = 0, roles = ["client.encrypt"]', 'index = 0, roles = ["client.decrypt"]')
    with pytest.raises(HeirlogError, match=r"new.mlir:10:5: error: @pack does not unpack one value from"):
        against(text.replace('i64, roles = ["client.decrypt"]', "i64"), source(MATVEC))


def test_run_takes_the_sources_arguments_or_packed_ones():
    def results(argument):
        done = cli("run", "-", "--engine", "clingo", "--arg", argument, input=packed(DIAGONALS))
        printed = json.loads(done.stdout)
        assert printed["counts"]["kernels"] == 1
        return printed["results"]

    assert results("[1, 10]") == [[21, 43]]
    assert results("[[1, 10, 1, 10]]") == [[[21, 43, 21, 43]]]
    assert results("1") == [[[3, 7, 3, 7]]]
    with pytest.raises(HeirlogError, match=r"the value given has shape \[3\]"):
        run(parse(packed(DIAGONALS)), None, [[1, 2, 3]])


@pytest.mark.parametrize(("second", "warned"), [(10, False), (1000, True)])
def test_run_watches_the_limits_through_the_helpers_too(second, warned):
    primes = "Q = [36028797019389953], P = [1152921504607338497], logDefaultScale = 45"
    text = f"module attributes {{ckks.schemeParam = #ckks.scheme_param<logN = 13, {primes}>}} {{ {packed(DIAGONALS)} }}"
    done = cli("run", "-", "--engine", "clingo", "--arg", f"[1, {second}]", input=text)
    assert json.loads(done.stdout)["results"] == [[1 + 2 * second, 3 + 4 * second]]
    assert ("[modulus_overflow]" in done.stderr) == warned


@needs_corpus
def test_heirs_packed_dot_product_is_its_source():
    old = """func.func @dot_product(%a: T {secret.secret}, %b: T {secret.secret}) -> i16 {
      %zero = arith.constant dense<0> : tensor<i16>
      %sum = linalg.dot ins(%a, %b : T, T) outs(%zero : tensor<i16>) -> tensor<i16>
      %r = tensor.extract %sum[] : tensor<i16>
      return %r : i16
    }""".replace("T", "tensor<8xi16>")
    assert str(against(str(corpus("dot_product_8.bgv.mlir")), old)) == PROVED

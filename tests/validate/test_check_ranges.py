import shlex

import pytest
from support import CASES, cli, needs_seal

from heirlog.analysis.relations import Analysis
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.validate.checks.ranges import check_ranges, faults_met

CKKS = SchemeParameters(13, (1 << 55, 1 << 45), (1 << 60,), log_scale=45)
BGV = SchemeParameters(13, (1 << 55, 1 << 45), (1 << 60,), plaintext_modulus=65537)
TANH = "math.tanh {} {{domain_lower = -2.0, domain_upper = 2.0}} : T"


def text(body, type="f32", level=None, second="secret.secret"):
    """Statements that compute %r from %x and %y, one a line from line 2."""
    marks = "" if level is None else f", mgmt.mgmt = #mgmt.mgmt<level = {level}>"
    head = f"func.func @f(%x: T {{secret.secret{marks}}}, %y: T {{{second}{marks}}}) -> T {{"
    return "\n".join([head, *body.split("; "), "return %r : T }"]).replace(" T", f" {type}").replace("(T", f"({type}")


def verdict(source, given=None, parameters=None, **chosen):
    options = Options(engine="clingo", input_range=given, **chosen)
    return check_ranges(Analysis(parse(source, "t"), options), options, parameters)


def found(*arguments, **chosen):
    return [f"{each.severity} {each.code}:{each.position.line}" for each in verdict(*arguments, **chosen).diagnostics]


DIFFERENCE = f"%d = arith.subf %x, %y : T; %r = {TANH.format('%d')}"


def test_the_default_range_is_stated_as_an_assumption():
    assert (
        verdict(text(DIFFERENCE)).summary
        == "for inputs in [-1, 1] (assumed, HEIR's default), values stay within domains"
    )
    assert verdict(text(DIFFERENCE), (0, 2)).summary == "for inputs in [0, 2], values stay within domains"
    assert verdict(text("%r = arith.subf %x, %y : T")).summary == ""


def test_a_certain_fault_comes_with_an_input_on_which_run_meets_it():
    source = text(DIFFERENCE)
    done = cli("check", "-", "--input-range", 0, 3, "--engine", "clingo", input=source)
    assert done.exit_code == 1 and ":3:1: error: %d reaches -3, outside the domain [-2, 2]" in done.stderr
    flags = shlex.split(done.stderr.splitlines()[1].rpartition(": ")[2])
    ran = cli("run", "-", *flags, "--engine", "clingo", input=source)
    assert ran.exit_code == 0 and ":3:1: warning: %d reaches -3," in ran.stderr


def test_an_input_is_found_where_only_one_pattern_of_signs_shows_the_fault():
    signs = [1.0, -1.0, -1.0, 1.0, 1.0, 1.0, -1.0, 1.0, -1.0, -1.0, 1.0, -1.0]
    body = f"%w = arith.constant dense<{signs}> : T; %z = arith.constant dense<0.0> : tensor<f32>"
    body += "; %d = linalg.dot ins(%x, %w : T, T) outs(%z : tensor<f32>) -> tensor<f32>"
    body += "; %e = math.exp %d {domain_upper = 11.5} : tensor<f32>; %r = arith.negf %x : T"
    (error,) = verdict(text(body, "tensor<12xf32>")).diagnostics
    assert error.severity == "error" and str(signs).replace(" ", "") in error.notes[0].message


def test_a_fault_that_no_input_shows_is_a_warning():
    body = f"%s = arith.addf %x, %y : T; %d = arith.subf %s, %y : T; %r = {TANH.format('%d')}"
    done = cli("check", "-", "--engine", "clingo", input=text(body))
    assert done.exit_code == 0 and "warning: %d may leave" in done.stderr and "[-3, 3]" in done.stderr
    assert "1 range fault not ruled out" in done.stdout and "stay within" not in done.stdout


def test_a_source_is_bounded_though_it_lacks_its_relinearizations():
    source = text(f"%p = arith.mulf %x, %y : T; %r = {TANH.format('%p')}")
    done = cli("check", "-", "--input-range", 0, 3, "--engine", "clingo", input=source)
    assert "[nonlinear_operand]" in done.stderr and "%p reaches 9, outside the domain" in done.stderr


def test_a_fault_on_every_input_needs_no_run():
    body = f'%u = "some.op"(%y) : (T) -> T; %r = {TANH.format("%x")}'
    assert found(text(body), (3, 4)) == ["error outside_domain:3"]
    assert found(text(body), (1, 4)) == ["warning outside_domain:3"]


def test_public_data_in_the_default_range_shows_a_fault_too():
    source = text(f"%s = arith.addf %x, %y : T; %d = arith.addf %s, %y : T; %r = {TANH.format('%d')}", second="a")
    assert found(source) == found(source, (-1, 1)) == ["error outside_domain:4"]


AREA = "%p = arith.mulf %x, %y : T; %l = mgmt.relinearize %p : T; %r = mgmt.modreduce %l : T"


def test_a_product_outgrows_the_first_prime():
    source = text(AREA, level=1)
    assert found(source, (0, 22), CKKS, scheme="ckks") == []
    (error,) = verdict(source, (0, 40), CKKS, scheme="ckks").diagnostics
    assert error.severity == "error" and "%p reaches 1600, outside the ±512" in error.message
    assert found(source, (0, 40), CKKS, scheme="ckks", prime_bits=(60, 45)) == []


def test_one_large_slot_of_many_need_not_overflow():
    mask = f"%m = arith.constant dense<{[1.0] + [0.0] * 15}> : T; %r = arith.mulf %x, %m : T"
    source = text(mask, "tensor<16xf32>", level=1)
    assert found(source, (0, 600), CKKS, scheme="ckks") == ["warning modulus_overflow:3"]
    assert found(source, (0, 60000), CKKS, scheme="ckks") == ["error modulus_overflow:3"]


def test_integers_overflow_the_plaintext_modulus_though_their_type_wraps():
    source = text("%r = arith.muli %x, %y : T", "i16")
    assert found(source, (0, 181), BGV) == []
    assert "%r reaches 33124, outside the ±32768" in verdict(source, (0, 182), BGV).diagnostics[0].message
    (met,) = faults_met(parse(source), Options(engine="clingo"), None, [300, 300], BGV)
    assert met.severity == "warning" and "reaches 90000" in met.message


def test_an_overflow_that_cancels_is_no_error():
    body = "%p = arith.muli %x, %y : T; %q = arith.muli %y, %x : T; %r = arith.subi %p, %q : T"
    assert found(text(body, "i32"), (0, 1000), BGV) == ["warning plaintext_overflow:2"]


def test_a_value_too_large_to_bootstrap():
    source = text("%s = arith.addf %x, %y : T; %r = mgmt.bootstrap %s : T", level=1)
    assert (found(source, (-5, 5)), found(source, (-6, 0))) == ([], ["error bootstrap_range:3"])


def test_many_faults_of_a_kind_are_abridged():
    body = "; ".join(f"%{name} = {TANH.format('%x')}" for name in "abcdefgr")
    diagnostics = verdict(text(body), (0, 3)).diagnostics
    assert len(diagnostics) == 5 and diagnostics[-1].notes[-1].message.startswith("3 more")


def test_a_domain_that_cannot_be_read_stops_check_but_not_run():
    source = text("%r = math.tanh %x {domain_lower = 2.0, domain_upper = 1.0} : T")
    checked, ran = (cli(command, "-", "--engine", "clingo", input=source) for command in ("check", "run"))
    assert checked.exit_code and ":2:1: error: domain_lower" in checked.stderr
    assert ran.exit_code == 0 and ":2:1: warning: domain_lower" in ran.stderr


def test_the_relu_case_warns_outside_its_domain():
    path = CASES / "range_relu_argument_outside_domain.mlir"
    fitted = cli("opt", path, "--passes", "approximate", "--engine", "clingo").stdout
    outside, inside = (cli("run", "-", "--arg", x, "--engine", "clingo", input=fitted) for x in (3, 0.5))
    assert "reaches 3, outside the domain [-1, 1]" in outside.stderr and "-15856." in outside.stdout
    assert (inside.exit_code, inside.stderr) == (0, "")


@needs_seal
@pytest.mark.parametrize("primes", [(), ("--prime-bits", "60,40,40")])
def test_the_large_values_case_names_the_room_that_they_outgrow(primes):
    path = CASES / "range_ckks_large_values.mlir"
    done = cli("run", path, "--encrypted", "--arg", "[1, 2, 3, 60]", "--engine", "clingo", *primes)
    assert done.exit_code == bool(primes)
    assert ("outgrow the 20 bits that the last prime leaves above the scale" in done.stderr) == bool(primes)


@pytest.mark.parametrize("name", ["f", "my_client.f", "client.pack"])
def test_no_name_makes_an_entry_function_a_helper_that_goes_unchecked(name):
    roles = f'attributes {{heir.interface = {{func_name = "{name}", roles = ["entry", "server.evaluate"]}}}} {{\n'
    source = text(DIFFERENCE).replace("@f", f"@{name}").replace("{\n", roles, 1)
    assert found(source, (-3, 3)) == found(text(DIFFERENCE), (-3, 3)) != []

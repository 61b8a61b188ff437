"""C++ for OpenFHE: what `compile` writes and refuses, and, where the library is installed, what the code gives."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from support import CASES, cli, compiler_for, needs_heir, needs_openfhe

from heirlog.backends.measurement import Invocation
from heirlog.backends.openfhe.parameters import Settings, by_default
from heirlog.driver.comparison import measure, prepare
from heirlog.driver.conditions import Conditions
from heirlog.ir import types
from heirlog.ir.syntax.reader import parse

pytestmark = needs_heir
RUN = sorted(path.stem for prefix in ("openfhe", "lattigo") for path in CASES.glob(f"{prefix}_*.mlir"))
RUN += ["guard_thirty_times_forty", "guard_dot_near_1000"]
SQUARE_PLUS = """func.func @f(%a: i16 {secret.secret}, %b: i16 {secret.secret}) -> i16 {
  %p = arith.muli %a, %a : i16
  %s = arith.addi %p, %b : i16
  %q = arith.muli %b, %b : i16
  %r = arith.addi %s, %q : i16
  return %r : i16
}"""


def text_of(name):
    return (CASES / f"{name}.mlir").read_text()


def stated(name, label):
    return re.search(rf"{label}: *([^\n]*?)(?:\. |$)", text_of(name), re.MULTILINE)[1]


def squarings(count):
    lines = [f"%x{n + 1} = arith.mulf %x{n}, %x{n} : f64" for n in range(count)]
    return "\n".join(["func.func @f(%x0: f64 {secret.secret}) -> f64 {", *lines, f"return %x{count} : f64", "}"])


def compile(text, scheme, *options):
    flags = ("--scheme", scheme, "--backend", "openfhe", "--engine", "clingo", "--heir-options=min-slot-count=8")
    return cli("compile", "-", *flags, *options, input=text)


def cpp_of(text, scheme, folder, **options):
    return compiler_for(text, scheme, folder, "min-slot-count=8", "openfhe", **options).compile().cpp


@pytest.mark.parametrize("command", ["run", "compare"])
def test_without_openfhe_one_message_says_where_it_was_sought(command, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENFHE_PREFIX", str(tmp_path))
    done = cli(command, CASES / "openfhe_two_results.mlir", "--scheme", "ckks", "--backend", "openfhe")
    assert done.exit_code == 1 and str(tmp_path) in done.stderr and "set OPENFHE_PREFIX" in done.stderr


def test_without_a_compiler_one_message_names_it(tmp_path, monkeypatch):
    (header := tmp_path / "include/openfhe/pke/openfhe.h").parent.mkdir(parents=True)
    header.touch()
    monkeypatch.setenv("OPENFHE_PREFIX", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = cli("run", CASES / "openfhe_two_results.mlir", "--scheme", "ckks", "--backend", "openfhe")
    assert done.exit_code == 1 and "needs a C++ compiler, and there is no no-such-compiler" in done.stderr


def test_two_results_are_two_variables_and_modreduces_are_counted_where_openfhe_makes_them(tmp_path):
    cpp = cpp_of(text_of("openfhe_two_results"), "ckks", tmp_path)
    first, second = re.search(r"return \{(\w+), (\w+)\};", cpp.code).groups()
    assert first != second and "ModReduce" not in cpp.code and "LevelReduce" not in cpp.code
    # One for each operand of the product. The sum needs none, nor a product to bring it to the same level.
    assert (cpp.trace.counts["modreduces"], cpp.trace.counts["plain_products"]) == (2, 0)


@pytest.mark.parametrize(
    ("asked", "ring_size", "prime_bits", "special"),
    [
        (Settings("ckks", 0, 1, first_bits=55, scale_bits=45), 16384, [55, 45, 20], 2),
        (Settings("bgv", 0, 1, plaintext_modulus=65537, additions=1), 8192, [30, 35, 17], 2),
        (Settings("bfv", 0, 1, plaintext_modulus=65537), 8192, [60, 60], 1),
    ],
)
def test_the_ring_and_primes_are_those_that_openfhe_was_seen_to_draw(asked, ring_size, prime_bits, special):
    found = by_default(asked)
    assert (1 << found.log_n, [round(np.log2(float(q))) for q in found.q], found.special) == (
        ring_size,
        prime_bits,
        special,
    )


def test_the_parameters_have_room_for_the_range(tmp_path):
    wide = cpp_of(text_of("guard_thirty_times_forty"), "ckks", tmp_path, input_range=(-1e4, 1e4))
    assert wide.parameters.largest_result() >= 1e8 and wide.settings.ring.is_secure
    exact = cpp_of(SQUARE_PLUS, "bgv", tmp_path, input_range=(-127, 127))
    assert exact.parameters.largest_result() >= 2 * 127**2 + 127


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("mul-depth=1", "mul-depth is 1, and the program needs 2"),
        ("scaling-mod-size=60", "OpenFHE takes no scale of 60 bits"),
        ("ring-dim=4096", "no parameters of OpenFHE with 128-bit security"),
        ("scaling-technique-fixed-manual=true", "only under OpenFHE's default scaling"),
    ],
)
def test_settings_that_would_be_wrong_or_weak_are_refused(option, cause):
    done = compile(squarings(2), "ckks", "--backend-options", option)
    assert done.exit_code == 1 and cause in done.stderr and not done.stdout


def test_a_bootstrap_is_refused():
    done = compile(squarings(25), "ckks", "--level-budget", 2, "--input-range", 0, 0.5)
    assert done.exit_code == 1 and "cannot bound the error of OpenFHE's" in done.stderr


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """All the cases, in one build."""
    trials = {}
    for name in RUN:
        parameters = parse(text_of(name), name).functions()[0].regions[0].args
        given = zip(json.loads(stated(name, "Arguments")), parameters, strict=True)
        arguments = [np.reshape(flat, types.shape(value.type)).tolist() for flat, value in given]
        settings = stated(name, "Scheme"), tmp_path_factory.mktemp(name), stated(name, "Options"), "openfhe"
        trials[name] = prepare(compiler_for(text_of(name), *settings), Conditions(arguments=arguments), None)
    measured = measure([trial.invocations for trial in trials.values()])
    return {name: trials[name].judge(found, Conditions())[0] for name, found in zip(RUN, measured, strict=True)}


@needs_openfhe
@pytest.mark.parametrize("name", RUN)
def test_a_case_gives_its_result(sides, name):
    assert sides[name].status == "right", sides[name].cause
    for found, expected in zip(sides[name].measurement.results, json.loads(stated(name, "Right result")), strict=True):
        assert found == pytest.approx(expected, abs=1e-3)


@needs_openfhe
@pytest.mark.parametrize("name", RUN)
def test_the_context_is_as_foreseen_and_secure_and_keeps_the_noise_within_its_bound(sides, name):
    cpp, measured = sides[name].lowered.cpp, sides[name].measurement
    real, settings = measured.parameters, cpp.settings
    assert real.is_secure and real.log_n == settings.log_n
    assert len(real.q) == len(settings.q) and real.rings()[0].bits <= settings.ring.bits + 0.01
    if real.plaintext_modulus:
        assert sorted(real.q) == sorted(settings.q) and measured.noise_budget >= settings.noise_budget(cpp.trace) > 0


@needs_openfhe
def test_a_program_that_fails_leaves_the_others_standing(tmp_path):
    """The target would add a product to a fresh ciphertext, which OpenFHE's BFV gets wrong."""
    cpp = cpp_of(SQUARE_PLUS, "bfv", tmp_path, target="lattigo", input_range=(-9, 9))
    faults = ('throw std::runtime_error("thrown");', "std::abort();", "undeclared();")
    broken = [replace(cpp, code=cpp.code.replace("CCParamsT params;", f"CCParamsT params; {text}")) for text in faults]
    invocations = [Invocation(each, [3, -5]) for each in (*broken, cpp)]
    ((*failed, sound),) = measure([invocations], Conditions(rounds=3, seconds=1e6))
    assert [each.status for each in failed] == ["panics", "panics", "does not build"]
    assert (failed[0].cause, failed[1].cause) == ("thrown", "Aborted") and "undeclared" in failed[2].cause
    assert sound.results == [[29]] and len(sound.seconds) == 3


@needs_openfhe
def test_compare_shows_that_heirs_own_code_is_wrong(tmp_path):
    flags = ("--scheme", "ckks", "--backend", "openfhe", "--rounds", 2, "--report", tmp_path / "report.json")
    done = cli("compare", CASES / "openfhe_two_results.mlir", *flags, "--arg", 0.5, "--arg", 0.25)
    found = json.loads((tmp_path / "report.json").read_text())["comparison"]
    assert done.exit_code == 0 and "on OpenFHE" in done.stdout
    assert (found["heir"]["status"], found["heirlog"]["status"]) == ("wrong", "right")

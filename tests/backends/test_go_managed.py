"""Managed programs with the control flow and tensors that HEIR's packing hides, as Go and as traced."""

import re

import numpy as np
import pytest
from support import needs_go

import heirlog
from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo.emitted import Go, body_of
from heirlog.backends.lattigo.execution import Timing, measure
from heirlog.backends.lattigo.interface import Argument, Interface, Result
from heirlog.backends.lattigo.managed import Managed
from heirlog.backends.lattigo.states import NoiseExhausted
from heirlog.backends.lattigo.trace import trace
from heirlog.backends.measurement import Invocation
from heirlog.ir import types
from heirlog.support.errors import HeirlogError
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import ntt_prime

X = np.array([[1, -2, 3, 0], [2, 1, -1, -3]])
Y = np.array([[2, 3, -1, 1], [0, -2, 2, 1]])
P = np.array([[3, 0, -1, 2], [1, 1, 2, -2]])


def parameters(scheme, levels=2, bits=45):
    """Far from secure, and quick."""
    primes = []
    for size in (58, *[bits] * levels, 60):
        primes.append(ntt_prime(size, 9, primes))
    return SchemeParameters(9, tuple(primes[:-1]), (primes[-1],), *((0, bits) if scheme == "ckks" else (65537, 0)))


def module_of(scheme, body, others="", level=2):
    """`T` is two ciphertexts, `R` one, and `X` ends an op's name. Statement N of `body` is on line N + 3."""
    marks = f"{{mgmt.mgmt = #mgmt.mgmt<level = {level}>}}"
    text = f"""func.func @f(%sx: S {marks}, %sy: S {marks}, %p: T, %n: index, %flag: i1) -> S {{
      %c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index
      %out = secret.generic(%sx: S, %sy: S) {{ ^body(%x: T, %y: T):
        {body}
        secret.yield %r : T
      }} -> S
      return %out : S
    }}
    {others}"""
    text = re.sub(r"\bS\b", "!secret.secret<T>", text)
    text = re.sub(r"\bT\b", "tensor<2x4xE>", re.sub(r"\bR\b", "tensor<1x4xE>", text))
    element = "f64" if scheme == "ckks" else "i32"
    return heirlog.parse(text.replace("xE>", f"x{element}>").replace("X ", f"{element[0]} "), "in.mlir")


def managed_of(scheme, *texts, level=2, bits=45):
    analysis = Analysis(module_of(scheme, *texts, level=level), heirlog.Options(scheme=scheme, engine="clingo"))
    return Managed(analysis, "f", parameters(scheme, level, bits))


def go_of(managed):
    """Each element has the slot of its own number."""
    found, places = trace(managed, 3), np.arange(1, 9).reshape(2, 4)
    assert not found.fault
    arguments = [
        Argument(value.name, types.plain_of(value.type), 2, places if value in managed.secret else None, (-9, 9))
        for value in managed.entry.regions[0].args
    ]
    results = [Result(arguments[0].type, found.result_level, 2, places, 24)]
    keys = managed.relinearization, managed.rotations
    interface = Interface("f", managed.scheme, managed.parameters, 4, arguments, results, *keys, None)
    return Go(managed, interface, body_of(managed, managed.entry))


def product(result, left, right):
    return f"""{result}.2 = arith.mulX {left}, {right} : T
        {result}.1 = mgmt.relinearize {result}.2 : T
        {result} = mgmt.modreduce {result}.1 : T"""


PROGRAMS = {
    "a rolled loop of rotations": (
        """%r = affine.for %i = 0 to 4 iter_args(%sum = %y) -> T {
          %turned = tensor_ext.rotate %x, %i : T, index
          %next = arith.addX %sum, %turned : T
          affine.yield %next : T
        }""",
        lambda n, flag: Y + X.sum(1, keepdims=True),
    ),
    "a loop that swaps, for as long as an argument says": (
        """%r, %other = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %y) -> (T, T) {
          %next = arith.subX %b, %a : T
          scf.yield %next, %a : T, T
        }""",
        lambda n, flag: {0: X, 3: 2 * Y - 3 * X}[n],
    ),
    "a sum of products from a public start": (
        """%total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %p) -> T {
          %next = arith.addX %sum, %x : T
          scf.yield %next : T
        }
        """
        + product("%r", "%total", "%y"),
        lambda n, flag: (P + n * X) * Y,
    ),
    "a branch with a product on each side": (
        f"""%r = scf.if %flag -> T {{
          {product("%a", "%x", "%y")}
          scf.yield %a : T
        }} else {{
          {product("%b", "%x", "%x")}
          scf.yield %b : T
        }}""",
        lambda n, flag: X * (Y if flag else X),
    ),
    "a branch with a public side": (
        """%r = scf.if %flag -> T {
          %d = arith.subX %p, %x : T
          scf.yield %d : T
        } else {
          scf.yield %p : T
        }""",
        lambda n, flag: P - flag * X,
    ),
    "a while loop that relinearizes afterwards": (
        """%start = arith.mulX %x, %x : T
        %w:2 = scf.while (%k = %c0, %sum = %start) : (index, T) -> (T, index) {
          %more = arith.cmpi slt, %k, %n : index
          scf.condition(%more) %sum, %k : T, index
        } do {
        ^bb0(%old: T, %j: index):
          %term = arith.mulX %x, %y : T
          %new = arith.addX %old, %term : T
          %next = arith.addi %j, %c1 : index
          scf.yield %next, %new : index, T
        }
        %linear = mgmt.relinearize %w#0 : T
        %r = mgmt.modreduce %linear : T""",
        lambda n, flag: X * X + n * X * Y,
    ),
    "calls with secret and public arguments": (
        """%a:2 = func.call @both(%x, %y) : (T, T) -> (T, T)
        %b:2 = func.call @both(%p, %a#1) : (T, T) -> (T, T)
        %q = func.call @twice(%p) : (T) -> T
        %s = arith.addX %a#0, %b#1 : T
        %r = arith.addX %s, %q : T""",
        """func.func private @both(%u: T, %v: T) -> (T, T) {
          %s = arith.addX %u, %v : T
          %d = arith.subX %u, %v : T
          return %s, %d : T, T
        }
        func.func private @twice(%u: T) -> T {
          %s = arith.addX %u, %u : T
          return %s : T
        }""",
        lambda n, flag: 2 * Y + 3 * P,
    ),
    "rows that change places": (
        """%e = tensor.empty() : T
        %r = affine.for %i = 0 to 2 iter_args(%rows = %e) -> T {
          %j = affine.apply affine_map<(d) -> (1 - d)>(%i)
          %row = tensor.extract_slice %x[%i, 0] [1, 4] [1, 1] : T to tensor<4xE>
          %turned = tensor_ext.rotate %row, %c1 : tensor<4xE>, index
          %next = tensor.insert_slice %turned into %rows[%j, 0] [1, 4] [1, 1] : tensor<4xE> into T
          affine.yield %next : T
        }""",
        lambda n, flag: np.roll(X[::-1], -1, 1),
    ),
    "a public row among ciphertexts": (
        """%secret = tensor.extract_slice %x[1, 0] [1, 4] [1, 1] : T to R
        %public = tensor.extract_slice %p[0, 0] [1, 4] [1, 1] : T to R
        %mixed = tensor.concat dim(0) %public, %secret : (R, R) -> T
        %other = tensor.insert_slice %public into %y[1, 0] [1, 4] [1, 1] : R into T
        """
        + product("%r", "%mixed", "%other"),
        lambda n, flag: np.array([P[0] * Y[0], X[1] * P[0]]),
    ),
    "a product meets a plaintext's": (
        product("%a", "%x", "%y")
        + """
        %raised = arith.mulX %x, %p : T
        %b = mgmt.modreduce %raised : T
        %sum = arith.subX %a, %b : T
        %c = mgmt.level_reduce %y : T
        %r = arith.addX %sum, %c : T""",
        lambda n, flag: X * Y - X * P + Y,
    ),
}
SCHEMES, STEERING = ("ckks", "bgv", "bfv"), ((0, 0), (3, 1))


@pytest.fixture(scope="module")
def runs():
    programs = {
        (name, scheme): go_of(managed_of(scheme, *texts))
        for name, (*texts, _) in PROGRAMS.items()
        for scheme in SCHEMES
    }
    groups = [[Invocation(go, [X, Y, P, *given]) for given in STEERING] for go in programs.values()]
    return dict(zip(programs, zip(programs.values(), measure(groups, Timing(threads=2)), strict=True), strict=True))


@needs_go
@pytest.mark.parametrize("name", PROGRAMS)
def test_go_gives_numpys_result_and_has_the_noise_budget_of_its_trace(name, runs):
    for scheme in SCHEMES:
        go, measurements = runs[name, scheme]
        for given, found in zip(STEERING, measurements, strict=True):
            assert found.cause == "", scheme
            assert np.allclose(found.results[0], PROGRAMS[name][-1](*given).ravel(), rtol=0, atol=1e-5), scheme
            assert scheme == "ckks" or found.noise_budget >= go.trace(3, [X, Y, P, *given]).bits_left > 0


def test_a_loop_stays_rolled_and_is_counted_for_each_trip_and_ciphertext():
    go = go_of(managed_of("ckks", PROGRAMS["a rolled loop of rotations"][0]))
    assert go.body.text.count("p.Rotate(") == 1 and go.interface.rotations == {1: 2, 2: 2, 3: 2}
    assert {key: count for key, count in go.trace(3).counts.items() if count} == {"rotations": 6, "additions": 8}


def test_arguments_decide_what_the_trace_would_assume():
    go = go_of(managed_of("bgv", PROGRAMS["a while loop that relinearizes afterwards"][0]))
    assumed, known = go.trace(5), go.trace(5, [X, Y, P, 1, 0])
    assert (assumed.assumed, assumed.counts["products"], known.assumed, known.counts["products"]) == (
        True,
        12,
        False,
        4,
    )


SQUARE = "%s = arith.mulX %x, %x : T\n"
FAULTS = {
    "rotation": ("bgv", SQUARE + "%r = tensor_ext.rotate %s, %c1 : T, index", 5, "needs degree 1"),
    "product": ("bfv", SQUARE + "%r = arith.mulX %s, %x : T", 5, "multiplies a ciphertext of degree 2"),
    "result": ("bgv", "%r = arith.mulX %x, %x : T", 7, "gives a ciphertext of degree 2"),
    "scales": ("ckks", SQUARE + "%r = arith.addX %s, %x : T", 5, r"scales 2\^45.0000 and 2\^90"),
    "rescale": ("ckks", "%r = mgmt.modreduce %x : T", 4, "its scale falls"),
    "room": ("ckks", "%l = mgmt.level_reduce_min %x : T\n%r = arith.mulX %l, %p : T", 5, "does not fit level 0"),
    "levels": (
        "bgv",
        "%l = mgmt.modreduce %x : T\n%m = mgmt.modreduce %l : T\n%r = mgmt.modreduce %m : T",
        6,
        "needs level -1",
    ),
    "branch": (
        "bgv",
        "%r = scf.if %flag -> T {\n%l = mgmt.modreduce %x : T\nscf.yield %l : T } else { scf.yield %y : T }",
        4,
        "two sides",
    ),
}


@pytest.mark.parametrize(("scheme", "body", "line", "message"), FAULTS.values(), ids=FAULTS)
def test_the_trace_finds_what_would_go_wrong(scheme, body, line, message):
    managed = managed_of(scheme, body)
    op, fault = trace(managed, 3).fault
    assert managed.module.position(op).line == line and re.search(message, str(fault))


def test_the_trace_finds_noise_that_only_later_trips_make():
    doubling = """%r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> T {
      %next = arith.addX %a, %a : T
      scf.yield %next : T
    }"""
    managed = managed_of("bgv", doubling)
    assert not trace(managed, 50).fault and isinstance(trace(managed, 150).fault[1], NoiseExhausted)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("a rolled loop of rotations", {"rotations": {1: 2, 2: 2}}, "shift of 3 at level 2"),
        ("a rolled loop of rotations", {"rotations": {1: 2, 2: 1, 3: 2}}, "shift of 2 at level 2"),
        ("a branch with a product on each side", {"relinearization": 1}, "no relinearization key"),
    ],
)
def test_the_trace_finds_a_key_that_is_missing_or_too_short(name, keys, message):
    managed = managed_of("ckks", PROGRAMS[name][0])
    vars(managed).update(keys)
    assert message in str(trace(managed, 3).fault[1])


def test_a_shift_that_only_an_argument_gives_is_refused():
    with pytest.raises(HeirlogError, match=r"in.mlir:4:\d+: error: the shift of this rotation is not known"):
        go_of(managed_of("ckks", "%r = tensor_ext.rotate %x, %n : T, index"))

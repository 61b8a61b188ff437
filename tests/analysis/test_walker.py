"""However a program's control is written, every domain of the walker finds the same."""

import json
import random

import numpy as np
import pytest
from support import CASES, case, cli, needs_go, needs_heir

from heirlog.analysis import walker
from heirlog.analysis.executions import count_executions
from heirlog.analysis.noise import noise_budget
from heirlog.analysis.relations import Analysis
from heirlog.analysis.rotation_keys import rotation_keys
from heirlog.driver.pipeline import optimise
from heirlog.explain.depth import depths
from heirlog.heir import workarounds
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.support.options import Options

BFV = Options(scheme="bfv", engine="clingo", ring_size=32768, prime_bits=(60,) * 28, plaintext_modulus=65537)
FORMS = ("scf.for", "affine.for", "scf.while", "helper", "none")
HEAD = "!t = tensor<64xi16>\n"
CONSTANTS = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(32))


class Trip:
    """A random body from `%i`, `%x`, `%a` and `%b` to the next `%a` and `%b`, and what running it by hand gives."""

    def __init__(self, rng):
        self.first, self.step, self.trips = rng.randint(0, 3), rng.randint(1, 3), rng.randint(0, 6)
        self.counts = range(self.first, self.first + self.step * self.trips, self.step)
        self.steps, names = [], ["x", "a", "b"]
        for number in range(rng.randint(2, 5)):
            kind = rng.choice(["mul", "add", "add", "rotate", "even"])
            self.steps.append((f"v{number}", kind, rng.choice(names[-3:]), rng.choice(names)))
            names.append(f"v{number}")
        self.ends = names[-1], rng.choice(names)

    def text(self, suffix="", **given):
        def n(name):
            return given.get(name, f"%{name}{suffix * (name != 'x')}")

        lines = []
        for name, kind, left, right in self.steps:
            new, both = n(name), f"{n(left)}, {n(right)} : !t"
            lines += {
                "mul": [f"{new}q = arith.muli {both}", f"{new} = mgmt.relinearize {new}q : !t"],
                "add": [f"{new} = arith.addi {both}"],
                "rotate": [
                    f"{new}k = arith.addi {n('i')}, %c1 : index",
                    f"{new} = tensor_ext.rotate {n(left)}, {new}k : !t, index",
                ],
                "even": [
                    f"{new}r = arith.remui {n('i')}, %c2 : index\n{new}e = arith.cmpi eq, {new}r, %c0 : index",
                    f"{new} = scf.if {new}e -> !t {{\n{new}s = arith.addi {both}\nscf.yield {new}s : !t",
                    f"}} else {{ scf.yield {n(left)} : !t }}",
                ],
            }[kind]
        return "\n".join(lines), n(self.ends[0]), n(self.ends[1])

    def expected(self):
        """The products, the additions with the last, the shifts and the depth."""
        depth, products, additions, shifts = dict.fromkeys("xab", 0), 0, 1, set()
        for i in self.counts:
            for name, kind, left, right in self.steps:
                adds = kind == "add" or (kind == "even" and i % 2 == 0)
                depth[name] = max(depth[left], depth[right]) + (not adds) if adds or kind == "mul" else depth[left]
                products, additions = products + (kind == "mul"), additions + adds
                shifts |= {i + 1} if kind == "rotate" else set()
            depth["a"], depth["b"] = depth[self.ends[0]], depth[self.ends[1]]
        return products, additions, shifts, max(depth["a"], depth["b"])


def written(trip, form):
    (body, a, b), low, high, step = trip.text(), trip.counts.start, trip.counts.stop, trip.step
    carried, ends, helper = "iter_args(%a = %x, %b = %y) -> (!t, !t)", ("%r#0", "%r#1"), ""
    loop = f"%r:2 = scf.for %i = %c{low} to %c{high} step %c{step} {carried} {{\n{body}\nscf.yield {a}, {b} : !t, !t }}"
    if form == "affine.for":
        loop = f"%r:2 = {form} %i = {low} to {high} step {step} {carried} {{\n{body}\naffine.yield {a}, {b} : !t, !t }}"
    elif form == "scf.while":
        loop = f"""%r:3 = scf.while (%p = %x, %q = %y, %j = %c{low}) : (!t, !t, index) -> (!t, !t, index) {{
          %go = arith.cmpi slt, %j, %c{high} : index
          scf.condition(%go) %p, %q, %j : !t, !t, index
        }} do {{ ^bb0(%a: !t, %b: !t, %i: index):\n{body}
          %next = arith.addi %i, %c{step} : index
          scf.yield {a}, {b}, %next : !t, !t, index }}"""
    elif form == "helper":
        helper = f"func.func private @g(%x: !t, %y: !t, %n: index) -> (!t, !t) {{\n{CONSTANTS}"
        helper += f"{loop.replace(f'to %c{high}', 'to %n')}\nreturn %r#0, %r#1 : !t, !t }}\n"
        loop = f"%r:2 = func.call @g(%x, %y, %c{high}) : (!t, !t, index) -> (!t, !t)"
    elif form == "none":
        loop, ends = "", ("%x", "%y")
        for i in trip.counts:
            body, *ends = trip.text(f"_{i}_", i=f"%c{i}", a=ends[0], b=ends[1])
            loop += f"{body}\n"
    main = f"func.func @f(%x: !t {{secret.secret}}, %y: !t {{secret.secret}}) -> !t {{\n{CONSTANTS}{loop}"
    return parse(f"{HEAD}{helper}{main}\n%out = arith.addi {ends[0]}, {ends[1]} : !t\nreturn %out : !t }}", form)


def findings(module):
    analysis = Analysis(module, BFV)
    budget, out = noise_budget(analysis, BFV), module.functions()[-1].regions[0].ops[-1].operands[0]
    executions, keys = count_executions(analysis, 16), rotation_keys(analysis)
    assert not (executions.assumed_loops or executions.assumed_branches or keys.unlisted or budget.doubts)
    runs = [(role, executions.blocks[op.block]) for op, role in analysis.rows("ciphertext_op")]
    counts = (sum(count for role, count in runs if role == wanted) for wanted in ("mul", "add"))
    return (*counts, keys.shifts, depths(analysis, True)[out]), (budget.remaining[out], budget.least)


@pytest.mark.parametrize("seed", range(12))
def test_every_form_of_a_program_has_the_same_counts_keys_depth_and_noise(seed):
    trip = Trip(random.Random(seed))
    found = {form: findings(written(trip, form)) for form in FORMS}
    assert found == dict.fromkeys(FORMS, (trip.expected(), found["none"][1]))


def counting(type, first, predicate, limit, step, test_next=False, swapped=False):
    tested = ["%n" if test_next else "%k", "%limit"][:: -1 if swapped else 1]
    return f"""func.func @f(%x: i32 {{secret.secret}}) -> i32 {{
      %first = arith.constant {first} : {type}
      %limit = arith.constant {limit} : {type}
      %step = arith.constant {step} : {type}
      %r:2 = scf.while (%k = %first, %a = %x) : ({type}, i32) -> ({type}, i32) {{
        %n = arith.addi %k, %step : {type}
        %go = arith.cmpi {predicate}, {", ".join(tested)} : {type}
        scf.condition(%go) %n, %a : {type}, i32
      }} do {{ ^bb0(%j: {type}, %b: i32):
        %m = arith.muli %b, %x : i32
        scf.yield %j, %m : {type}, i32 }}
      return %r#1 : i32 }}"""


def test_a_while_loop_has_the_trip_count_with_which_it_runs_or_none():
    rng, counted = random.Random(0), 0
    for _ in range(300):
        predicate = rng.choice(["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"])
        first, limit = (rng.choice([-128, -120, -7, -1, 0, 5, 12, 120, 127]) for _ in range(2))
        shape = rng.choice([-7, -1, 1, 2, 7]), rng.random() < 0.5, rng.random() < 0.5
        module = parse(counting("i8", first, predicate, limit, *shape))
        loop = next(op for op in module.walk() if op.name == "scf.while")
        if (trips := Analysis(module, BFV).facts.constants.trips(loop)) is not None:
            assert run(module).counts.get("mul", 0) == trips, (first, predicate, limit, shape)
            counted += trips > 0
    assert counted > 40


@pytest.mark.parametrize("trips", [500_000_000, 4_000_000_000])
def test_a_long_while_loop_is_summed_up(trips):
    analysis = Analysis(parse(counting("index", 0, "slt", trips, 1)), BFV)
    assert max(depths(analysis, True).values()) == trips
    assert sorted(count_executions(analysis, 16).blocks.values()) == [1, trips, trips + 1]


@pytest.mark.parametrize("name", ["walk_three_trips_for", "walk_three_trips_while"])
def test_three_trips(name):
    path, ring = CASES / f"{name}.mlir", ("--ring-size", 16384, "--prime-bits", "60,60,60,60,60")
    checked = cli("check", path, "--scheme", "bfv", *ring, "--plaintext-modulus", 65537)
    assert checked.exit_code == 0 and "least noise budget left: 171." in checked.output
    assert "multiplicative depth 3" in cli("explain", path).stdout
    assert rotation_keys(Analysis(case(name), BFV)).shifts == {1, 2, 3}


@pytest.mark.parametrize("options", [{"scheme": "bgv"}, {"scheme": "bfv"}, {"passes": ("unroll",)}], ids=str)
def test_both_forms_of_three_trips_get_one_plan(options):
    given = [case(f"walk_three_trips_{form}") for form in ("for", "while")]
    first, second = (optimise(module, Options(engine="clingo", **options)) for module in given)
    assert all(first.report[key] == second.report[key] for key in ("before", "after", "rotation_keys", "estimate"))
    assert np.array_equal(run(second.module).results, run(given[0]).results) and not second.warnings


def test_a_linear_map_is_read_from_a_while_loop_as_from_a_for_loop():
    trip = Trip(random.Random(0))
    trip.counts, trip.step, trip.ends = range(15), 1, ("sum", "b")
    trip.steps = [("turned", "rotate", "x", "x"), ("sum", "add", "a", "turned")]
    given = [written(trip, form) for form in ("scf.for", "scf.while")]
    first, second = (optimise(module, Options(engine="clingo", passes=("linear",))) for module in given)
    assert first.report["after"]["rotations"] == second.report["after"]["rotations"] < 15
    assert np.array_equal(run(second.module).results, run(given[0]).results)


def test_a_bgv_scale_is_set_by_products_and_modreduces_and_handed_on_by_the_rest(derive):
    chain = {"mul": "%x", "add_plain": "%mul", "modreduce": "%add_plain", "level_reduce": "%modreduce"}
    rows = derive(
        "level_scale",
        ciphertext_op=[(op, op) for op in chain],
        operand=[*((op, 0, value) for op, value in chain.items()), ("add_plain", 1, "%public")],
        result=[(op, 0, f"%{op}") for op in chain],
        secret=["%x", *(f"%{op}" for op in chain)],
        level=[("%x", 3), ("%mul", 3), ("%add_plain", 3), ("%modreduce", 2), ("%level_reduce", 0)],
        top_level=[3],
    )
    assert rows == {("%x", 3, 1), ("%mul", 3, 2), ("%add_plain", 3, 2), ("%modreduce", 2, 1), ("%level_reduce", 2, 1)}


@needs_heir
@needs_go
@pytest.mark.parametrize("scheme", ["bgv", "bfv"])
def test_a_loop_too_long_to_unroll_gets_parameters_for_all_its_trips(scheme, monkeypatch):
    """Each trip doubles the noise, though not the value."""
    monkeypatch.setattr(workarounds, "MAX_UNROLLED_OPS", 10)
    text = """func.func @f(%x: i16 {secret.secret}, %y: i16 {secret.secret}) -> i16 {
      %r = affine.for %i = 0 to 20 iter_args(%a = %x) -> i16 {
        %d = arith.subi %y, %a : i16
        %s = arith.subi %a, %d : i16
        %t = arith.subi %s, %x : i16
        %u = arith.addi %t, %y : i16
        affine.yield %u : i16
      }
      return %r : i16
    }"""
    given = ("-", "--scheme", scheme, "--backend", "lattigo", "--engine", "clingo")
    done = cli("run", *given, "--arg", 1, "--arg", -1, input=text)
    assert done.exit_code == 0, done.stderr
    assert json.loads(done.stdout)["results"] == [1]
    refused = cli("compile", *given, "--parameters", "heir", input=text)
    assert refused.exit_code == 1 and "HEIR's noise analysis does not end" in refused.stderr


def chain_of_calls(length, calls):
    """Each function calls the next `calls` times in a row, and the last squares."""
    lines = []
    for number in range(length):
        body = [f"%v{n + 1} = func.call @f{number + 1}(%v{n}, %k) : (i32, index) -> i32" for n in range(calls)]
        head = f"func.func @f{number}(%v0: i32 {'' if number else '{secret.secret}'}, %k: index) -> i32 {{"
        lines += [head, *body, f"return %v{calls} : i32 }}"]
    last = "%m = arith.muli %v, %v : i32\n%l = mgmt.relinearize %m : i32\nreturn %l : i32"
    return parse("\n".join([*lines, f"func.func @f{length}(%v: i32, %k: index) -> i32 {{\n{last} }}"]))


@pytest.mark.parametrize(("length", "calls"), [(400, 1), (50, 2)])
def test_calls_too_deep_or_too_many_to_enter_are_summed_up(length, calls, monkeypatch):
    monkeypatch.setattr(walker, "_SPARE_STEPS", 1000)
    analysis = Analysis(chain_of_calls(length, calls), BFV)
    assert count_executions(analysis, 16).blocks[analysis.module.functions()[-1].regions[0]] == calls**length
    assert max(depths(analysis, True).values()) == calls**length
    assert "nest too deeply" in noise_budget(analysis, BFV).doubts[0].message


def test_a_loop_that_runs_out_of_steps_sums_up_its_other_trips(monkeypatch):
    monkeypatch.setattr(walker, "_SPARE_STEPS", 0)
    monkeypatch.setattr(walker, "_OVERDRAFT", 0)
    trip = Trip(random.Random(0))
    trip.counts, trip.step, trip.ends = range(100), 1, ("square", "b")
    trip.steps = [*((f"v{number}", "even", "x", "x") for number in range(3)), ("square", "mul", "a", "a")]
    analysis = Analysis(written(trip, "affine.for"), BFV)
    executions = count_executions(analysis, 16)
    assert len(executions.assumed_branches) == 3 and max(executions.blocks.values()) == 100
    assert max(depths(analysis, True).values()) == 100

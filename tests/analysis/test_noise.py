"""The noise model, and the order of relinearization and modreduce that it decides."""

from dataclasses import replace

import pytest
from support import case, corpus, heir_opt, needs_corpus, needs_heir, needs_seal

from heirlog.analysis.noise import noise_budget
from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.support.options import Options


def bgv(bits, levels, **settings):
    primes = (60, *[bits] * levels)
    return Options(scheme="bgv", ring_size=16384, prime_bits=primes, plaintext_modulus=65537, **settings)


def squarings(count, type="i32"):
    multiply = "arith.mulf" if type == "f64" else "arith.muli"
    lines = [f"%x{n + 1} = {multiply} %x{n}, %x{n} : tensor<8x{type}>" for n in range(count)]
    head = f"func.func @f(%x0: tensor<8x{type}> {{secret.secret}}) -> tensor<8x{type}> {{"
    return parse("\n".join([head, *lines, f"return %x{count} : tensor<8x{type}>", "}"]), "chain.mlir")


def loop(bound, body):
    return parse(
        f"""func.func @f(%x: i32 {{secret.secret}}, %n: index) -> i32 {{
          %r = affine.for %i = 0 to {bound} iter_args(%sum = %x) -> i32 {{
            %next = {body} : i32
            affine.yield %next : i32
          }}
          return %r : i32
        }}""",
        "loop.mlir",
    )


def budget(module, options):
    return noise_budget(Analysis(module, options), options)


def feeders(module, name):
    return [op.operands[0].op.name for op in module.walk() if op.name == name]


def swapped(result):
    return feeders(result.module, "mgmt.relinearize").count("mgmt.modreduce")


def test_a_relinearization_follows_only_its_sole_users_in_its_block(derive):
    chains = {"free": "drop", "shared": "other", "outer": "inner", "strict": "adjust"}
    rows = derive(
        "can_follow",
        ciphertext_op=[
            *((op, "relinearize") for op in chains),
            *((op, "modreduce") for op in ("last", "other", "inner")),
            ("drop", "level_reduce"),
            ("adjust", "adjust_scale"),
        ],
        accepts_quadratic=["level_reduce"],
        op=[(op, "", "loop" if op == "inner" else "body") for op in (*chains, *chains.values(), "last")],
        result=[(op, 0, f"%{op}") for op in (*chains, "drop")],
        operand=[*((user, 0, f"%{op}") for op, user in chains.items()), ("last", 0, "%drop"), ("add", 1, "%shared")],
        next_use=[("%shared", "other", "add")],
    )
    assert rows == {("free", "drop"), ("free", "last")}


def test_adjusted_scales_reach_later_values(derive):
    rows = derive(
        "adjusted",
        ciphertext_op=[("adjust", "adjust_scale"), ("drop", "level_reduce"), ("add", "add"), ("other", "add")],
        result=[(op, 0, f"%{op}") for op in ("adjust", "drop", "add", "other")],
        operand=[("adjust", 0, "%x"), ("add", 1, "%adjust"), ("other", 0, "%x")],
        flows=[("%add", "%carried"), ("%other", "%apart")],
    )
    assert rows == {"%adjust", "%drop", "%add", "%carried"}


def test_a_budget_that_depends_on_the_keys_is_a_doubt_and_a_lost_one_an_error():
    module = optimise(squarings(7), Options(scheme="bgv")).module
    tight, lost = budget(module, bgv(36, 7)), budget(module, bgv(30, 7))
    assert not tight.diagnostics and "may be exhausted" in tight.doubts[0].message
    assert [error.code for error in lost.diagnostics] == ["noise_exhausted"]


def test_there_is_no_budget_without_all_the_parameters():
    assert budget(squarings(1), Options(scheme="bgv", ring_size=16384, prime_bits=(60, 40))) is None


def test_a_sum_costs_the_logarithm_of_its_trips():
    short, long = (budget(loop(trips - 1, "arith.addi %sum, %x"), bgv(40, 0)) for trips in (4, 1 << 28))
    assert short.least - long.least == pytest.approx(26, abs=0.01) and not long.doubts


def test_doubling_in_a_loop_exhausts_the_budget_at_its_line():
    assert budget(loop(30, "arith.addi %sum, %sum"), bgv(40, 0)).least == pytest.approx(3, abs=0.1)
    found = budget(loop(1 << 28, "arith.addi %sum, %sum"), bgv(40, 0))
    assert found.least == 0 and [(d.position.line, d.code) for d in found.diagnostics] == [(3, "noise_exhausted")]


def test_unknown_trips_and_unknown_ops_are_doubts():
    found = budget(loop("%n", "arith.addi %sum, %x"), bgv(40, 0))
    assert not found.diagnostics and "16 trips are assumed" in found.doubts[0].message
    found = budget(loop(4, "mgmt.bootstrap %sum"), bgv(40, 0))
    assert [value.name for value in found.remaining] == ["%x"] and "mgmt.bootstrap" in found.doubts[0].message


def test_a_level_above_the_chain_is_an_error():
    module = optimise(squarings(3), Options(scheme="bgv")).module
    assert budget(module, bgv(40, 2)).diagnostics[0].code == "too_few_primes"


@needs_corpus
@pytest.mark.parametrize("name", ["cross_level.bgv.mlir", "cross_level.ckks.mlir"])
def test_parameters_that_heir_chose_hold(name):
    found = budget(corpus(name), Options())
    assert 0 < found.least < 30 and not found.diagnostics + found.doubts


@needs_seal
@pytest.mark.parametrize("order", ["relinearize-first", "modreduce-first"])
@pytest.mark.parametrize(("bits", "count"), [(30, 1), (36, 7), (40, 3), (50, 3)])
def test_the_model_promises_no_more_than_seal_measures(order, bits, count):
    from heirlog.backends.seal import run_encrypted

    module, options = optimise(squarings(count), Options(scheme="bgv", order=order)).module, bgv(bits, count)
    measured = run_encrypted(module, None, [[1, -1] * 4], options=options).noise_budget
    promised = budget(module, options).least
    assert promised <= measured
    assert bits < 50 or measured - promised < 8


@needs_seal
@pytest.mark.parametrize("order", ["relinearize-first", "modreduce-first"])
def test_the_model_promises_no_more_precision_than_seal_gives(order):
    from heirlog.backends.seal import run_encrypted

    module = optimise(squarings(2, "f64"), Options(scheme="ckks", order=order)).module
    options = Options(scheme="ckks", ring_size=8192, prime_bits=(60, 40, 40))
    assert run_encrypted(module, options=options).error < 2 ** -budget(module, options).least < 1e-4


def test_each_order_gives_the_stated_result():
    given = case("order_difference_of_squares")
    first = optimise(given, Options(scheme="bgv"))
    assert feeders(first.module, "mgmt.modreduce") == ["mgmt.relinearize"] * 2 and not first.warnings
    second = optimise(given, Options(scheme="bgv", order="modreduce-first"))
    assert feeders(second.module, "mgmt.relinearize") == ["mgmt.modreduce"] * 2
    assert len(second.warnings) == 1 and "noise" in second.warnings[0].message and second.report["check"] == "holds"
    assert run(parse(str(second.module), "again.mlir")).results == run(given).results


@needs_heir
def test_heir_accepts_the_swapped_annotations():
    text = str(optimise(squarings(2), Options(scheme="bgv", order="modreduce-first")).module)
    assert "<level = 0, dimension = 3>" in heir_opt(text)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (bgv(40, 7, target="seal"), "would exhaust the noise budget"),
        (bgv(36, 7, target="seal"), "leaves no safe noise budget"),
        (bgv(50, 7), "target heir takes only degree 1"),
        (Options(scheme="bgv", target="seal"), "parameters are not known"),
    ],
)
def test_auto_says_why_it_keeps_the_order(options, reason):
    result = optimise(squarings(7), replace(options, order="auto"))
    assert swapped(result) == 0 and any(reason in warning.message for warning in result.warnings)


def test_auto_swaps_where_primes_are_roomy():
    options = bgv(50, 4, target="seal", order="auto")
    assert swapped(optimise(squarings(4), options)) == 4
    # The first prime is too small for the rounding of the last site.
    result = optimise(squarings(4), replace(options, prime_bits=(35, 50, 50, 50, 50)))
    assert swapped(result) == 3 and budget(result.module, options).least > 0


def test_auto_keeps_ckks_precision_within_the_allowance():
    options = Options(scheme="ckks", ring_size=16384, prime_bits=(60, 40, 40, 40), target="seal")
    kept = budget(optimise(squarings(3, "f64"), options).module, options).least
    counts = []
    for allowance in (0, 6, 10):
        result = optimise(squarings(3, "f64"), replace(options, order="auto", precision_allowance=allowance))
        assert kept - budget(result.module, options).least <= allowance
        counts.append(swapped(result))
    assert 0 == counts[0] < counts[1] < counts[2] == 3

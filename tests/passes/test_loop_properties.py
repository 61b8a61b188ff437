"""Every loop pass, on seeded random programs."""

import functools
import itertools

import pytest
from loop_support import OPTIONS, apply, assert_same_results, assert_sound
from programs import random_arguments, random_program
from support import case, heir_opt, needs_heir

from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.validate.equivalence import check_against

PROGRAMS = 6
VARIANTS = [("zero-trip", None), ("hoist", None), ("peel", None), ("unroll", None), ("unroll", 2), ("distribute", None)]
each_pass = pytest.mark.parametrize(("name", "factor"), VARIANTS)


@functools.cache
def rewrites(name, factor):
    """The text and the result of the first few random programs that the pass changes."""
    texts = (random_program(seed, 16, relinearize="eager") for seed in range(40))
    contexts = ((text, apply(name, text, unroll_factor=factor)) for text in texts)
    changed = list(itertools.islice(((text, done.module) for text, done in contexts if done.revision), PROGRAMS))
    assert len(changed) == PROGRAMS
    return changed


@each_pass
def test_results_and_soundness_are_kept(name, factor):
    for text, module in rewrites(name, factor):
        assert_same_results(module, text, *(random_arguments(text, trips, trips % 2) for trips in (-2, 0, 1, 2, 5)))
        assert_sound(module)


@pytest.mark.parametrize("name", ["zero-trip", "hoist", "peel", "distribute"])
def test_a_second_run_changes_nothing(name):
    for _, module in rewrites(name, None):
        assert str(apply(name, module).module) == str(module)


@pytest.mark.parametrize("name", ["zero-trip", "hoist"])
def test_no_ciphertext_op_runs_more_often(name):
    for text, module in rewrites(name, None):
        for trips in (0, 1, 3):
            after, before = (run(each, None, random_arguments(text, trips)).op_counts for each in (module, parse(text)))
            for op in ("arith.muli", "arith.addi", "tensor_ext.rotate", "mgmt.relinearize"):
                assert after[op] == before[op] if name == "zero-trip" else after[op] <= before[op]


@each_pass
def test_check_against_accepts_the_result(name, factor):
    for text, module in rewrites(name, factor)[:3]:
        verdict = check_against(module, parse(text), OPTIONS)
        assert verdict.status == "holds", str(verdict)


def test_check_against_proves_a_guarded_while_for_any_number_of_trips():
    original = case("relin_while_sum")
    assert check_against(apply("zero-trip", original).module, original, OPTIONS).status == "holds"


@needs_heir
def test_heir_verifies_every_result():
    texts = [str(module) for variant in VARIANTS for _, module in rewrites(*variant)]
    assert heir_opt("\n// -----\n".join(texts), "--split-input-file").count("func.func") == len(texts)

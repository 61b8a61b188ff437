"""The sweep over tensor programs: NumPy's results are the standard, for the interpreter and for compiled code."""

import re
from functools import cache
from unittest.mock import Mock

import numpy as np
from support import heir_opt, needs_go, needs_heir

from benchmarks import sweep
from benchmarks.tensors import MOST_SLOTS, tensor_program
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run
from heirlog.support.errors import HeirlogError


@cache
def programs():
    return [tensor_program(seed) for seed in range(300)]


def test_the_interpreter_gives_numpys_results():
    for seed, program in enumerate(programs()):
        module = parse(program.text, f"{seed}.mlir")
        for arguments, results in program.samples:
            for found, expected in zip(run(module, None, arguments).results, results, strict=True):
                allowed = 1e-4 * np.max(np.abs(expected), initial=1) if expected.dtype.kind == "f" else 0
                assert np.shape(found) == expected.shape and np.max(np.abs(found - expected)) <= allowed, seed


@needs_heir
def test_heir_opt_reads_each_program_and_our_print_of_it_alike():
    written = [program.text for program in programs()]
    printed = [str(parse(text, "in.mlir")) for text in written]
    first, second = (heir_opt("\n// -----\n".join(texts), "--split-input-file") for texts in (written, printed))
    assert first == second and first.count("func.func") == len(written)


def test_inputs_lie_in_the_range_and_at_its_ends():
    for program in programs():
        low, high = program.input_range or (-1, 1)
        inside, ends = (sample.arguments for sample in program.samples)
        assert all(low <= argument.min() and argument.max() <= high for argument in inside)
        # An i8 stops at 127, and the only integer near 0 is 0.
        assert all(np.isin(argument, (low, high, min(high, 127), int(high))).all() for argument in ends)


def test_programs_have_every_rank_and_some_pass_any_ring():
    arguments = [argument for program in programs() for argument in program.samples[0].arguments]
    assert {argument.ndim for argument in arguments} == set(range(5))
    assert any(argument.size > MOST_SLOTS for argument in arguments)
    assert max(len(program.text) for program in programs()) < 20_000


def test_a_program_is_marked_where_dropping_its_casts_would_matter():
    """A scheme holds an integer at no width. The same program in 64 bits, with no casts, stands for that."""
    marked = 0
    for seed, program in enumerate(programs()):
        casts = re.findall(r"arith\.(?:ext[su]i|trunci) (%\w+)", program.text)
        cleartext = re.findall(r"(%a\d+): [\w<>]+[,)]", program.text.partition("\n")[0])
        if not casts or set(casts) & set(cleartext):
            continue
        wide = re.sub(r"(?<=[x< (])i(8|16|32)\b", "i64", program.text)
        wide = re.sub(r"arith\.(?:ext[su]i|trunci) (%\w+) : (\S+) to \S+", r"arith.andi \1, \1 : \2", wide)
        module, widths = parse(wide, "wide.mlir"), re.findall(r"i(\d+)", program.text.partition("->")[2])
        differs = any(
            np.any(np.asarray(found).astype(f"int{bits}") != expected)
            for arguments, results in program.samples
            for found, expected, bits in zip(run(module, None, arguments).results, results, widths, strict=False)
        )
        assert program.impossible or not differs, seed
        marked += differs
    assert marked


def test_a_traceback_is_a_failure_and_is_shown_while_a_refusal_is_only_counted(monkeypatch, capsys):
    faults = iter([HeirlogError("%x has 3 rows"), HeirlogError("%y has 40 rows"), KeyError("layout")])
    monkeypatch.setattr(sweep, "prepare", Mock(side_effect=faults))
    findings = sweep.sweep(range(3), "tensors")
    assert [finding.status in sweep.FAILURES for finding in findings] == [False, False, True]
    sweep.print_totals(findings)
    shown = capsys.readouterr().out
    assert "2 does not compile: _ has _ rows\n      seeds 0, 1" in shown
    assert "1 traceback: KeyError: 'layout'" in shown and "Traceback (most recent call last)" in shown


@needs_go
def test_swept_programs_are_right():
    """Among them are a pad of two axes, an insert_slice, column sums, a rotation of three, and a half-public filter."""
    seeds = (36, 111, 134, 138, 170, 225, 7, 11, 27, 39, 66, 85)
    assert {each.seed: each.status for each in sweep.sweep(seeds, "tensors")} == dict.fromkeys(seeds, "right")

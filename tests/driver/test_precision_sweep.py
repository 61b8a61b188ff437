"""Programs of the precision sweep, against NumPy."""

import numpy as np
from support import heir_opt, needs_go, needs_heir

from benchmarks import precision
from benchmarks.functions import function_program
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter import run


def test_the_interpreter_gives_numpys_results():
    for seed in range(60):
        program = function_program(seed)
        (found,) = run(parse(program.text), None, [each[0] for each in program.arguments]).results
        np.testing.assert_allclose(found, program.results[0], rtol=1e-3, atol=1e-3, err_msg=str(seed))


@needs_heir
def test_heir_opt_reads_each_program():
    texts = [function_program(seed).text for seed in range(60)]
    assert heir_opt("\n// -----\n".join(texts), "--split-input-file").count("func.func") == len(texts)


@needs_go
def test_the_sweep_passes_right_code_and_fails_wrong_results(monkeypatch):
    finding = precision.examine(1)
    assert (finding.status, finding.results) == (precision.KEPT, 12)
    program = function_program(1)
    program.results[-1] += 2 * program.precision
    monkeypatch.setattr(precision, "function_program", lambda seed: program)
    assert precision.examine(1).status == precision.MISSED

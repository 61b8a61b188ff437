"""The benchmarks of models and networks notice a miss."""

import numpy as np
import pytest
from support import needs_go

from benchmarks import models, networks

SQUARE = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.mulf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


@needs_go
def test_a_refused_input_and_a_wrong_result_are_misses(tmp_path, monkeypatch, capsys):
    samples = np.random.default_rng(0).uniform(0, 1, (40, 4))
    inputs = np.array([[0.1, 0.9, 0.2, 0.3], [50, 0, 0, 0], [0.1, 0.9, 0.2, 0.3]])
    outputs = inputs**2
    outputs[2, 3] += 2
    np.save(tmp_path / "digits_samples.npy", samples)
    np.savez(tmp_path / "digits_square.npz", inputs=inputs, outputs=outputs)
    (tmp_path / "digits_square.mlir").write_text(SQUARE)
    monkeypatch.setattr("sys.argv", ["models", str(tmp_path)])
    assert models.main() == 1
    table, misses = capsys.readouterr()
    assert "| `digits_square` | 0.5 | 3 | 1 | 1 |" in table
    assert "input 0" not in misses and "input 1: refused" in misses and "input 2: reads 1, not 3" in misses


@pytest.mark.parametrize(
    ("within", "same", "bootstraps", "meets"),
    [(198, 192, 0, True), (197, 192, 0, False), (198, 191, 0, False), (198, 192, 1, False)],
)
def test_the_goal_of_a_digit_reader(within, same, bootstraps, meets):
    answers = [models.Answer(0.5 if index < within else 0.6, index < same, 1) for index in range(200)]
    assert (
        models.Outcome(models.GOALS["digits"], 200, answers, {"after": {"bootstraps": bootstraps}}).meets_goal == meets
    )


@pytest.mark.parametrize(("ours", "orions", "count"), [(1e-3, 1e-3, 0), (2e-3, 1, 1), (5e-4, 4e-4, 1), (np.nan, 1, 2)])
def test_our_error_is_held_to_the_precision_and_to_orions(ours, orions, count):
    errors = {"HEIR": 1, "Orion": orions, "heirlog": ours}
    sides = {label: networks.Side(None, 8192, None, 0, errors=[0, error]) for label, error in errors.items()}
    assert len(list(networks.faults(sides, 1e-3))) == count

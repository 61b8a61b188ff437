"""Train a 64-16-4 ReLU network to name the shape in a noisy 8x8 picture, and write it beside this script.

It writes model.mlir, samples.npy (typical inputs) and ring.json (one more). It needs only NumPy.
"""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
SHAPES = ("row", "column", "diagonal", "ring")
HERE, RANDOM = Path(__file__).parent, np.random.default_rng(0)
MODEL = """// Scores for: {shapes}. Written by train.py.
func.func @shapes(%picture: tensor<64xf32>) -> tensor<4xf32> {{
  %w1 = arith.constant dense<"0x{}"> : tensor<16x64xf32>
  %b1 = arith.constant dense<"0x{}"> : tensor<16xf32>
  %w2 = arith.constant dense<"0x{}"> : tensor<4x16xf32>
  %b2 = arith.constant dense<"0x{}"> : tensor<4xf32>
  %zero = arith.constant dense<0.0> : tensor<16xf32>
  %sums = linalg.matvec ins(%w1, %picture : tensor<16x64xf32>, tensor<64xf32>)
      outs(%b1 : tensor<16xf32>) -> tensor<16xf32>
  %hidden = arith.maximumf %sums, %zero : tensor<16xf32>
  %scores = linalg.matvec ins(%w2, %hidden : tensor<4x16xf32>, tensor<16xf32>)
      outs(%b2 : tensor<4xf32>) -> tensor<4xf32>
  return %scores : tensor<4xf32>
}}
"""


def picture(shape: int) -> Array:
    (y, x), (row, column) = np.indices((8, 8)), RANDOM.integers(2, 6, 2)
    ring = np.maximum(abs(y - row), abs(x - column)) == 2
    lit = (y == row, x == column, y - row == x - column, ring)[shape]
    return np.clip(lit + RANDOM.normal(0, 0.15, (8, 8)), 0, 1).ravel()


def main() -> None:
    labels = RANDOM.integers(len(SHAPES), size=2500)
    pictures = np.array([picture(shape) for shape in labels])
    x, wanted = pictures[:2000], np.eye(len(SHAPES))[labels[:2000]]
    weights = [RANDOM.normal(0, 0.2, (16, 64)), np.zeros(16), RANDOM.normal(0, 0.2, (4, 16)), np.zeros(4)]
    w1, b1, w2, b2 = weights
    for _ in range(1500):
        hidden = np.maximum(x @ w1.T + b1, 0)
        odds = np.exp(hidden @ w2.T + b2)
        outer = (odds / odds.sum(1, keepdims=True) - wanted) / len(x)
        inner = outer @ w2 * (hidden > 0)
        for each, slope in zip(weights, (inner.T @ x, inner.sum(0), outer.T @ hidden, outer.sum(0)), strict=True):
            each -= 0.5 * (slope + 0.003 * each)
    scores = np.maximum(pictures[2000:] @ w1.T + b1, 0) @ w2.T + b2
    print(f"right on {(scores.argmax(1) == labels[2000:]).sum()} of 500 pictures that it was not trained on")
    data = (each.astype("<f4").tobytes().hex().upper() for each in weights)
    (HERE / "model.mlir").write_text(MODEL.format(*data, shapes=", ".join(SHAPES)))
    np.save(HERE / "samples.npy", x[:200].astype(np.float32))
    (HERE / "ring.json").write_text(json.dumps(picture(SHAPES.index("ring")).round(2).tolist()) + "\n")


if __name__ == "__main__":
    main()

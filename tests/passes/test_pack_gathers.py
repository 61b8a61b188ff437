"""A secret tensor, read in a linalg body at indices that only the server knows."""

import numpy as np
import pytest
from test_pack import assert_gives, drawn, packed

from heirlog.support.errors import HeirlogError

LOOKUP = """!r = tensor<4x5xf32>
func.func @f(%table: !m SECRET, %ids: tensor<4xi32>, %n: index) -> !r {
  %e = tensor.empty() : !r
  %r = linalg.generic {indexing_maps = [#row, #same], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<4xi32>) outs(%e : !r) {
  ^bb0(%id: i32, %unused: f32):
    %i = arith.index_cast %id : i32 to index
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%i, %j] : !m
    linalg.yield %v : f32
  } -> !r
  return %r : !r
}"""
(TABLE,), IDS = drawn((3, 5)), np.array([2, 0, 2, 1])


@pytest.mark.parametrize(
    ("indices", "expected"),
    [("%i, %j", TABLE[IDS]), ("%i, %i", TABLE[IDS, IDS, None]), ("%i, %n", TABLE[IDS, 1:2]), ("%n, %j", TABLE[1])],
)
def test_a_gather_agrees_with_numpy(indices, expected):
    module, _ = packed(LOOKUP.replace("%i, %j", indices))
    assert_gives(module, [TABLE, IDS, 1], [np.broadcast_to(expected, (4, 5))])


def test_an_index_out_of_range_gives_0():
    assert_gives(packed(LOOKUP)[0], [TABLE, [2, -1, 3, 1], 0], [TABLE[IDS] * [[1], [0], [0], [1]]])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("xi32>, %n", "xi32> SECRET, %n", "a secret steers"), ("!m", "tensor<300000x5xf32>", "ways to go")],
)
def test_a_refusal_names_its_cause(old, new, cause):
    with pytest.raises(HeirlogError, match=cause):
        packed(LOOKUP.replace(old, new))

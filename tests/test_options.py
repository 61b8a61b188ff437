import re
from pathlib import Path

import numpy as np
import pytest

from heirlog import HeirlogError, Options


def test_other_spellings_give_the_same_options():
    loose = Options(rules=["a.dl"], passes=["place"], target=Path("t.toml"), domain=[0, 1], ring_size=np.int64(8))
    exact = Options(rules=(Path("a.dl"),), passes=("place",), target="t.toml", domain=(0.0, 1.0), ring_size=8)
    assert repr(loose) == repr(exact) and hash(loose) == hash(exact)


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("rules", "a.dl", "a list of paths"),
        ("rules", [3], "a list of paths"),
        ("passes", "place", "a list of strings or None"),
        ("max_degree", "2", "an integer"),
        ("max_degree", 2.5, "an integer"),
        ("level_budget", True, "an integer or None"),
        ("time_limit", None, "a number"),
        ("check", "no", "a boolean"),
        ("input_range", (1, 2, 3), "a list of 2 numbers or None"),
        ("target", 3, "a string"),
        ("engine", ["auto"], "one of auto, souffle, clingo"),
        ("scheme", "tfhe", "one of bgv, bfv, ckks, None"),
    ],
)
def test_a_wrong_type_is_refused_by_name(name, value, wanted):
    with pytest.raises(HeirlogError, match=re.escape(f"{name} must be {wanted}, not {value!r}")):
        Options(**{name: value})


@pytest.mark.parametrize("ends", [(5, 0), (0, np.inf), (np.nan, 1)])
def test_a_range_needs_finite_ends_in_order(ends):
    with pytest.raises(HeirlogError, match="input_range must be two finite numbers"):
        Options(input_range=ends)

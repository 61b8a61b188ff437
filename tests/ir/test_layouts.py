import pytest

import heirlog
from heirlog.ir.layouts import period

RANGES = "0 <= i0 <= 7 and 0 <= slot <= 63"


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (f"ct = 0 and (-i0 + slot) mod 8 = 0 and {RANGES}", 8),
        (f"ct = 0 and (-i0 + slot) mod 8 = 0 and (-i1 + slot) mod 16 = 0 and {RANGES}", 16),
        (f"ct = 0 and (-i0 + slot) mod 7 = 0 and {RANGES}", 64),
        ("ct = 0 and (-i0 + slot) mod 8 = 0 and 0 <= slot <= 31", 64),
        (f"ct = 0 and slot = i0 and {RANGES}", 64),
        (f"ct = 0 and (-i0 + floor((slot)/2)) mod 8 = 0 and {RANGES}", 64),
        (f"(-i0 + slot) mod 8 = 0 and {RANGES} or ct = 1", 64),
    ],
)
def test_an_argument_repeats_only_where_its_layout_is_sure_to_say_so(constraints, expected):
    layout = f'#tensor_ext.layout<"{{ [i0, i1] -> [ct, slot] : {constraints} }}">'
    original = f"#tensor_ext.original_type<originalType = tensor<8x16xf32>, layout = {layout}>"
    module = heirlog.parse(f"func.func @f(%x: tensor<1x64xf32> {{tensor_ext.original_type = {original}}}) {{ return }}")
    assert period(module, module.functions()[0].regions[0].args[0]) == expected

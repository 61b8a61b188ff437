"""Ops that add up elements or their products: reductions, matrix products, convolutions and pooling."""

import math
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.tensors.numbers import Array, Numbers, bilinear, linear
from benchmarks.tensors.writer import Value, Writer, arith, listed, region, require

_PRODUCTS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "matmul": "mk,kn->mn",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "batch_matmul": "bmk,bkn->bmn",
}
# A window slides along h and w, and H and W are the places within it.
_CONVOLUTIONS = {
    "conv_1d": "w,W->w",
    "conv_2d": "hw,HW->hw",
    "conv_1d_ncw_fcw": "ncw,fcW->nfw",
    "conv_1d_nwc_wcf": "nwc,Wcf->nwf",
    "conv_2d_nchw_fchw": "nchw,fcHW->nfhw",
    "conv_2d_nhwc_hwcf": "nhwc,HWcf->nhwf",
    "conv_2d_nhwc_fhwc": "nhwc,fHWc->nhwf",
    "depthwise_conv_1d_ncw_cw": "ncw,cW->ncw",
    "depthwise_conv_1d_nwc_wc": "nwc,Wc->nwc",
    "depthwise_conv_2d_nchw_chw": "nchw,cHW->nchw",
    "depthwise_conv_2d_nhwc_hwc": "nhwc,HWc->nhwc",
}
_POOLINGS = {"pooling_ncw_sum": "ncw", "pooling_nwc_sum": "nwc", "pooling_nchw_sum": "nchw", "pooling_nhwc_sum": "nhwc"}
_PRODUCTS_PER_ELEMENT = 8


def _added(out: Writer, op: str, inputs: str, total: Numbers, element: str, tail: str = "-> RESULT") -> Value:
    """The linalg op that adds `total` to its output."""
    start = out.start(np.shape(total.middle), element)
    return out.value(f"linalg.{op} ins({inputs}) outs({listed(start)}) {tail}", element, total + start.numbers)


def reduce(out: Writer, x: Value) -> Value:
    require(rank := len(x.shape))
    axes = sorted(out.draw.sample(range(rank), out.draw.choice((1, out.draw.randint(1, rank)))))
    total, add = linear(lambda array: array.sum(tuple(axes)), x.numbers), arith("add", x.element)
    if out.draw.random() < 0.5:
        return _added(out, f"reduce {{ {add} }}", listed(x), total, x.element, f"dimensions = {axes}")
    new, old, both = (out.fresh() for _ in range(3))
    body = region(f"{both} = {add} {new}, {old} : {x.element}", f"linalg.yield {both} : {x.element}")
    tail = f"dimensions = {axes} ({new}: {x.element}, {old}: {x.element}) {body}"
    return _added(out, "reduce", listed(x), total, x.element, tail)


def _choose(out: Writer, x: Value, table: dict[str, str]) -> tuple[str, list[str], str, int]:
    """An op with an input of the rank of `x`: its name, the letters of its inputs and output, and which input."""
    places = [
        (name, inputs.split(","), output, side)
        for name, subscripts in table.items()
        for inputs, output in [subscripts.split("->")]
        for side, letters in enumerate(inputs.split(","))
        if len(letters) == len(x.shape) and not x.scalar
    ]
    require(places)
    return out.draw.choice(places)


def _factors(out: Writer, x: Value, side: int, inputs: list[str], sizes: dict[str, int]) -> list[Value]:
    other = out.operand(tuple(sizes[letter] for letter in inputs[1 - side]), x.element)
    return [other, x] if side else [x, other]


def _sizes(out: Writer, x: Value, letters: str, others: str) -> dict[str, int]:
    sizes = {letter: out.side() for letter in others} | dict(zip(letters, x.shape, strict=True))
    require(math.prod(sizes.values()) <= _PRODUCTS_PER_ELEMENT * out.most_elements)
    return sizes


def matrix_product(out: Writer, x: Value) -> Value:
    name, inputs, _, side = _choose(out, x, _PRODUCTS)
    left, right = _factors(out, x, side, inputs, _sizes(out, x, inputs[side], inputs[1 - side]))
    total = bilinear(partial(np.einsum, _PRODUCTS[name]), left.numbers, right.numbers)
    return _added(out, name, listed(left, right), total, x.element)


def contraction(out: Writer, x: Value) -> Value:
    """Any sum of products as a `linalg.generic`, such as an outer product or one with a transposed factor."""
    require(x.shape)
    draw, own = out.draw, "abcd"[: len(x.shape)]
    inputs = [own, "".join(draw.sample(own + "e", draw.randint(1, min(3, len(own) + 1))))]
    sizes = _sizes(out, x, own, inputs[1])
    loops = sorted(sizes)
    output = "".join(draw.sample(loops, draw.randint(0, min(4, len(loops)))))
    left, right = _factors(out, x, 0, inputs, sizes)
    total = bilinear(partial(np.einsum, f"{','.join(inputs)}->{output}"), left.numbers, right.numbers)
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(letters)})>" for letters in (*inputs, output))
    kinds = ", ".join('"parallel"' if loop in output else '"reduction"' for loop in loops)
    first, second, old, product, new = (out.fresh() for _ in range(5))
    body = region(
        f"{product} = {arith('mul', x.element)} {first}, {second} : {x.element}",
        f"{new} = {arith('add', x.element)} {old}, {product} : {x.element}",
        f"linalg.yield {new} : {x.element}",
        label=", ".join(f"{name}: {x.element}" for name in (first, second, old)),
    )
    op = f"generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
    return _added(out, op, listed(left, right), total, x.element, f"{body} -> RESULT")


class _Windows:
    """The windows over an image with these letters. `plain` ones have no strides and no dilations."""

    def __init__(self, out: Writer, letters: str, plain: bool = False) -> None:
        self.letters, self.sliding = letters, [letter for letter in letters if letter in "hw"]
        self.strides, self.dilations = (
            [1 if plain else out.draw.choice(among) for _ in self.sliding]
            for among in ((1, 1, 1, 2, 2, 3), (1, 1, 1, 1, 2))
        )
        vector = f"vector<{len(self.sliding)}xi64>"
        settings = f" {{dilations = dense<{self.dilations}> : {vector}, strides = dense<{self.strides}> : {vector}}}"
        self.settings = "" if plain else settings
        self.taps: list[int] = []

    def fit_into(self, out: Writer, image: Value) -> None:
        for letter, dilation in zip(self.sliding, self.dilations, strict=True):
            most = (image.shape[self.letters.index(letter)] - 1) // dilation + 1
            self.taps.append(min(most, out.draw.choice((1, 2, 2, 3, 3, 3, 5))))

    @property
    def spans(self) -> list[int]:
        return [(taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilations, strict=True)]

    def of(self, image: Array) -> Array:
        """The image's axes, and then those within a window."""
        axes = tuple(map(self.letters.index, self.sliding))
        strides = dict(zip(self.sliding, self.strides, strict=True))
        steps = [*(strides.get(letter, 1) for letter in self.letters), *self.dilations]
        return sliding_window_view(image, tuple(self.spans), axes)[tuple(slice(None, None, step) for step in steps)]


def convolution(out: Writer, x: Value) -> Value:
    """`x` is the image or the filter."""
    name, inputs, output, side = _choose(out, x, _CONVOLUTIONS)
    windows = _Windows(out, inputs[0], plain=name in ("conv_1d", "conv_2d"))
    sizes = {letter: out.draw.randint(1, 3) for letter in "ncf"} | dict(zip(inputs[side], x.shape, strict=True))
    within = "".join(windows.sliding).upper()
    if side:
        windows.taps = [sizes[letter] for letter in within]
        sizes |= {at: span + out.draw.randint(0, 5) for at, span in zip(windows.sliding, windows.spans, strict=True)}
    else:
        windows.fit_into(out, x)
        sizes |= dict(zip(within, windows.taps, strict=True))
    image, weights = _factors(out, x, side, inputs, sizes)
    subscripts = f"{inputs[0]}{within},{inputs[1]}->{output}"
    total = bilinear(lambda array, taps: np.einsum(subscripts, windows.of(array), taps), image.numbers, weights.numbers)
    return _added(out, name + windows.settings, listed(image, weights), total, x.element)


def pooling(out: Writer, x: Value) -> Value:
    require(names := [name for name, letters in _POOLINGS.items() if len(letters) == len(x.shape)])
    windows = _Windows(out, _POOLINGS[name := out.draw.choice(names)])
    windows.fit_into(out, x)
    total = linear(lambda array: windows.of(array).sum(tuple(range(-len(windows.taps), 0))), x.numbers)
    window, type = out.empty(tuple(windows.taps), x.element).split(" : ")
    return _added(out, name + windows.settings, f"{x.name}, {window} : {x.type}, {type}", total, x.element)

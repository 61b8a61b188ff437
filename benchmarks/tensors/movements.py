"""Ops that only move elements. Each takes a secret, draws the rest, and gives its result."""

import math
import random
from itertools import pairwise

import numpy as np

from benchmarks.tensors.numbers import Shape, assigned, linear
from benchmarks.tensors.writer import Value, Writer, listed, region, require


def transpose(out: Writer, x: Value) -> Value:
    require(len(x.shape) > 1)
    order = out.draw.sample(range(len(x.shape)), len(x.shape))
    order = order[::-1] if order == sorted(order) else order
    moved = linear(lambda array: array.transpose(order), x.numbers)
    text = f"linalg.transpose ins({listed(x)}) outs({out.empty(moved.middle.shape, x.element)}) permutation = {order}"
    return out.value(text, x.element, moved)


def broadcast(out: Writer, x: Value) -> Value:
    require(len(x.shape) < 4)
    rank = min(4, len(x.shape) + out.draw.choice((1, 1, 2)))
    added, sides = sorted(out.draw.sample(range(rank), rank - len(x.shape))), iter(x.shape)
    shape = tuple(out.side() if axis in added else next(sides) for axis in range(rank))
    moved = linear(lambda array: np.broadcast_to(np.expand_dims(array, added), shape), x.numbers)
    if x.scalar:
        splat = out.draw.random() < 0.5
        return out.value(f"tensor.splat {x.name} : RESULT", x.element, moved) if splat else out.filled(x, shape)
    text = f"linalg.broadcast ins({listed(x)}) outs({out.empty(shape, x.element)}) dimensions = {added}"
    return out.value(text, x.element, moved)


def _window(draw: random.Random, shape: Shape) -> tuple[tuple[slice, ...], str, Shape]:
    """A strided part of a tensor: for NumPy, as a slice op writes it, and its shape, perhaps without sides of 1."""
    offsets, sizes, strides = [], [], []
    for side in shape:
        offset, stride = (0, 1) if draw.random() < 0.3 else (draw.randint(0, side // 2), draw.choice((1, 1, 2, 2, 3)))
        most = len(range(offset, side, stride))
        offsets.append(offset)
        sizes.append(draw.choice((most, draw.randint(1, most))))
        strides.append(stride)
    where = tuple(slice(at, at + size * step, step) for at, size, step in zip(offsets, sizes, strides, strict=True))
    reduced = draw.random() < 0.5
    return where, f"{offsets} {sizes} {strides}", tuple(size for size in sizes if size > 1 or not reduced)


def extract_slice(out: Writer, x: Value) -> Value:
    require(x.shape)
    where, written, shape = _window(out.draw, x.shape)
    part = linear(lambda array: array[where].reshape(shape), x.numbers)
    return out.value(f"tensor.extract_slice {x.name}{written} : {x.type} to RESULT", x.element, part)


def insert_slice(out: Writer, x: Value) -> Value:
    """`x` is the whole or the part."""
    require(x.shape)
    if out.draw.random() < 0.5:
        where, written, shape = _window(out.draw, x.shape)
        part, whole = out.operand(shape, x.element), x
    else:
        offsets, strides = ([out.draw.choice(among) for _ in x.shape] for among in ((0, 0, 1, 2), (1, 1, 1, 2)))
        axes = zip(offsets, x.shape, strides, strict=True)
        where = tuple(slice(at, at + (size - 1) * step + 1, step) for at, size, step in axes)
        written = f"{offsets} {list(x.shape)} {strides}"
        part, whole = x, out.operand(tuple(axis.stop + out.draw.randint(0, 2) for axis in where), x.element)
    moved = linear(lambda array, piece: assigned(array, where, piece), whole.numbers, part.numbers)
    text = f"tensor.insert_slice {part.name} into {whole.name}{written} : {part.type} into RESULT"
    return out.value(text, x.element, moved)


def concat(out: Writer, x: Value) -> Value:
    require(x.shape)
    axis, parts = out.draw.randrange(len(x.shape)), [x]
    for _ in range(out.draw.choice((1, 1, 2))):
        side = out.draw.choice((x.shape[axis], out.side()))
        parts.append(out.operand((*x.shape[:axis], side, *x.shape[axis + 1 :]), x.element))
    out.draw.shuffle(parts)
    names, types = listed(*parts).split(" : ")
    joined = linear(lambda *arrays: np.concatenate(arrays, axis), *(part.numbers for part in parts))
    return out.value(f"tensor.concat dim({axis}) {names} : ({types}) -> RESULT", x.element, joined)


def pad(out: Writer, x: Value) -> Value:
    require(x.shape)
    low, high = ([out.draw.choice((0, 0, 1, 1, 2)) for _ in x.shape] for _ in range(2))
    require(any(low + high))
    border = out.literal(0, (), x.element, True) if out.draw.random() < 0.7 else out.operand((), x.element, True)
    widths = list(zip(low, high, strict=True))
    padded = linear(lambda array, number: np.pad(array, widths, constant_values=number), x.numbers, border.numbers)
    body = region(f"tensor.yield {listed(border)}", label=", ".join(f"{out.fresh()}: index" for _ in x.shape))
    return out.value(f"tensor.pad {x.name} low{low} high{high} {body} : {x.type} to RESULT", x.element, padded)


def collapse(out: Writer, x: Value) -> Value:
    require((rank := len(x.shape)) > 1)
    cuts = [0, *sorted(out.draw.sample(range(1, rank), out.draw.randint(0, rank - 2))), rank]
    groups = [list(range(first, end)) for first, end in pairwise(cuts)]
    shape = [math.prod(x.shape[first:end]) for first, end in pairwise(cuts)]
    moved = linear(lambda array: array.reshape(shape), x.numbers)
    return out.value(f"tensor.collapse_shape {x.name} {groups} : {x.type} into RESULT", x.element, moved)


def _factors(draw: random.Random, size: int) -> list[int]:
    first = draw.choice([factor for factor in range(2, min(size, 100)) if size % factor == 0] or [1, size])
    return [first, size // first]


def expand(out: Writer, x: Value) -> Value:
    require(len(x.shape) < 4 and not x.scalar)
    shape, groups = [1], []
    if x.shape:
        split = out.draw.randrange(len(x.shape))
        shape = [*x.shape[:split], *_factors(out.draw, x.shape[split]), *x.shape[split + 1 :]]
        groups = [[axis, axis + 1] if axis == split else [axis + (axis > split)] for axis in range(len(x.shape))]
    text = f"tensor.expand_shape {x.name} {groups} output_shape {shape} : {x.type} into RESULT"
    return out.value(text, x.element, linear(lambda array: array.reshape(shape), x.numbers))


def reshape(out: Writer, x: Value) -> Value:
    require(x.shape)
    shape = [math.prod(x.shape)]
    for _ in range(out.draw.randint(len(x.shape) == 1, 2)):
        shape[-1:] = _factors(out.draw, shape[-1])
    sides = out.line(f"arith.constant dense<{shape}> : tensor<{len(shape)}xindex>")
    text = f"tensor.reshape {x.name}({sides}) : ({x.type}, tensor<{len(shape)}xindex>) -> RESULT"
    return out.value(text, x.element, linear(lambda array: array.reshape(shape), x.numbers))


def rotate(out: Writer, x: Value) -> Value:
    """To the left, along the last axis."""
    require(x.shape)
    shift = out.draw.randint(1, x.shape[-1] + 1) * out.draw.choice((1, 1, -1))
    type = out.draw.choice(("index", "index", "index", "i32"))
    text = f"tensor_ext.rotate {x.name}, {out.line(f'arith.constant {shift} : {type}')} : RESULT, {type}"
    return out.value(text, x.element, linear(lambda array: np.roll(array, -shift, -1), x.numbers))


def element(out: Writer, x: Value) -> Value:
    """Takes one element out of a tensor, puts one in, or makes a tensor of scalars."""
    if x.scalar:
        parts = [x, *(out.operand((), x.element, True) for _ in range(out.draw.randint(0, 3)))]
        out.draw.shuffle(parts)
        text = f"tensor.from_elements {', '.join(part.name for part in parts)} : RESULT"
        return out.value(text, x.element, linear(lambda *numbers: np.stack(numbers), *(p.numbers for p in parts)))
    at = tuple(map(out.draw.randrange, x.shape))
    place = f"{x.name}[{', '.join(map(out.index, at))}] : {x.type}"
    if out.draw.random() < 0.6:
        return out.value(f"tensor.extract {place}", x.element, linear(lambda array: array[at], x.numbers), True)
    new = out.operand((), x.element, True)
    moved = linear(lambda array, number: assigned(array, at, number), x.numbers, new.numbers)
    return out.value(f"tensor.insert {new.name} into {place}", x.element, moved)

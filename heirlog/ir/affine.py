"""Affine maps and sets."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from heirlog.ir.attributes import Malformed, split

T = TypeVar("T")
SYMBOL_MAP = "affine_map<()[s0] -> (s0)>"
_HEAD = re.compile(r"affine_(?:map|set)\s*<\s*(\([^()]*\))\s*(\[[^\[\]]*\])?\s*(?:->|:)\s*(\(.*\))\s*>", re.DOTALL)
_WORD = re.compile(r"[A-Za-z_][\w$.]*")
_SPELLED = {"floordiv": "//", "ceildiv": "/", "mod": "%"}
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "floordiv", ast.Div: "ceildiv", ast.Mod: "mod"}
_COMPUTED = {"+": operator.add, "-": operator.sub, "*": operator.mul, "mod": operator.mod}
_COMPUTED |= {"floordiv": operator.floordiv, "ceildiv": lambda left, right: -(-left // right)}
_MAX_CHARACTERS = 1000


class Affine(NamedTuple):
    """A map's results, or a set's constraints: each is `== 0` where `equalities` says so, and `>= 0` elsewhere."""

    dimensions: int
    symbols: int
    expressions: tuple[ast.expr, ...]
    equalities: tuple[bool, ...]

    def fold(self, inputs: Sequence[T], constant: Callable[[int], T], binary: Callable[[str, T, T], T]) -> list[T]:
        """Each expression, built from `binary` with the operators + - * floordiv ceildiv mod."""

        def visit(node: ast.expr) -> T:
            match node:
                case ast.Constant(value=int(number)):
                    return constant(number)
                case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
                    return constant(-number)
                case ast.Name(id=name) if name[1:].isdigit() and int(name[1:]) < len(inputs):
                    return inputs[int(name[1:])]
                case ast.UnaryOp(op=ast.USub()):
                    return binary("-", constant(0), visit(node.operand))
                case ast.BinOp() if type(node.op) in _OPERATORS:
                    return binary(_OPERATORS[type(node.op)], visit(node.left), visit(node.right))
            raise Malformed("this is not an affine expression of the given operands")

        return [visit(expression) for expression in self.expressions]

    def evaluate(self, inputs: Sequence[int]) -> list[int]:
        return self.fold(inputs, int, lambda name, left, right: _COMPUTED[name](left, right))

    def plain_dimensions(self) -> list[int | None]:
        """For each result, the number of the input that it is; None if it is any other expression."""
        return [int(node.id[1:]) if isinstance(node, ast.Name) else None for node in self.expressions]

    def contains(self, inputs: Sequence[int]) -> bool:
        pairs = zip(self.evaluate(inputs), self.equalities, strict=True)
        return all(value == 0 if equal else value >= 0 for value, equal in pairs)


def written_parts(text: str) -> tuple[list[str], list[str], list[str]]:
    """The names of the dimensions and of the symbols, and the text of each result or constraint."""
    match = _HEAD.fullmatch(text)
    if not match:
        raise Malformed(f"expected an affine map or set, found '{text[:40]}'")
    return split(match[1]), split(match[2] or "[]"), split(match[3])


@lru_cache(maxsize=1024)
def parse_affine(text: str) -> Affine:
    """Read `affine_map<...>` or `affine_set<...>`, with aliases already resolved."""
    dimensions, symbols, items = written_parts(text)
    words = _SPELLED | {name: f"x{index}" for index, name in enumerate(dimensions + symbols)}
    expressions, equalities = [], []
    for item in items:
        if len(item) > _MAX_CHARACTERS:
            raise Malformed(f"an affine expression is longer than the limit of {_MAX_CHARACTERS} characters")
        python = " ".join(_WORD.sub(lambda word: words.get(word[0], "?"), item).split())
        try:
            node = ast.parse(python, mode="eval").body
        except (SyntaxError, ValueError):
            raise Malformed(f"'{item[:40]}' is not an affine expression") from None
        equalities.append(isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq))
        if isinstance(node, ast.Compare):
            left, right = node.left, node.comparators[0]
            at_most = isinstance(node.ops[0], ast.LtE)
            node = ast.BinOp(right, ast.Sub(), left) if at_most else ast.BinOp(left, ast.Sub(), right)
        expressions.append(node)
    affine = Affine(len(dimensions), len(symbols), tuple(expressions), tuple(equalities))
    affine.fold([0] * len(dimensions + symbols), int, lambda *_: 0)
    return affine


def constant_map(value: int) -> str:
    return f"affine_map<() -> ({value})>"

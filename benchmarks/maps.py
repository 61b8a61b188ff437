"""The random source programs of `benchmarks.sources`, with linear maps and chains of products among their ops."""

import random

from benchmarks.sources import MOST_DEPTH, SourceProgram, Term, Writer, source_program


class _MapWriter(Writer):
    def __init__(self, draw: random.Random, scheme: str) -> None:
        super().__init__(draw, scheme, lengths=(4, 8, 16, 16, 32))

    def turned(self, term: Term, shift: int) -> Term:
        index = self.line(f"arith.constant {shift} : index")
        return Term(self.line(f"tensor_ext.rotate {term.name}, {index} : {self.type}, index"), term.size, term.depth)

    def weight(self, style: str) -> Term:
        draw = self.draw
        if style == "any":
            return self.plaintext()
        numbers: list[float] = [draw.choice((0, 1)) for _ in range(self.length)]
        numbers = numbers if style == "mask" else [draw.choice((-2, -1, 0, 1, 1, 2, 3))]
        return Term(self.constant(numbers), max(1, *map(abs, numbers)))

    def shifts(self) -> list[int]:
        """A run, a box or a scatter."""
        draw, length = self.draw, self.length
        start, step = draw.randint(-3, 3), draw.choice((1, 1, 2, 3, -1))
        run = [start + step * index for index in range(draw.randint(2, min(length, 12)))]
        width = draw.choice((3, 4, 8))
        box = [row * width + column for row in (-1, 0, 1) for column in run[:3]]
        return draw.choice((run, run, box, draw.sample(range(-length, length), draw.randint(2, 7))))

    def stencil(self, terms: list[Term], source: Term) -> Term | None:
        draw, total = self.draw, None
        style = draw.choice(("none", "none", "whole", "any", "any", "mask", "shared"))
        shared, early = self.plaintext(), draw.random() < 0.25
        for shift in self.shifts():
            term: Term | None = draw.choice(terms) if draw.random() < 0.1 else source
            weight = None if style == "none" else shared if style == "shared" else self.weight(style)
            term = self.combine("mul", term, weight) if term and weight and early else term
            term = term and self.turned(term, shift)
            term = self.combine("mul", term, weight) if term and weight and not early else term
            kind = "sub" if draw.random() < 0.1 else "add"
            total = (self.combine(kind, total, term) or total) if total and term else total or term
        return total

    def shift_loop(self, source: Term) -> Term | None:
        """The counter is the shift."""
        draw, weight = self.draw, self.plaintext() if self.draw.random() < 0.4 else None
        first, last = draw.randint(0, 2), draw.randint(3, self.length)
        size, depth = source.size * (1 + (last - first) * (weight.size if weight else 1)), source.depth + bool(weight)
        if size > self.largest or depth > MOST_DEPTH:
            return None
        result, counter, total = (self.fresh() for _ in range(3))
        carried = f"iter_args({total} = {source.name}) -> ({self.type})"
        self.lines.append(f"{result} = affine.for {counter} = {first} to {last} {carried} {{")
        term = self.line(f"tensor_ext.rotate {source.name}, {counter} : {self.type}, index")
        total = self.arithmetic("add", total, self.arithmetic("mul", term, weight.name) if weight else term)
        self.lines += [f"affine.yield {total} : {self.type}", "}"]
        return Term(result, size, depth)

    def product(self, terms: list[Term], left: Term) -> Term | None:
        draw = self.draw
        if draw.random() < 0.4:
            shift = draw.randint(1, self.length - 1)
            return self.combine("mul", self.turned(left, shift), self.turned(draw.choice(terms), shift))
        for _ in range(draw.randint(2, 3)):
            factor = draw.choice(terms) if draw.random() < 0.4 else self.weight(draw.choice(("whole", "any", "mask")))
            left = self.combine("mul", left, factor) or left
        return left

    def grow(self, terms: list[Term], left: Term) -> Term | None:
        kind = self.draw.choices(("stencil", "loop", "product", "other"), (25, 8, 17, 50))[0]
        if kind == "stencil":
            return self.stencil(terms, left)
        if kind == "other":
            return super().grow(terms, left)
        return self.shift_loop(left) if kind == "loop" else self.product(terms, left)


def map_program(seed: int) -> SourceProgram:
    return source_program(seed, _MapWriter)

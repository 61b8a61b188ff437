"""Seeded random source programs, of the kind that people write for HEIR."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

SCHEMES = ("bgv", "bfv", "ckks")
MOST_DEPTH = 3


@dataclass(frozen=True)
class Term:
    """A secret value. `size` bounds it where no argument is above 1 in size, and `depth` counts its products."""

    name: str
    size: float = 1
    depth: int = 0


@dataclass(frozen=True)
class SourceProgram:
    text: str
    scheme: str
    target: str
    heir_options: str


class Writer:
    def __init__(self, draw: random.Random, scheme: str, lengths: Sequence[int] = (0, 4, 8, 8, 8, 16)) -> None:
        self.draw, self.floats = draw, scheme == "ckks"
        self.length = draw.choice(lengths)
        element = "f32" if self.floats else draw.choice(("i16", "i16", "i32", "i64"))
        self.type = f"tensor<{self.length}x{element}>" if self.length else element
        # Results must fit CKKS's first prime, or the plaintext modulus.
        self.largest = 200 if self.floats else 30_000
        self.arguments = [Term(f"%a{index}") for index in range(draw.randint(1, 4))]
        self.cleartext = draw.random() < 0.25
        self.lines: list[str] = []
        self.names = 0

    def fresh(self) -> str:
        self.names += 1
        return f"%v{self.names}"

    def line(self, text: str) -> str:
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def arithmetic(self, kind: str, left: str, right: str) -> str:
        return self.line(f"arith.{kind}{'f' if self.floats else 'i'} {left}, {right} : {self.type}")

    def constant(self, numbers: list[float]) -> str:
        written = [f"{number:.6e}" if self.floats else str(int(number)) for number in numbers]
        elements = written[0] if len(numbers) == 1 else f"[{', '.join(written)}]"
        return self.line(f"arith.constant {f'dense<{elements}>' if self.length else elements} : {self.type}")

    def plaintext(self) -> Term:
        if self.cleartext and self.draw.random() < 0.5:
            return Term("%public")
        count = self.length if self.length and self.draw.random() < 0.6 else 1
        numbers = [self.draw.uniform(-2, 2) if self.floats else self.draw.randint(-3, 3) for _ in range(count)]
        return Term(self.constant(numbers), max(1, *map(abs, numbers)))

    def combine(self, kind: str, left: Term, right: Term) -> Term | None:
        size = left.size * right.size if kind == "mul" else left.size + right.size
        depth = max(left.depth, right.depth) + (kind == "mul")
        if size > self.largest or depth > MOST_DEPTH:
            return None
        return Term(self.arithmetic(kind, left.name, right.name), size, depth)

    def rotate(self, term: Term) -> Term:
        if not self.length:
            return term
        shift = self.line(
            f"arith.constant {self.draw.randint(1, self.length - 1) * self.draw.choice((1, 1, -1))} : index"
        )
        return Term(self.line(f"tensor_ext.rotate {term.name}, {shift} : {self.type}, index"), term.size, term.depth)

    def negate(self, term: Term) -> Term:
        if self.floats:
            return Term(self.line(f"arith.negf {term.name} : {self.type}"), term.size, term.depth)
        return Term(self.arithmetic("sub", self.constant([0]), term.name), term.size, term.depth)

    def loop(self, terms: list[Term]) -> Term | None:
        """A sum of products, in which one factor may change from trip to trip."""
        draw = self.draw
        start, walker, factor, step = (draw.choice(terms) for _ in range(4))
        start = self.plaintext() if draw.random() < 0.3 else start
        trips, change = draw.randint(2, 5), draw.choice(("add", "sub", "rotate", "none"))
        size = start.size + trips * (walker.size + trips * step.size) * factor.size
        depth = max(start.depth, max(walker.depth, step.depth, factor.depth) + 1)
        if size > self.largest or depth > MOST_DEPTH:
            return None
        results, counter, total, moving = (self.fresh() for _ in range(4))
        carried = f"iter_args({total} = {start.name}, {moving} = {walker.name}) -> ({self.type}, {self.type})"
        self.lines.append(f"{results}:2 = affine.for {counter} = 0 to {trips} {carried} {{")
        total = self.arithmetic(draw.choice(("add", "add", "sub")), total, self.arithmetic("mul", moving, factor.name))
        if change != "none":
            moving = (
                self.rotate(Term(moving)).name if change == "rotate" else self.arithmetic(change, moving, step.name)
            )
        self.lines += [f"affine.yield {total}, {moving} : {self.type}, {self.type}", "}"]
        return Term(f"{results}#0", size, depth)

    def grow(self, terms: list[Term], left: Term) -> Term | None:
        draw = self.draw
        kind = draw.choices(("mul", "sum", "plain", "negate", "rotate", "loop"), (30, 36, 16, 5, 8, 5))[0]
        if kind in ("mul", "sum"):
            return self.combine(kind if kind == "mul" else draw.choice(("add", "sub")), left, draw.choice(terms))
        if kind == "plain":
            return self.combine(draw.choice(("add", "sub", "mul")), *draw.sample([left, self.plaintext()], 2))
        return self.loop(terms) if kind == "loop" else self.negate(left) if kind == "negate" else self.rotate(left)

    def function(self) -> str:
        draw, terms = self.draw, list(self.arguments)
        for _ in range(draw.randint(2, 12)):
            if term := self.grow(terms, draw.choice(terms + terms[-2:])):
                terms.append(term)
        # What nothing uses goes into the results, so that little is dead.
        used = " ".join(line.partition("=")[2] + line.partition("yield")[2] for line in self.lines).replace(",", " ")
        loose = [term for term in dict.fromkeys(terms) if term.name not in used.replace(")", " ").split()] or terms[-1:]
        results = loose[-draw.choice((1, 1, 1, 2, 3)) :]
        for term in loose[: -len(results)]:
            results[0] = self.combine(draw.choice(("add", "sub")), results[0], term) or results[0]
        parameters = [f"{term.name}: {self.type} {{secret.secret}}" for term in self.arguments]
        if self.cleartext:
            parameters.insert(draw.randint(0, len(parameters)), f"%public: {self.type}")
        types = ", ".join(self.type for _ in results)
        body = [*self.lines, f"return {', '.join(term.name for term in results)} : {types}"]
        return (
            f"func.func @f({', '.join(parameters)}) -> ({types}) {{\n" + "".join(f"  {line}\n" for line in body) + "}\n"
        )


def source_program(seed: int, kind: Callable[[random.Random, str], Writer] = Writer) -> SourceProgram:
    """Six seeds in a row cover the three schemes on both targets."""
    draw, scheme = random.Random(seed), SCHEMES[seed % 3]
    writer = kind(draw, scheme)
    slots = max(draw.choice((8, 1 << math.ceil(math.log2(draw.uniform(16, 1024))))), writer.length)
    unrolled = " unroll-fhe-kernel-loops=true" if draw.random() < 0.25 else ""
    return SourceProgram(writer.function(), scheme, ("heir", "lattigo")[seed % 2], f"min-slot-count={slots}{unrolled}")

"""The algebra of vectors of slots, whose normal form is a polynomial in rotated atoms with slot-wise coefficients.

As in `algebra`, a fingerprint proposes each merge, and an exact expansion of the difference proves it. Here the
fingerprint has a number for each slot, and the expansion moves rotations down to the atoms. It stops where the two
sides meet, so what comes before and after a linear map is never multiplied out.
"""

import heapq
import operator
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np

from heirlog.ir import types
from heirlog.ir.arrays import Array
from heirlog.validate.equivalence import weights
from heirlog.validate.equivalence.algebra import Algebra
from heirlog.validate.equivalence.budget import Budget, GaveUp
from heirlog.validate.equivalence.terms import RING, Term
from heirlog.validate.equivalence.weights import Weight, Weights

MAX_SLOTS_HELD = 1 << 27
MAX_EXPANSION_STEPS = 400_000
_PRIME = 2_147_483_629
_LOWEST_EXPONENT = -1130
_MAX_FLAT_DEGREE = 32
_MAX_TWINS = 3
_STEPS_PER_TERM = 30
_EXPANDED = (*RING, "rotate")

Factor = tuple[int, int, tuple[int, ...]]
"""A term, rotated by a number of slots and by the values of some more terms."""
Product = tuple[Factor, ...]


@cache
def is_vector(type: str) -> bool:
    """Whether this is a tensor with one axis, of a known length, whose arithmetic is modeled."""
    shape = types.shape(type)
    numeric = types.element(type) in types.FLOAT_CODES or 0 < (types.integer_bits(type) or 0) <= 64
    return type.startswith("tensor<") and len(shape) == 1 and bool(shape[0]) and numeric


class Slots(Algebra):
    """`tables` has the elements of each constant vector that holds more than one number.

    `periods` says, by their numbers, after how many slots some arguments repeat themselves.
    """

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self.tables: dict[int, Array] = {}
        self.periods: dict[int, int] = {}
        self._draws = np.random.default_rng(0)
        self._samples: dict[int, Array] = {}
        self._twins: dict[tuple[str, int], list[int]] = defaultdict(list)
        self._degrees: dict[int, int] = {}
        self._slots_held = 0
        self._patience = MAX_EXPANSION_STEPS // 4

    def table(self, elements: Array, type: str) -> int:
        """The term of a vector of finite numbers."""
        return self.intern(Term("table", type, (), (elements.dtype.str, elements.tobytes())))

    def rotate(self, vector: int, shift: int) -> int:
        type = self.nodes[vector].type
        if shift not in self.numbers:
            return self.intern(Term("rotate", type, (vector, shift), 0))
        slots = self.numbers[shift] % _length(type)
        return self.intern(Term("rotate", type, (vector,), slots)) if slots else vector

    def equal(self, left: int, right: int) -> bool:
        type = self.nodes[left].type
        if left == right or not is_vector(type) or type != self.nodes[right].type:
            return super().equal(left, right)
        alike = np.array_equal(self._sample(left), self._sample(right))
        return alike and self._is_same(self.nodes[left], right, left)

    def _add(self, node: Term) -> int:
        if not is_vector(node.type):
            return super()._add(node)
        self._budget.spend(1)
        sample = self._sample_of(node)
        if node.name != "constant" and not sample.any():
            self.constant(0, node.type)
        twins = self._twins[node.type, hash(sample.tobytes())]
        for twin in twins[:_MAX_TWINS] if node.name in (*_EXPANDED, "table") else ():
            if self._is_same(node, twin):
                return twin
        term = self._append(node)
        twins.append(term)
        if node.name == "table":
            self.tables[term] = _elements(node)
        elif node.name != "rotate" or self.nodes[node.args[0]].name == "rotate":
            self._hold(term, sample)
        if node.name in ("mul", "rotate"):
            factors = node.args if node.name == "mul" else node.args[:1]
            self._degrees[term] = min(sum(self._degrees.get(arg, 1) for arg in factors), _MAX_FLAT_DEGREE + 1)
        return term

    def _hold(self, term: int, sample: Array) -> None:
        self._slots_held += sample.size
        if self._slots_held > MAX_SLOTS_HELD:
            raise GaveUp(f"its vectors hold more than the limit of {MAX_SLOTS_HELD} slots")
        self._samples[term] = sample.astype(np.uint32)

    def _sample(self, term: int) -> Array:
        held = self._samples.get(term)
        return self._sample_of(self.nodes[term]) if held is None else held.astype(np.int64)

    def _sample_of(self, node: Term) -> Array:
        """The fingerprint: modulo a prime for reals, and the low bits for integers."""
        length, bits = _length(node.type), types.integer_bits(node.type)
        modulus = 1 << min(bits, 31) if bits else _PRIME
        if node.name in RING:
            return np.asarray(getattr(operator, node.name)(*map(self._sample, node.args)) % modulus)
        if node.name == "rotate":
            return _rotated(self._sample(node.args[0]), (node.detail + 7919 * sum(node.args[1:])) % length)
        if node.name == "table":
            return _elements(node) % modulus if bits else _residues(_elements(node))
        if node.name == "constant":
            numerator, denominator = (node.detail, 1) if bits else node.detail
            if denominator % modulus:
                return np.full(length, numerator * pow(denominator, -1, modulus) % modulus)
        sample = np.resize(self._draws.integers(0, modulus, self.period(node)), length)
        return np.full(length, sample[0]) if node.name == "splat" else sample

    def _is_same(self, node: Term, other: int, term: int | None = None) -> bool:
        """Whether `node`, which may have a `term` already, is proved to be `other`."""
        difference = _Sum(self, node.type)
        difference.add([(other, 0, ())], (), -1)
        if term is not None:
            difference.add([(term, 0, ())], (), 1)
        elif node.name == "table":
            difference.add([], (), difference.weights.of(_elements(node)))
        else:
            for factors, sign in _parts(node, 0, (), _length(node.type)):
                difference.add(factors, (), sign)
        limit = _STEPS_PER_TERM * len(self.nodes) + (self._patience if term is None else MAX_EXPANSION_STEPS)
        vanishes = difference.vanishes(limit, self._budget)
        self._budget.spend(difference.steps)
        if difference.steps > limit:
            # The terms above these two are likely to be as hard, and few merges are needed.
            self._patience //= 8
        return vanishes

    def period(self, atom: Term) -> int:
        whole = self.nodes[atom.args[0]] if atom.name == "row" else atom
        return (whole.name == "argument" and self.periods.get(whole.detail)) or _length(atom.type)

    def is_flat(self, term: int) -> bool:
        """Whether `term` is a rotation, or a product that is short enough always to be written out."""
        return self.nodes[term].name == "rotate" or self._degrees.get(term, _MAX_FLAT_DEGREE + 1) <= _MAX_FLAT_DEGREE


class _Sum:
    """Monomials, filed under the highest term that is still to be expanded. Their other factors are atoms."""

    def __init__(self, terms: Slots, type: str) -> None:
        self.weights = Weights(types.integer_bits(type))
        self._terms, self._length = terms, _length(type)
        self._monomials: dict[int, dict[tuple[Product, Product], Weight]] = {}
        self._highest: list[int] = []
        self.steps = 0

    def add(self, factors: Iterable[Factor], atoms: Product, weight: Weight) -> None:
        terms, multiply = self._terms, self.weights.multiply
        pending, kept, found = list(factors), [], []
        for factor in pending:
            term, slots, shifts = factor
            node = terms.nodes[term]
            if term in terms.numbers:
                weight = multiply(weight, terms.numbers[term])
            elif term in terms.tables and not shifts:
                weight = multiply(weight, self.weights.of(_rotated(terms.tables[term], slots)))
            elif terms.is_flat(term):
                pending += _parts(node, slots, shifts, self._length)[0][0]
            elif node.name in RING:
                kept.append(factor)
            else:
                found.append((term, 0, ()) if node.name == "splat" else (term, slots % terms.period(node), shifts))
        self.steps += 1 + (len(pending) + len(atoms)) // 4 + weights.cost(weight)
        key = tuple(sorted(kept, reverse=True)), tuple(sorted([*atoms, *found])) if found else atoms
        lead = key[0][0][0] if kept else -1
        if lead not in self._monomials:
            self._monomials[lead] = {}
            heapq.heappush(self._highest, -lead)
        monomials = self._monomials[lead]
        weight = multiply(weight, 1)
        monomials[key] = self.weights.add(monomials[key], weight) if key in monomials else weight

    def vanishes(self, limit: int, budget: Budget) -> bool:
        """Whether the sum is zero. False also where that takes more than `limit` steps to see."""
        while self._highest:
            lead = -heapq.heappop(self._highest)
            budget.seconds_left()
            for (factors, atoms), weight in self._monomials.pop(lead).items():
                if weights.is_zero(weight):
                    continue
                if lead < 0 or self.steps > limit:
                    return False
                _, slots, shifts = factors[0]
                for parts, sign in _parts(self._terms.nodes[lead], slots, shifts, self._length):
                    self.add([*parts, *factors[1:]], atoms, self.weights.multiply(weight, sign))
        return True


def _parts(node: Term, slots: int, shifts: tuple[int, ...], length: int) -> list[tuple[list[Factor], int]]:
    """One step of expansion of a rotated node: products, each with its sign."""
    if node.name == "rotate":
        return [([(node.args[0], (slots + node.detail) % length, tuple(sorted(shifts + node.args[1:])))], 1)]
    left, right = ((arg, slots, shifts) for arg in node.args)
    return [([left, right], 1)] if node.name == "mul" else [([left], 1), ([right], 1 if node.name == "add" else -1)]


def _length(type: str) -> int:
    return types.shape(type)[0] or 0


def _rotated(vector: Array, slots: int) -> Array:
    return np.concatenate((vector[slots:], vector[:slots])) if slots else vector


def _elements(table: Term) -> Array:
    return np.frombuffer(table.detail[1], table.detail[0])


def _residues(reals: Array) -> Array:
    fractions, exponents = np.frexp(reals.astype(np.float64))
    mantissas = np.ldexp(fractions, 53).astype(np.int64)
    return np.asarray(mantissas % _PRIME * _powers_of_two()[exponents - 53 - _LOWEST_EXPONENT] % _PRIME)


@cache
def _powers_of_two() -> Array:
    return np.array([pow(2, exponent, _PRIME) for exponent in range(_LOWEST_EXPONENT, 1024)])

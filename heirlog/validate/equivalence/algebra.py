"""Terms that are merged whenever they are the same polynomial in the terms below them.

Each term has a fingerprint: its value modulo a prime, with a random number for each term that is no arithmetic.
A fingerprint only proposes a merge. The proof is an exact expansion of the difference, over the rationals for
floats and modulo 2^n for integers. It stays local, since everything below the two terms is merged already.
"""

import heapq
import random
from collections import defaultdict
from fractions import Fraction

from heirlog.ir import types
from heirlog.validate.equivalence.budget import Budget
from heirlog.validate.equivalence.terms import RING, Number, Term, Terms, is_dynamic

_PRIME = (1 << 61) - 1
_EXPANSION_STEPS = 100_000

Monomial = tuple[int, ...]
"""The factors of a product, highest term first."""


class Algebra(Terms):
    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget = budget
        self._random = random.Random(0)
        self._fingerprints: list[int] = []
        self._by_fingerprint: dict[tuple[str, int], int] = {}

    def _add(self, node: Term) -> int:
        fingerprint = self._fingerprint(node)
        if fingerprint == 0 and node.name != "constant":
            self.constant(0, node.type)
        twin = self._by_fingerprint.get((node.type, fingerprint))
        if twin is not None and self._is_arithmetic(node):
            if self._vanishes(node.type, [*self._expand(node), ((twin,), -1)]):
                return twin
            # Otherwise each pair of terms above these two would fail in the same slow way.
            fingerprint = self._random.randrange(_PRIME)
        term = self._append(node, fingerprint)
        self._by_fingerprint.setdefault((node.type, fingerprint), term)
        return term

    def _append(self, node: Term, fingerprint: int | None = None) -> int:
        """A new term, merged with no other."""
        self._fingerprints.append(self._random.randrange(_PRIME) if fingerprint is None else fingerprint)
        return super()._add(node)

    def equal(self, left: int, right: int) -> bool:
        """Whether two terms of one type are the same polynomial, which may take wrapping round to see."""
        type = self.nodes[left].type
        return left == right or (
            type == self.nodes[right].type and self._vanishes(type, [((left,), 1), ((right,), -1)])
        )

    @staticmethod
    def _is_arithmetic(node: Term) -> bool:
        if node.name != "select":
            return node.name in RING
        return bool(types.integer_bits(node.type) or types.is_float(node.type)) and not is_dynamic(node.type)

    def _fingerprint(self, node: Term) -> int:
        if node.name == "constant":
            numerator, denominator = node.detail if isinstance(node.detail, tuple) else (node.detail, 1)
            if denominator % _PRIME:
                return int(numerator * pow(denominator, -1, _PRIME) % _PRIME)
        if not self._is_arithmetic(node):
            return self._random.randrange(_PRIME)
        first, second, *rest = [self._fingerprints[arg] for arg in node.args]
        if rest:
            return (first * (second - rest[0]) + rest[0]) % _PRIME
        return (first * second if node.name == "mul" else first + second * (1 if node.name == "add" else -1)) % _PRIME

    @staticmethod
    def _expand(node: Term) -> list[tuple[Monomial, Number]]:
        """One step of expansion. In a selection, the condition stands for 0 or 1."""
        if node.name == "select":
            condition, chosen, other = node.args
            return [((condition, chosen), 1), ((condition, other), -1), ((other,), 1)]
        if node.name == "mul":
            return [(node.args, 1)]
        return [(node.args[:1], 1), (node.args[1:], 1 if node.name == "add" else -1)]

    def _vanishes(self, type: str, products: list[tuple[Monomial, Number]]) -> bool:
        """Whether a sum is zero. The highest term is expanded first: if it cannot be, nothing can cancel it."""
        modulus = 1 << bits if (bits := types.integer_bits(type)) else 0
        sums: dict[int, dict[Monomial, Number]] = defaultdict(dict)
        highest: list[int] = []

        def add(factors: Monomial, coefficient: Number) -> None:
            kept = []
            for factor in factors:
                if factor in self.numbers:
                    coefficient *= self.numbers[factor]
                else:
                    kept.append(factor)
            monomial = tuple(sorted(kept, reverse=True))
            lead = monomial[0] if monomial else -1
            if lead not in sums:
                heapq.heappush(highest, -lead)
            total = sums[lead].get(monomial, 0) + coefficient
            sums[lead][monomial] = total % modulus if modulus else total

        for factors, coefficient in products:
            add(factors, coefficient)
        steps = _EXPANSION_STEPS + 10 * len(self.nodes)
        while highest:
            lead = -heapq.heappop(highest)
            live = [(monomial, coefficient) for monomial, coefficient in sums.pop(lead).items() if coefficient]
            if not live:
                continue
            node = self.nodes[lead]
            steps -= sum(1 + len(monomial) // 8 + _words(coefficient) for monomial, coefficient in live)
            if lead < 0 or steps < 0 or node.type != type or not self._is_arithmetic(node):
                return False
            self._budget.seconds_left()
            for factors, sign in self._expand(node):
                for monomial, coefficient in live:
                    add(factors + monomial[1:], coefficient * sign)
        return True


def _words(number: Number) -> int:
    """The cost of a long number, which repeated squaring of a constant would otherwise grow without limit."""
    bits = number.numerator.bit_length() + (number.denominator.bit_length() if isinstance(number, Fraction) else 0)
    return bits >> 9

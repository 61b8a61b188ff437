"""Ways to evaluate a polynomial. Each takes a baby step, and works in every basis."""

from collections.abc import Mapping
from typing import NamedTuple

from heirlog.polynomials.circuit import ONE, Circuit, Sum, added, by_adding, negated

Coefficients = Mapping[int, float]


class Family(NamedTuple):
    """Basis polynomials P_k of the node `variable`, which is P_1.

    With no `weight` they are its powers. Otherwise P_(a+b) = 2 P_a P_b - weight^b P_(a-b) for a >= b: weight 1 gives
    Chebyshev's T_k(y), and weight h^2 gives h^k T_k(u / h), which needs no multiplication to scale its variable.
    """

    variable: int
    weight: float | None


def least_depth(degree: int) -> int:
    """The depth of the basis polynomial of this degree: ceil(log2(degree))."""
    return max(degree - 1, 0).bit_length()


class Powers:
    """Builds the members of a family that one evaluation needs, starting from those in `made`.

    If `shallow`, each is made at its least depth. Otherwise depth is given up to save a product.
    """

    def __init__(self, circuit: Circuit, family: Family, made: Mapping[int, int], shallow: bool) -> None:
        self.circuit, self.family, self.shallow = circuit, family, shallow
        self.weight = family.weight
        self.base = circuit.depths[family.variable]
        self.made = {0: ONE, 1: family.variable}
        self.made |= {k: node for k, node in made.items() if not shallow or self._depth(node) <= least_depth(k)}

    def _depth(self, node: int) -> int:
        return self.circuit.depths[node] - self.base

    def __getitem__(self, k: int) -> int:
        if k not in self.made:
            high = self._larger_factor(k)
            low = k - high
            product = self.circuit.step("mul", self[low], self[high])
            if self.weight is not None:
                product = self.circuit.node({product: 2, self[high - low]: -(self.weight**low)})
            self.made[k] = product
        return self.made[k]

    def _larger_factor(self, k: int) -> int:
        made = self.made
        ready = [
            (max(self._depth(made[high]), self._depth(made[k - high])), high)
            for high in made
            if high < k <= 2 * high and k - high in made and (self.weight is None or 2 * high - k in made)
        ]
        if ready and (not self.shallow or min(ready)[0] < least_depth(k)):
            return min(ready)[1]
        return 1 << least_depth(k) - 1

    def combination(self, coefficients: Coefficients) -> Sum:
        return added(*({self[k]: coefficients[k]} for k in sorted(coefficients)))


def _divide(coefficients: Coefficients, giant: int, weight: float | None) -> tuple[Coefficients, Coefficients]:
    """The quotient and remainder by P_giant. With a weight, the degree may be at most twice `giant`."""
    quotient = {k - giant: c for k, c in coefficients.items() if k >= giant}
    remainder = {k: c for k, c in coefficients.items() if k < giant}
    if weight is None:
        return quotient, remainder
    reflected = {giant - k: -c * weight**k for k, c in quotient.items() if k}
    return {k: 2 * c if k else c for k, c in quotient.items()}, added(remainder, reflected)


def _giant_step(degree: int, baby: int) -> int:
    """The last doubling of `baby` that is below `degree`."""
    return baby << least_depth(-(-degree // baby)) - 1


def tree(powers: Powers, coefficients: Coefficients, baby: int, depth: int) -> Sum:
    """Baby-step giant-step within `depth` levels of the variable, which is always met if the degree is below 2^depth.

    A block of at most the degree `baby` is a sum of multiples of basis polynomials. Where that would be a level too
    deep the block is split further, which moves its coefficients onto shallower factors.
    """
    degree = max(coefficients, default=0)
    fits = all(least_depth(k) + (not by_adding(c)) <= depth for k, c in coefficients.items() if k)
    if degree <= 1 or (degree <= baby and fits):
        return powers.combination(coefficients)
    giant = _giant_step(degree, baby) if degree > baby else degree
    if least_depth(giant) >= depth or least_depth(degree - giant + 1) >= depth:
        giant = 1 << least_depth(degree) - 1
    quotient, remainder = _divide(coefficients, giant, powers.weight)
    low = tree(powers, remainder, baby, depth)
    return added(low, powers.circuit.times(tree(powers, quotient, baby, depth - 1), powers[giant]))


def rescaling_tree(powers: Powers, coefficients: Coefficients, baby: int, depth: int, radius: float, block: int) -> Sum:
    """`tree` for a Chebyshev series in u / radius, given the family of u with weight radius^2.

    Only blocks up to the degree `block`, which is 2^k - 1, use that family. T_block is made from it in k levels, and
    the giant steps are its doublings. So a degree up to block * 2^i takes k + i levels, none of them for scaling u.
    """
    circuit = powers.circuit

    def giant_step(giant: int) -> int:
        if giant == block:
            return circuit.node(split({block: 1}, least_depth(block)))
        half = giant_step(giant // 2)
        return circuit.node({circuit.step("mul", half, half): 2, ONE: -1})

    def split(part: Coefficients, levels: int) -> Sum:
        degree = max(part, default=0)
        if degree <= block:
            return tree(powers, {k: c / radius**k for k, c in part.items()}, baby, levels)
        giant = _giant_step(degree, block)
        quotient, remainder = _divide(part, giant, 1)
        return added(split(remainder, levels), circuit.times(split(quotient, levels - 1), giant_step(giant)))

    return split(coefficients, depth)


def chain(powers: Powers, coefficients: Coefficients, baby: int) -> Sum:
    """Paterson-Stockmeyer: Horner's or Clenshaw's rule in P_baby, whose coefficients are blocks of lower degree.

    A baby step of 1 gives those rules themselves. The family's weight must be None or 1.
    """
    circuit, degree = powers.circuit, max(coefficients, default=0)
    if degree <= baby:
        return powers.combination(coefficients)
    blocks: dict[int, Coefficients] = {}
    # P_baby is at hand, so the leading block may reach its degree.
    top = degree if baby == 1 else (degree - 1) // baby
    while coefficients and top:
        blocks[top], coefficients = _divide(coefficients, top * baby, powers.weight)
        top = min(top - 1, max(coefficients, default=0) // baby)
    blocks[0] = coefficients
    for k in sorted({k for block in blocks.values() for k in block}):
        powers[k]  # made in rising order, each finds its factors ready
    sums = {index: powers.combination(block) for index, block in blocks.items()}
    total: Sum = {}
    if powers.weight is None:
        above = max(sums)
        for index, block in sums.items():
            total, above = added(circuit.times(total, powers[(above - index) * baby]), block), index
        return total
    later: Sum = {}
    twice = circuit.node({powers[baby]: 2})
    for index in range(max(sums), 0, -1):
        total, later = circuit.settled(added(circuit.times(total, twice), negated(later), sums.get(index, {}))), total
    return added(circuit.times(total, powers[baby]), negated(later), sums[0])

"""What a symbolic execution knows of conditions, and what it does with each loop."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from heirlog.ir.core import Op
from heirlog.validate.equivalence.terms import Terms

MAX_PEELED = 3
_MAX_GROUP = 1024


class LoopBounds(NamedTuple):
    """The terms that control a counted loop. `less` is its comparison, `slt` or `ult`."""

    lower: int
    upper: int
    step: int
    less: str


class Control:
    """Knows constants only. It unrolls the loops that are not in `rolled` or inside one; none if that is None."""

    def __init__(self, terms: Terms, rolled: Collection[Op] | None) -> None:
        self.terms = terms
        self._rolled = rolled

    def unrolls(self, loop: Op, inside_rolled: bool) -> bool:
        return self._rolled is not None and loop not in self._rolled and not inside_rolled

    def keeps(self, rest: LoopBounds) -> bool:
        """Whether to stop unrolling, and keep the remaining trips as a loop."""
        return False

    def grouping(self, bounds: LoopBounds) -> LoopBounds | None:
        """The bounds of a loop that runs the first trips of this one several at a time, if it is to be split so."""
        return None

    def wants(self, loop: int) -> bool:
        """Whether a rolled loop with this term is to stay in its shape, rather than lose its first trip or test."""
        return True

    def second_counts(self, bounds: LoopBounds) -> Iterator[int]:
        """Terms that a loop over all trips but the first may count from, given that there is a first."""
        return iter(())

    def known(self, condition: int) -> bool | None:
        """Whether `condition` holds, if that is settled already."""
        number = self.terms.numbers.get(condition)
        return None if number is None else bool(number)

    def choose(self, condition: int) -> bool | None:
        """Whether `condition` holds, if that is settled or the cases can be taken one at a time."""
        return self.known(condition)

    def require(self, condition: int) -> bool | None:
        """Whether `condition` holds, given that the program fails if it does not."""
        return self.known(condition)

    def continues(self, loop: Op, condition: int, trips: int) -> bool | None:
        """Whether `loop` runs again after `trips` trips."""
        return self.known(condition)

    def counter(self, term: int) -> int:
        """A term for the same number as this loop counter."""
        return term


class Unroller(Control):
    """Also unrolls a constant loop inside one that has to stay rolled, unless that one is in `rolled`."""

    def unrolls(self, loop: Op, inside_rolled: bool) -> bool:
        return all(super(Unroller, self).unrolls(op, False) for op in (loop, *loop.ancestors()))


class Mirror(Control):
    """Peels, rotates, groups or unrolls the trips of each loop, towards the `wanted` loops of the other program.

    Each of these keeps the trips and their order for any bounds, so the proof needs no limit on their number.
    `loops` are the terms of those loops. `same` proves two terms equal wherever some conditions hold.
    """

    def __init__(
        self,
        terms: Terms,
        wanted: Collection[LoopBounds],
        loops: Collection[int],
        same: Callable[[Mapping[int, bool], int, int], bool],
    ) -> None:
        super().__init__(terms, None)
        self._wanted, self._loops, self._same = wanted, loops, same
        self._starting: dict[tuple[int, str], list[LoopBounds]] = defaultdict(list)
        for bounds in sorted(wanted):
            self._starting[bounds.lower, bounds.less].append(bounds)

    def unrolls(self, loop: Op, inside_rolled: bool) -> bool:
        return loop.name != "scf.while"

    def keeps(self, rest: LoopBounds) -> bool:
        return rest in self._wanted

    def wants(self, loop: int) -> bool:
        return loop in self._loops

    def second_counts(self, bounds: LoopBounds) -> Iterator[int]:
        terms, (lower, upper, step, less) = self.terms, bounds
        type = terms.nodes[lower].type
        entered = [terms.apply(less, "i1", *pair) for pair in ((lower, upper), (terms.constant(0, type), step))]
        more = terms.apply("ult", "i1", step, terms.apply("sub", type, upper, lower))
        starts = {start for start, *rest in self._wanted if start != lower and rest == [upper, step, less]}
        following = terms.apply("add", type, lower, step)
        if following in terms.numbers and any(start in terms.numbers for start in starts):
            starts = {following}
        for start in sorted(starts):
            if self._same(dict.fromkeys(entered, True), terms.apply(less, "i1", start, upper), more) and self._same(
                dict.fromkeys([*entered, more], True), start, following
            ):
                yield start

    def grouping(self, bounds: LoopBounds) -> LoopBounds | None:
        step = self.terms.numbers.get(bounds.step, 0)
        for grouped in self._starting[bounds.lower, bounds.less] if step > 0 and bounds not in self._wanted else ():
            stride = self.terms.numbers.get(grouped.step, 0)
            if step < stride <= step * _MAX_GROUP and stride % step == 0 and self._ends_whole(bounds, grouped):
                return grouped
        return None

    def _ends_whole(self, bounds: LoopBounds, grouped: LoopBounds) -> bool:
        """Whether `grouped` ends after the last whole group. Read without sign, the span cannot overflow."""
        terms, (lower, upper, step, less) = self.terms, bounds
        type, numbers = terms.nodes[lower].type, terms.numbers
        top = terms.apply(f"max{less[0]}i", type, lower, upper)
        span = terms.apply("sub", type, top, lower)
        length = numbers.get(span, -1)
        if length >= 0 and grouped.upper == upper and -length % numbers[grouped.step] < numbers[step]:
            return True
        end = terms.apply("sub", type, top, terms.apply("remui", type, span, grouped.step))
        return end == grouped.upper or (end not in numbers and self._same({}, end, grouped.upper))

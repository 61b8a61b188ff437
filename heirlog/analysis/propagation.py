"""The one propagation of noise: bounds on every history, for one choice of parameters."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from heirlog.analysis.histories import History, Repeat
from heirlog.analysis.noise_bounds import SUMS, UNKNOWN, Bounds

LARGEST = Decimal(2) ** 4000
"""Bounds stop here, past every secure modulus, so that loops come to rest."""
_SPARE_STEPS, _STEPS_PER_HISTORY, _MOST_EXACT_TRIPS = 300_000, 30, 8
_Carried = list[Decimal]


class Propagation:
    """`worst` has the largest bound of each history. The other findings are places too.

    A budget is used up at `exhausting`, and nothing restores it at `spent`. The bound ceases to be known at `losing`.
    `growing` has the first place of each loop whose last trip still raised a bound.
    """

    def __init__(self, histories: Sequence[History], repeats: Mapping[int, Repeat], bounds: Bounds) -> None:
        self._histories, self._repeats, self._bounds = histories, repeats, bounds
        self._fresh, self._matching = bounds.fresh(), bounds.scale_matching()
        self._capacities = [bounds.capacity(level) for level in range(bounds.top + 1)]
        self._ceiling = max(LARGEST, *self._capacities)
        self._now, self.worst = [Decimal()] * len(histories), [Decimal()] * len(histories)
        self.exhausting, self.losing, self.growing = dict[int, None](), dict[int, None](), dict[int, None]()
        self.spent: set[int] = set()
        self._steps, self._recording = _SPARE_STEPS + _STEPS_PER_HISTORY * len(histories), True
        self._follow(0, len(histories))

    def _follow(self, place: int, stop: int) -> None:
        self._steps -= stop - place
        while place < stop:
            if place in self._repeats:
                self._repeat(self._repeats[place])
                place = self._repeats[place].span.stop
            else:
                self._now[place] = self._bound(place)
                place += 1

    def _bound(self, place: int) -> Decimal:
        role, operands, level, degree, drop, squared, adjusted = self._histories[place]
        given = [self._now[operand] for operand in operands]
        if role == "conceal" or (role == "move" and not given):
            bound = max([self._fresh, *given])
        else:
            bound = self._bounds.after(role, given, level, degree, not squared)
        if bound != UNKNOWN:
            bound = min(bound * self._matching if adjusted and role in SUMS else bound, self._ceiling)
        if not self._recording:
            return bound
        self.worst[place] = max(bound, self.worst[place])
        if bound == UNKNOWN:
            self.losing |= {} if UNKNOWN in given else {place: None}
        elif not self.spent.isdisjoint(operands):
            self.spent.add(place)
        elif bound >= self._capacities[level - drop] and role not in ("move", "conceal"):
            self.exhausting[place] = None
            self.spent.add(place)
        return bound

    def _trip(self, loop: Repeat, carried: _Carried) -> _Carried:
        for place, bound, end in zip(loop.span, carried, loop.ends, strict=False):
            self._now[place] = bound
            if self._recording:
                self.worst[place] = max(bound, self.worst[place])
                self.spent |= set() if self.spent.isdisjoint((end, *self._histories[place].operands)) else {place}
        self._follow(loop.span.start + len(carried), loop.span.stop)
        return [self._now[end] for end in loop.ends]

    def _repeat(self, loop: Repeat) -> None:
        """A long loop gets bounds that hold after any number of trips up to its own, since those can only rise."""
        state = [self._now[self._histories[place].operands[0]] for place in loop.span[: len(loop.ends)]]
        for done in range(1, loop.trips + 1):
            if self._steps < 0:
                self._trip(loop, [UNKNOWN] * len(state))
                self.losing |= {} if UNKNOWN in state else {loop.span.start: None}
                return
            previous, state = state, self._trip(loop, state)
            if loop.trips > _MOST_EXACT_TRIPS:
                state = list(map(max, state, previous))
            if state == previous:
                return
            due = done & (done - 1) == 0 and done > 1 and loop.trips > max(done + 4, _MOST_EXACT_TRIPS)
            if due and (last := self._leap(loop, state, loop.trips - done - 1)):
                self._trip(loop, last)
                break
        self.growing[loop.span.start] = None

    def _leap(self, loop: Repeat, state: _Carried, trips: int) -> _Carried | None:
        """Bounds that hold this many trips later, if they grow about linearly.

        The formulas are monotone, and convex along a rising line. So a slope that the body keeps to at both ends
        of the line is one that it keeps to all the way.
        """

        def growth(start: _Carried) -> _Carried:
            pairs = zip(start, self._trip(loop, start), strict=True)
            return [new - old if new > old else Decimal() for old, new in pairs]

        recording, self._recording = self._recording, False
        slope, leap = growth(state), None
        for _ in range(3):
            slope = [rise * Decimal("1.001") for rise in slope]
            end = [bound + trips * rise for bound, rise in zip(state, slope, strict=True)]
            rises = growth(end)
            # The formulas stop being convex at the ceiling, so single trips must find that place.
            if UNKNOWN in slope or self._ceiling in self._now[loop.span.start : loop.span.stop]:
                break
            if all(rise <= allowed for rise, allowed in zip(rises, slope, strict=True)):
                leap = end
                break
            slope = list(map(max, slope, rises))
        self._recording = recording
        return leap

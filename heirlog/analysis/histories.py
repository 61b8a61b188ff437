"""How each ciphertext comes about, as plain data on which noise and scales can be followed for many parameters."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from heirlog.analysis import walker
from heirlog.analysis.relations import Analysis
from heirlog.analysis.walker import Handed, Trip, Walker
from heirlog.ir.core import Block, Op, Value

RELATIONS = (*walker.RELATIONS, "ciphertext_op", "kernel_op", "high_degree", "secret_control")


class History(NamedTuple):
    """An op on earlier histories, at its operands' `level` and `degree`. With no operands, a fresh ciphertext.

    A `move` is any one of its operands, and a `conceal` may also be fresh. The result is `drop` levels lower.
    `squared` says that the operand is a CKKS product before its rescale, and `adjusted` that its scale was adjusted.
    """

    role: str
    operands: tuple[int, ...]
    level: int
    degree: int
    drop: int = 0
    squared: bool = False
    adjusted: bool = False


class Repeat(NamedTuple):
    """The histories of `span` are one trip of a loop. The first are what it carries, and `ends` their next."""

    span: range
    ends: tuple[int, ...]
    trips: int


class Historian(Walker[int | None]):
    """An item is a place in `histories`, or None for a public value. Ciphertexts with one history share it.

    `places` are those that each value has had, and `makers` the ops that made each. `repeats` are by their first place,
    which is `assumed` if the trip count is not known.
    """

    blank = None

    def __init__(self, analysis: Analysis, level: Callable[[Value], int], assumed_trips: int) -> None:
        analysis.need(*RELATIONS)
        self.roles: dict[Op, str] = analysis.mapping("ciphertext_op") | analysis.mapping("kernel_op")
        self.secret_control: set[Op] = analysis.members("secret_control")
        super().__init__(analysis, self.roles)
        self.stepwise.update(self.bodies)
        self.level, self._assumed_trips = level, assumed_trips
        self.degrees: dict[Value, int] = analysis.mapping("high_degree")
        self.histories: list[History] = []
        self.repeats: dict[int, Repeat] = {}
        self.assumed: set[int] = set()
        self.makers: dict[int, dict[Op, None]] = defaultdict(dict)
        self.places: dict[Value, set[int]] = defaultdict(set)
        self._shared: dict[History, int] = {}

    def add(self, history: History, maker: Op | None = None, shared: bool = True) -> int:
        place = self._shared.setdefault(history, len(self.histories)) if shared else len(self.histories)
        if place == len(self.histories):
            self.histories.append(history)
        if maker:
            self.makers[place][maker] = None
        return place

    def place(self, value: Value, item: int | None) -> int:
        """A public value that stands where a secret may is fresh, since something encrypts it."""
        return self.add(History("move", (), self.level(value), 1)) if item is None else item

    def write(self, value: Value, item: int | None) -> None:
        if value in self.secret:
            self.items[value] = place = self.place(value, item)
            self.places[value].add(place)

    def history(self, op: Op, sources: Sequence[Value]) -> History:
        role, operands = self.roles[op], tuple(self.place(value, self.read(value)) for value in sources)
        last = self.level(op.results[0])
        level = last if role in ("level_reduce", "bootstrap") else self.level(sources[0])
        return History(role, operands, level, max(self.degrees.get(value, 1) for value in sources), level - last)

    def apply(self, op: Op) -> None:
        if not self.secret.isdisjoint(op.results):
            sources = [value for value in op.operands if value in self.secret]
            history = self.history(op, sources) if sources else History("opaque", (), self.level(op.results[0]), 1)
            same = history.role in ("move", "conceal") and len(set(history.operands)) == 1
            place = history.operands[0] if same else self.add(history, op)
            for value in op.results:
                self.write(value, place)

    def join(self, first: int | None, second: int | None) -> int | None:
        if first == second:
            return first
        places = tuple(sorted(place for place in (first, second) if place is not None))
        before = self.histories[places[0]]
        return self.add(History("move" if places[1:] else "conceal", places, before.level - before.drop, 1))

    def enter(self, op: Op) -> Handed[int | None]:
        return [(None, place) for place in self.call(op, ())] if op in self.secret_control else super().enter(op)

    def call(self, op: Op, arguments: Sequence[int | None]) -> Sequence[int | None]:
        """Nothing is known of what is not followed."""
        secret = [value for value in (*op.results, *op.operands) if value in self.secret]
        lost = self.add(History("opaque", (), self.level(secret[0]), 1), op, shared=False) if secret else None
        return [lost] * len(op.results)

    def function(self, body: Block) -> None:
        if body in self.entries:
            self.block(body)

    def matters(self, block: Block) -> bool:
        return block.parent in self.secret_control or super().matters(block)

    def loop(
        self, op: Op, inits: Mapping[Value, int | None], trip: Trip[int | None], trips: int | None
    ) -> Mapping[Value, int | None]:
        def apart(value: Value, *places: int) -> int:
            return self.add(History("move", places, self.level(value), 1), op, shared=False)

        given = {value: self.place(value, item) for value, item in inits.items()}
        start, carried = len(self.histories), {value: apart(value, place) for value, place in given.items()}
        ends = {value: self.place(value, item) for value, item in trip(carried).items()}
        if carried:
            span = range(start, len(self.histories))
            self.repeats[start] = Repeat(span, tuple(ends.values()), trips or self._assumed_trips)
            self.assumed |= set() if trips else {start}
        return {value: apart(value, end, end if trips else given[value]) for value, end in ends.items()}

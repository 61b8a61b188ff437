"""Symbolic execution: the terms of what a function returns and does."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import chain, count
from typing import NamedTuple

from heirlog.ir import attributes, types
from heirlog.ir.core import Block, Op, Value
from heirlog.validate.equivalence import operations
from heirlog.validate.equivalence.budget import Budget, GaveUp
from heirlog.validate.equivalence.controls import MAX_PEELED, Control, LoopBounds
from heirlog.validate.equivalence.programs import TRANSPARENT, Comparand, Key
from heirlog.validate.equivalence.terms import STATE, Term

Handler = Callable[[Op, list[int]], Sequence[int]]
Way = Callable[[], Sequence[int]]
_MAX_WHILE_TRIPS = 10_000


class Hazard(NamedTuple):
    """`op` may fail or never end, as `term` settles. It runs where the conditions `guards` all hold."""

    op: Op
    term: int
    guards: frozenset[int]


class Behaviour(NamedTuple):
    """`state` is the side effects in order. Of the rolled loops, `loops` has the outermost, `bounds` the counted,
    and `terms` all."""

    results: list[int]
    state: int
    hazards: list[Hazard]
    loops: dict[Op, int]
    bounds: set[LoopBounds]
    terms: set[int]


class SymbolicExecution:
    """Runs one function. A call of a function in `shared` stays a call, since that pair is compared on its own.

    A loop that is not unrolled becomes one term that holds its body. A branch that is not settled becomes selections.
    """

    def __init__(self, program: Comparand, shared: Collection[Key], control: Control, budget: Budget) -> None:
        self._program, self._shared, self._control, self._budget = program, shared, control, budget
        self._terms = control.terms
        self._values: dict[Value, int] = {}
        self._builders: dict[Op, operations.Builder] = {}
        self._state = self._terms.intern(Term("start", STATE))
        self._hazards: list[Hazard] = []
        self._loops: dict[Op, int] = {}
        self._bounds: set[LoopBounds] = set()
        self._finished: list[int] = []
        self._guards: frozenset[int] = frozenset()
        self._depth = 0
        self._inlined: list[Op] = []
        self._handlers: dict[str, Handler] = {
            name: lambda op, args: args for name, kind in program.kinds.items() if kind in TRANSPARENT
        }
        self._handlers |= {
            "secret.generic": lambda op, args: self._block(op.regions[0], args),
            "scf.if": lambda op, args: self._branch(op, args[0]),
            "affine.if": self._affine_if,
            "scf.for": self._scf_for,
            "affine.for": self._affine_for,
            "scf.while": self._while,
            "func.call": self._call,
        }

    def run(self, function: Op) -> Behaviour:
        body = function.regions[0]
        arguments = [self._terms.argument(_type(v), index) for index, v in enumerate(body.args)]
        results = self._block(body, arguments)
        return Behaviour(results, self._state, self._hazards, self._loops, self._bounds, set(self._finished))

    def effects(self, ops: Sequence[Op]) -> tuple[int, ...]:
        """The terms of ops that stand outside any function."""
        self._run(ops)
        return self._state, *(self._values[value] for op in ops for value in op.results)

    def _block(self, block: Block, arguments: Sequence[int]) -> list[int]:
        if not block.ops:
            return []
        self._values.update(zip(block.args, arguments, strict=True))
        self._run(block.ops[:-1])
        return self._operands(block.ops[-1])

    def _unmodeled_block(self, block: Block, arguments: Sequence[int]) -> list[int]:
        """Its last op is an effect like any other."""
        self._values.update(zip(block.args, arguments, strict=True))
        self._run(block.ops)
        return []

    def _operands(self, op: Op) -> list[int]:
        try:
            return [self._values[value] for value in op.operands]
        except KeyError:
            raise GaveUp(f"{op.name} reads a value that is defined after it or outside its function") from None

    def _run(self, ops: Sequence[Op]) -> None:
        self._budget.spend(len(ops) + 1)
        values, handlers = self._values, self._handlers
        for number, op in enumerate(ops, 1):
            if not number % 256:
                self._budget.seconds_left()
            args = self._operands(op)
            if op.name in handlers:
                values.update(zip(op.results, handlers[op.name](op, args), strict=True))
                continue
            build = self._builders.get(op)
            if build is None:
                if not self._program.is_pure(op):
                    values.update(zip(op.results, self._effect(op, args), strict=True))
                    continue
                build = self._builders[op] = self._builder(op)
            values[op.results[0]] = build(*args)

    def _builder(self, op: Op) -> operations.Builder:
        build = operations.builder(self._terms, self._program, op)
        if op.name == "arith.select":
            return partial(self._select, build)
        return partial(self._risk, op, build) if operations.can_fail(op) else build

    def _select(self, build: operations.Builder, condition: int, chosen: int, other: int) -> int:
        known = self._control.known(condition) if self._terms.nodes[condition].type == "i1" else None
        return build(condition, chosen, other) if known is None else chosen if known else other

    def _risk(self, op: Op, build: operations.Builder, *args: int) -> int:
        if (term := operations.hazard(self._terms, self._program, op, args)) is not None:
            self._hazards.append(Hazard(op, term, self._guards))
        return build(*args)

    def _results(self, op: Op, term: int) -> list[int]:
        return [self._terms.intern(Term("result", _type(v), (term,), index)) for index, v in enumerate(op.results)]

    def _effect(self, op: Op, args: list[int]) -> list[int]:
        """An op that may do anything with its operands, with its regions and with what earlier effects left."""
        start, first = self._state, len(self._hazards)
        bodies = [self._roll(region, self._unmodeled_block) for region in op.regions]
        written = [[value.type for value in values] for values in (op.operands, op.results)]
        written += [[value.type for value in region.args] for region in op.regions]
        detail = (op.name, self._program.settings(op), tuple(map(tuple, written)), self._depth)
        self._state = self._terms.close(Term("effect", STATE, (start, *args, *bodies), detail), self._depth)
        self._confine(first, self._state, self._state)
        return self._results(op, self._state)

    def _call(self, op: Op, args: list[int]) -> Sequence[int]:
        function = self._program.callees[op]
        key = self._program.keys.get(function)
        if key not in self._shared and function.regions[0].ops:
            if function in self._inlined:
                raise GaveUp(f"@{attributes.symbol_name(function)} recurses, and the other file lacks it")
            self._inlined.append(function)
            results = self._block(function.regions[0], args)
            self._inlined.pop()
            return results
        if self._program.has_effects(function):
            detail = key, tuple(value.type for value in op.operands if key not in self._shared)
            term = self._state = self._terms.intern(Term("call", STATE, (self._state, *args), detail))
        else:
            term = self._terms.intern(Term("call", "", tuple(args), key))
            self._hazards.append(Hazard(op, term, self._guards))
        return self._results(op, term)

    def _affine_if(self, op: Op, args: list[int]) -> list[int]:
        return self._branch(op, operations.membership(self._terms, self._program.text(op.props["condition"]), args))

    def _branch(self, op: Op, condition: int) -> list[int]:
        splits = not self._depth and self._program.may_loop(op)
        taken = self._control.choose(condition) if splits else self._control.known(condition)
        if taken is not None:
            return self._block(op.regions[not taken], ())
        return self._either(condition, *(partial(self._block, region, ()) for region in op.regions))

    def _either(self, condition: int, *ways: Way) -> list[int]:
        """The first of two ways where `condition` holds, and the second elsewhere."""
        if (taken := self._control.known(condition)) is not None:
            return list(ways[not taken]())
        start, guards, sides = self._state, self._guards, []
        for way, guard in zip(ways, (condition, self._terms.negate(condition)), strict=True):
            self._state, self._guards = start, guards | {guard}
            sides.append([*way(), self._state])
        self._guards = guards
        *results, self._state = [self._terms.select(condition, *pair) for pair in zip(*sides, strict=True)]
        return results

    def _scf_for(self, op: Op, args: list[int]) -> Sequence[int]:
        return self._for(op, "ult" if "unsignedCmp" in op.props else "slt", args)

    def _affine_for(self, op: Op, args: list[int]) -> Sequence[int]:
        first, second, _ = attributes.integers(op.props["operandSegmentSizes"])
        maps = [self._program.text(op.props[name]) for name in ("lowerBoundMap", "upperBoundMap")]
        lower = operations.extreme(self._terms, "maxsi", maps[0], args[:first])
        upper = operations.extreme(self._terms, "minsi", maps[1], args[first : first + second])
        step = self._terms.constant(attributes.integer(op.props["step"]) or 0, "index")
        return self._for(op, "slt", [lower, upper, step, *args[first + second :]])

    def _for(self, op: Op, less: str, args: list[int]) -> Sequence[int]:
        terms, control = self._terms, self._control
        counter, upper, step, *carried = args
        type = terms.nodes[counter].type
        advances = terms.apply(less, "i1", terms.constant(0, type), step)
        ends = control.known(advances) if self._depth else control.require(advances)
        if not ends:
            self._hazards.append(Hazard(op, terms.intern(Term("hazard", "", (advances,))), self._guards))
        elif groups := control.grouping(LoopBounds(counter, upper, step, less)):
            offsets = range(0, terms.numbers[groups.step], terms.numbers[step])
            carried = self._keep(op, groups, terms.apply(less, "i1", counter, groups.upper), carried, offsets)
            counter = groups.upper
        runs = terms.apply(less, "i1", counter, upper)
        for trips in count() if ends and control.unrolls(op, self._depth > 0) else ():
            if control.keeps(LoopBounds(counter, upper, step, less)) or not control.continues(op, runs, trips):
                break
            counter = control.counter(counter)
            carried = self._block(op.regions[0], [counter, *carried])
            # The distance is exact without sign, where the next counter could overflow.
            runs = terms.apply("ult", "i1", step, terms.apply("sub", type, upper, counter))
            counter = terms.apply("add", type, counter, step)
        return self._rest_of_for(op, LoopBounds(counter, upper, step, less), runs, carried, MAX_PEELED)

    def _rest_of_for(self, op: Op, bounds: LoopBounds, runs: int, carried: list[int], peels: int) -> Sequence[int]:
        def peeled(second: int) -> Sequence[int]:
            values = self._block(op.regions[0], [bounds.lower, *carried])
            more = self._terms.apply(bounds.less, "i1", second, bounds.upper)
            return self._rest_of_for(op, bounds._replace(lower=second), more, values, peels - 1)

        seconds = self._control.second_counts(bounds) if peels else ()
        others = (partial(self._either, runs, partial(peeled, second), lambda: carried) for second in seconds)
        return self._wanted_shape(partial(self._keep, op, bounds, runs, carried, [0]), others)

    def _wanted_shape(self, plain: Way, others: Iterable[Way]) -> Sequence[int]:
        """Run a loop in the first of these equal ways that ends in a loop that the control wants, or else plainly."""
        start, first, finished = self._state, len(self._hazards), len(self._finished)
        fallback = None
        for way in chain([plain], others):
            results = way()
            if self._control.wants(self._finished[-1]) if self._finished[finished:] else way is plain:
                return results
            fallback = fallback or (results, self._state, self._hazards[first:], self._finished[finished:])
            self._state, self._hazards[first:], self._finished[finished:] = start, [], []
        assert fallback is not None
        results, self._state, self._hazards[first:], self._finished[finished:] = fallback
        return results

    def _keep(self, op: Op, bounds: LoopBounds, runs: int, carried: list[int], offsets: Sequence[int]) -> list[int]:
        """A counted loop as one term. Its body is a trip of `op` for each of the `offsets` from the counter."""
        terms, known = self._terms, self._control.known(runs)
        if known is False:
            return carried

        def trips(block: Block, arguments: Sequence[int]) -> list[int]:
            counter, *values = arguments
            type = terms.nodes[counter].type
            for offset in offsets:
                moved = terms.apply("add", type, counter, terms.constant(offset, type)) if offset else counter
                values = self._block(block, [moved, *values])
            return values

        start, first = self._state, len(self._hazards)
        body = self._roll(op.regions[0], trips)
        self._bounds.add(bounds)
        loop = Term("for", "", (*bounds[:3], *carried, body), (bounds.less, self._depth))
        results = self._finish(op, loop, [body], first, None if known else runs)
        if known:
            return results
        self._state = terms.select(runs, self._state, start)
        return [terms.select(runs, result, init) for result, init in zip(results, carried, strict=True)]

    def _while(self, op: Op, carried: list[int]) -> Sequence[int]:
        before, after = op.regions
        for trips in count() if self._control.unrolls(op, self._depth > 0) else ():
            start, first = self._state, len(self._hazards)
            condition, *passed = self._block(before, carried)
            more = self._control.continues(op, condition, trips)
            if more is None:
                self._state, self._hazards[first:] = start, []
                break
            if not more:
                return passed
            if trips > _MAX_WHILE_TRIPS:
                raise GaveUp(f"an scf.while runs past the limit of {_MAX_WHILE_TRIPS} trips")
            carried = self._block(after, passed)
        return self._rest_of_while(op, carried, MAX_PEELED)

    def _rest_of_while(self, op: Op, carried: list[int], peels: int) -> Sequence[int]:
        """As it is, or after its first test: with each later test at the end of a trip, or with one trip peeled."""
        before, after = op.regions

        def rolled(inits: list[int], *regions: tuple[Block, Callable[[Block, Sequence[int]], list[int]]]) -> list[int]:
            first = len(self._hazards)
            bodies = [self._roll(*region) for region in regions]
            return self._finish(op, Term("while", "", (*inits, *bodies), self._depth), bodies, first, None)

        def rotated(passed: list[int]) -> Sequence[int]:
            trip = after, lambda block, values: self._block(before, self._block(block, values))
            return rolled(passed, trip, (after, lambda _, values: list(values)))

        def peeled(passed: list[int]) -> Sequence[int]:
            return self._rest_of_while(op, self._block(after, passed), peels - 1)

        def after_a_test(rest: Callable[[list[int]], Sequence[int]]) -> list[int]:
            condition, *passed = self._block(before, carried)
            return self._either(condition, partial(rest, passed), lambda: passed)

        others = [partial(after_a_test, rest) for rest in ((rotated, peeled) if peels else (rotated,))]
        return self._wanted_shape(partial(rolled, carried, (before, self._block), (after, self._block)), others)

    def _roll(self, block: Block, run: Callable[[Block, Sequence[int]], list[int]]) -> int:
        """The term of a region, for any arguments and after any effects."""
        terms, start = self._terms, self._state
        self._state = terms.bound(STATE, self._depth, -1)
        arguments = [terms.bound(_type(value), self._depth, index) for index, value in enumerate(block.args)]
        self._depth += 1
        results = run(block, arguments)
        self._depth -= 1
        end, self._state = self._state, start
        return terms.intern(Term("region", "", (end, *results)))

    def _finish(self, op: Op, loop: Term, bodies: list[int], first: int, runs: int | None) -> list[int]:
        """The results of a rolled loop. It joins the side effects only if one of its `bodies` has any."""
        terms = self._terms
        idle = terms.bound(STATE, self._depth, -1)
        if any(terms.nodes[body].args[0] != idle for body in bodies):
            term = self._state = terms.close(loop._replace(type=STATE, args=(*loop.args, self._state)), self._depth)
        else:
            term = terms.close(loop, self._depth)
        self._confine(first, term, term if loop.name == "while" else runs)
        if loop.name == "while":
            self._hazards.append(Hazard(op, term, self._guards))
        self._finished.append(term)
        if not self._depth:
            self._loops[op] = term
        return self._results(op, term)

    def _confine(self, first: int, owner: int, entered: int | None) -> None:
        """Guard the hazards inside a rolled op: by the condition that it is `entered`, and by the op itself where
        they depend on its regions' arguments, which mean nothing outside it."""
        binders = self._terms.binders
        for index, hazard in enumerate(self._hazards[first:], first):
            varies = any(binders[term] >> self._depth for term in (hazard.term, *hazard.guards))
            added = {entered, owner if varies else None}
            self._hazards[index] = hazard._replace(guards=hazard.guards | {t for t in added if t is not None})


def _type(value: Value) -> str:
    return types.plain_of(value.type)

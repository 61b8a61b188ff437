"""Writing the ops on ciphertexts into the outlines, one row at a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from heirlog.ir import attributes, types
from heirlog.ir.arrays import Array, held
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.faults import FAULTS, Fault
from heirlog.ir.kernels import LinearMap
from heirlog.passes.packing.choice import Plan, drops_junk
from heirlog.passes.packing.cleartext import Builder, tensor_type
from heirlog.passes.packing.control import Outliner, reached
from heirlog.passes.packing.elements import Stretch, Terms
from heirlog.passes.packing.graph import Map, Node, Operand
from heirlog.passes.packing.layouts import Layout
from heirlog.passes.packing.plaintexts import Plaintexts, cast
from heirlog.passes.packing.routes import Demand, Route, Run, Stencil, route, runs_in
from heirlog.polynomials.series import read_domain

Row = Value | None
"""A ciphertext, a plaintext, or None for zeros."""
_MOST_DIAGONALS_WRITTEN_OUT = 16


class Writer:
    """Ciphertexts have this many `slots`. With `kernels`, many diagonals are one `kernel.linear_transform`."""

    def __init__(self, outliner: Outliner, plan: Plan, slots: int, kernels: bool) -> None:
        self._outliner, self._plan, self._slots, self._kernels = outliner, plan, slots, kernels
        self._plaintexts = Plaintexts(outliner, slots)
        self._rows: dict[Node, Sequence[Row]] = {}
        self._rotations: dict[tuple[Stretch, Value, int], Value] = {}
        self._arguments: dict[Block, list[Value]] = defaultdict(list)
        self._secrets: list[Value] = []

    def write(self) -> None:
        for node in self._plan.chosen:
            self._node, stretch = node, node.first.stretch
            self._out = Builder(stretch.ops, stretch.constants, node.first.op.offset)
            try:
                with np.errstate(all="ignore"):
                    self._rows[node] = self._computed(node)
            except FAULTS as fault:
                raise self._outliner.machine.blame(node.first.op, fault) from None
        written = {stretch.end: stretch.ops for stretch in self._outliner.stretches}
        for block in {stretch.block for stretch in self._outliner.stretches}:
            block.set_ops([each for op in block.ops for each in (*written.get(op, ()), op)])

    def _type(self, element: str, rows: int = 1) -> str:
        return tensor_type((rows, self._slots), element)

    def _value(self, row: Row, element: str) -> Value:
        return row or self._out.constant(0, self._type(element))

    def _computed(self, node: Node) -> Sequence[Row]:
        batch, out, chosen = node.first, self._out, self._plan.chosen[node]
        if not node.operands:
            assert batch.value
            batch.value.type = self._type(batch.type, chosen.layout.rows)
            rows = [out.part(batch.value, [row, 0], (1, self._slots)) for row in range(chosen.layout.rows)]
            if batch.kind == "argument":
                self._arguments[batch.stretch.block].append(rows[0])
            self._secrets += rows
            return rows
        sides = [self._operand(*pair) for pair in zip(node.operands, chosen.operands, strict=True)]
        match batch.kind:
            case "product":
                pairs = zip(sides[0], sides[-1], strict=True)
                return [left and right and out.arithmetic("mul", left, right) for left, right in pairs]
            case "function":
                return self._function(node, sides[0], chosen.layout)
            case "rotation":
                assert batch.value
                if len(sides[0]) > 1:
                    raise Fault(f"a rotation by a shift that is not constant is limited to {self._slots} elements")
                return [row and out.op("tensor_ext.rotate", [row, batch.value], row.type) for row in sides[0]]
            case "sent" | "result":
                sender, index = self._outliner.sends[batch]
                sender.operands[index] = self._whole(sides[0], batch.type)
        return sides[0]

    def _whole(self, rows: Sequence[Row], element: str) -> Value:
        values = [self._value(row, element) for row in rows]
        if self._node.first.kind == "result":
            values = list(map(self._encrypted, values))
        if len(values) == 1:
            return values[0]
        whole = self._out.op("tensor.empty", [], self._type(element, len(rows)))
        for at, value in enumerate(values):
            whole = self._out.with_part(whole, [at, 0], value)
        return whole

    def _is_secret(self, row: Value) -> bool:
        """A row of a secret tensor may hold only public elements."""
        ops = [op for stretch in self._outliner.stretches for op in stretch.ops]
        return row in self._secrets or row.owner in reached(ops, (), self._secrets)

    def _encrypted(self, row: Value) -> Value:
        """A secret result is a ciphertext even where it depends on no secret, if an argument can lend it one."""
        if self._is_secret(row):
            return row
        arguments = self._arguments[self._node.first.stretch.block]
        fitting = [each for each in arguments if types.is_float(row.type) or not types.is_float(each.type)]
        if not fitting:
            return row
        other = cast(self._out, min(fitting, key=lambda each: each.type != row.type), types.element(row.type))
        return self._out.arithmetic("sub", self._out.arithmetic("add", other, row), other)

    def _function(self, node: Node, rows: Sequence[Row], layout: Layout) -> list[Row]:
        """An unused slot goes in as 0, or as the middle of a polynomial's domain that does not hold 0."""
        op, out, element = node.first.op, self._out, node.operands[0].type
        domain = read_domain(self._outliner.module, op) if op.name == "polynomial.eval" else None
        filler = 0 if not domain or domain[0] <= 0 <= domain[1] else sum(domain) / 2
        results: list[Row] = []
        for row, cells in zip(rows, layout.cells, strict=True):
            value = self._value(row, element)
            if filler and (cells < 0).any():
                value = out.arithmetic(
                    "add", value, self._plaintexts.constant(out, filler * (cells < 0)[None], element)
                )
            made = out.add(Op(op.name, [value], [self._type(node.first.type)], op.props, op.attrs))
            result = made.results[0]
            if layout.is_clean and (cells < 0).any():
                left = self._outliner.machine.prepare(made)(held([filler], value.type))[0]
                if left:
                    plaintext = self._plaintexts.constant(out, left * (cells < 0)[None], node.first.type)
                    result = out.arithmetic("sub", result, plaintext)
            results.append(result)
        return results

    def _operand(self, operand: Operand, layout: Layout) -> list[Row]:
        """Maps that have the same fold and no mask share it."""
        out, node, element = self._out, self._node, operand.type
        parts: dict[tuple[int, Run, Map | None], list[tuple[Value, int]]] = defaultdict(list)
        masks: dict[Map | None, Array] = {}
        for map in operand.maps:
            way = route(Demand.of(map.terms, layout), self._plan.chosen[map.source].layout, drops_junk(node))
            assert way, "a source that lacks an element has an infinite price"
            rows = self._rows[map.source]
            sources = {at: cast(out, row, element) for at in np.unique(way.sources) if (row := rows[at])}
            if way.mask is not None:
                masks[map] = way.mask
            for target, value, sign in self._weighted(way, sources, element):
                parts[target, way.fold, map if map in masks else None].append((value, sign))
        totals: list[list[tuple[Value, int]]] = [[] for _ in layout.cells]
        for (target, fold, masked), terms in parts.items():
            if masked or fold.length > 1:
                terms = [(self._run(self._sum(terms), fold), 1)]
            if masked:
                mask = self._plaintexts.constant(out, masks[masked][target, None], element)
                terms = [(out.arithmetic("mul", terms[0][0], mask), 1)]
            totals[target] += terms
        offset = Demand.of(operand.offset, layout)
        for target in np.unique(offset.rows):
            own = offset.terms._replace(rows=offset.rows * 0, columns=offset.slots).at(offset.rows == target)
            totals[target].append((self._plaintexts.matrix(out, node, (1, layout.width), own, element), 1))
        return [self._sum(terms) if terms else None for terms in totals]

    def _sum(self, terms: Iterable[tuple[Value, int]]) -> Value:
        """Of values, each with a sign."""
        (total, sign), *rest = sorted(terms, key=lambda term: -term[1])
        if sign < 0 and types.is_float(total.type):
            total = self._out.op("arith.negf", [total], total.type)
        elif sign < 0:
            total = self._out.arithmetic("sub", self._out.constant(0, total.type), total)
        for value, sign in rest:
            total = self._out.arithmetic("add" if sign > 0 else "sub", total, value)
        return total

    def _rotated(self, value: Value, shift: int) -> Value:
        key = self._node.first.stretch, value, shift % self._slots
        if key[2] and key not in self._rotations:
            self._rotations[key] = self._out.op("tensor_ext.rotate", [value, self._out.index(key[2])], value.type)
        return self._rotations.get(key, value)

    def _run(self, value: Value, run: Run) -> Value:
        """By doubling."""
        total, count = value, 1
        for bit in f"{run.length:b}"[1:]:
            total, count = self._out.arithmetic("add", total, self._rotated(total, count * run.stride)), 2 * count
            if bit == "1":
                total, count = self._out.arithmetic("add", total, self._rotated(value, count * run.stride)), count + 1
        return total

    def _weighted(self, way: Route, rows: dict[int, Value], element: str) -> Iterable[tuple[int, Value, int]]:
        """The terms of each row of the target before the fold, with their signs."""
        if way.kind != "diagonals":
            for stencil in way.stencils:
                if sources := [(row, 1) for at in stencil.sources if (row := rows.get(at))]:
                    yield from ((stencil.target, *term) for term in self._stencil(self._sum(sources), stencil))
            return
        order = np.argsort(way.diagonals, kind="stable")
        terms = way.demand.terms._replace(rows=way.diagonals, columns=way.slots).at(order)
        for pair in way.pairs:
            if source := rows.get(way.sources[pair.start]):
                own = terms.at(slice(*np.searchsorted(terms.rows, [pair.start, pair.stop])))
                own = own._replace(rows=own.rows - pair.start)
                yield way.targets[pair.start], self._diagonals(source, way.shifts[pair], own, way.width, element), 1

    def _stencil(self, source: Value, stencil: Stencil) -> Iterable[tuple[Value, int]]:
        if (runs := runs_in(stencil)) is None:
            terms = [
                (self._rotated(source, shift), w) for shift, w in zip(stencil.shifts, stencil.weights, strict=True)
            ]
        else:
            source = self._rotated(source, stencil.shifts[0])
            for run in runs:
                source = self._run(source, run)
            terms = [(source, stencil.weights[0])]
        for value, weight in terms:
            if abs(weight) == 1:
                yield value, int(weight)
            else:
                factor = self._plaintexts.constant(self._out, np.full((1, 1), weight), types.element(value.type))
                yield self._out.arithmetic("mul", value, factor), 1

    def _diagonals(self, source: Value, shifts: Array, terms: Terms, width: int, element: str) -> Value:
        out, node, count = self._out, self._node, len(shifts)
        if count <= _MOST_DIAGONALS_WRITTEN_OUT:
            products = []
            for at, shift in enumerate(shifts.tolist()):
                own = terms.at(terms.rows == at)
                weights = self._plaintexts.matrix(out, node, (1, width), own._replace(rows=own.rows * 0), element)
                products.append((out.arithmetic("mul", self._rotated(source, shift), weights), 1))
            return self._sum(products)
        matrix = self._plaintexts.matrix(out, node, (count, width), terms, element)
        if self._kernels and types.is_float(element) and self._is_secret(source):
            props = {LinearMap.DATA: attributes.format_integers((shifts % self._slots).tolist())}
            return out.op(LinearMap.OP, [source, matrix], source.type, props)

        def trip(body: Builder, at: Value, total: Value) -> Value:
            turned = body.op("tensor_ext.rotate", [source, body.look_up(shifts % self._slots, at)], source.type)
            return body.arithmetic("add", total, body.arithmetic("mul", turned, body.part(matrix, [at, 0], row)))

        row = 1, self._slots
        first = out.arithmetic("mul", self._rotated(source, int(shifts[0])), out.part(matrix, [0, 0], row))
        return out.loop(range(1, count), first, trip)

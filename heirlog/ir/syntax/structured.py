"""The custom forms of linalg's ops, and of the tensor ops whose region gives each element."""

import re
from collections.abc import Callable, Sequence

from heirlog.ir import attributes, linalg, linalg_kinds, types
from heirlog.ir.affine import parse_affine
from heirlog.ir.core import Block, Op, Value
from heirlog.ir.syntax.pieces import Draft, Piece, Unwritable
from heirlog.ir.syntax.scanner import WORD
from heirlog.ir.syntax.scopes import Input, Output

_MEMOIZED = "linalg.memoized_indexing_maps"


def _read_operands(text: Input, op: Op) -> list[int]:
    """Read `ins(...) outs(...)`, and return how many each has."""
    counts = []
    for keyword in ("ins", "outs"):
        operands = []
        if text.accept(keyword):
            text.expect("(")
            if operands := text.operands():
                text.expect(":")
                text.match_types(operands, text.separated(text.type), op)
            text.expect(")")
        op.operands += operands
        counts.append(len(operands))
    if not counts[1]:
        raise text.unexpected("'outs' and its values")
    return counts


def _expect_counts(text: Input, op: Op, found: list[int], inputs: int, outputs: int) -> None:
    if found != [inputs, outputs]:
        raise text.error(f"{op.name} takes {inputs} values in ins and {outputs} in outs", op.offset)


def _write_operands(out: Output, op: Op) -> str:
    count = linalg.input_count(op)
    groups = (("ins", op.operands[:count]), ("outs", op.operands[count:]))
    return "".join(f" {keyword}({out.values(values)} : {out.types(values)})" for keyword, values in groups if values)


def _write_results(out: Output, op: Op) -> str:
    return " -> " + types.format_results([out.type(value.type) for value in op.results]) if op.results else ""


def _outline(body: Block) -> list[object]:
    """What a body computes, apart from its names."""
    places = {value: n for n, value in enumerate([*body.args, *(value for op in body.ops for value in op.results)])}
    ops = [(op.name, {**op.props, **op.attrs}, op.loc, [places.get(value) for value in op.operands]) for op in body.ops]
    return [*ops, *(value.type for value in places)]


def quantized_body(op: Op) -> None:
    """The region that a quantized product leaves out: each factor less its zero point, in the output's type."""
    body = op.add_region([types.element(value.type) for value in op.operands])
    left, right, left_zero, right_zero, total = body.args
    if not all(re.fullmatch(r"i\d+", value.type) for value in body.args) or total.type == "i1":
        raise attributes.Malformed(f"{op.name} on these types is read in generic form only")

    def emit(name: str, *operands: Value) -> Value:
        return body.append(Op(f"arith.{name}", operands, [total.type], offset=op.offset)).results[0]

    def cast(value: Value) -> Value:
        if value.type == total.type:
            return value
        return emit("extsi" if int(value.type[1:]) < int(total.type[1:]) else "trunci", value)

    factors = [emit("subi", cast(factor), cast(zero)) for factor, zero in ((left, left_zero), (right, right_zero))]
    body.append(Op("linalg.yield", [emit("addi", total, emit("muli", *factors))], offset=op.offset))


def _require_implied_body(op: Op, add_body: Callable[[Op], None] = linalg.add_implied_body) -> None:
    implied = Op(op.name, op.operands, props=op.props)
    try:
        add_body(implied)
    except attributes.Malformed:
        raise Unwritable from None
    if _outline(implied.regions[0]) != _outline(op.regions[0]):
        raise Unwritable


class _Structured(Piece):
    operands: int | None = None
    results = None
    regions = 1


class Named(_Structured):
    """`{strides = ...} ins(...) outs(...) -> T`. With `states_maps`, the op may have indexing maps of its own."""

    def __init__(
        self, inputs: int, states_maps: bool = False, body: Callable[[Op], None] = linalg.add_implied_body
    ) -> None:
        self.inputs, self.operands, self.add_body = inputs, inputs + 1, body
        self.properties = ("operandSegmentSizes", "cast", "dilations", "strides")
        if states_maps:
            self.properties += ("indexing_maps",)

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op
        if "indexing_maps" in self.properties and text.accept("indexing_maps"):
            text.expect("=")
            draft.props["indexing_maps"] = text.brackets("[")
        written = text.dictionary()
        op.attrs = attributes.without(written, *self.properties)
        _expect_counts(text, op, _read_operands(text, op), self.inputs, 1)
        text.results(op)
        draft.props |= {name: written[name] for name in self.properties if name in written}
        draft.props["operandSegmentSizes"] = attributes.format_integers([self.inputs, 1], "i32")
        if "indexing_maps" in self.properties:
            draft.props.setdefault("indexing_maps", linalg.implied_maps(text.module, op))
        op.props = draft.props
        self.add_body(op)

    def write(self, out: Output, draft: Draft) -> str:
        _require_implied_body(draft.op, self.add_body)
        return _write_named(out, draft.op)


def _write_named(out: Output, op: Op, *hidden: str) -> str:
    head = ""
    if "indexing_maps" in op.props:
        implied = map(parse_affine, attributes.split(linalg.implied_maps(out.module, op)))
        stated = linalg.indexing_maps(out.module, op)
        if [affine.plain_dimensions() for affine in stated] != [affine.plain_dimensions() for affine in implied]:
            head = f" indexing_maps = {op.props['indexing_maps']}"
    shown = attributes.without({**op.props, **op.attrs}, "operandSegmentSizes", "indexing_maps", _MEMOIZED, *hidden)
    return head + out.attributes(shown) + _write_operands(out, op) + _write_results(out, op)


class Elementwise(_Structured):
    """`<add> indexing_maps = [...] ins(...) outs(...) -> T`. MLIR also has `kind=#linalg.elementwise_kind<add>`."""

    properties = ("operandSegmentSizes", "kind", "indexing_maps")

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op
        if op.name not in linalg_kinds.SHORTHANDS:
            if text.accept("kind"):
                text.expect("=")
                text.expect("#linalg.elementwise_kind")
            text.expect("<")
            draft.props["kind"] = linalg_kinds.kind_attribute(text.token(WORD, "a kind, such as add"))
            text.expect(">")
            if text.accept("indexing_maps"):
                text.expect("=")
                draft.props["indexing_maps"] = text.brackets("[")
        op.attrs = text.dictionary()
        counts = _read_operands(text, op)
        text.results(op)
        op.props = {**draft.props, "operandSegmentSizes": attributes.format_integers(counts, "i32")}
        linalg_kinds.spell_out(text.module, op)
        draft.props |= op.props
        _expect_counts(text, op, counts, linalg_kinds.KINDS[linalg_kinds.kind_of(op)].inputs, 1)
        linalg_kinds.add_implied_body(op)

    def write(self, out: Output, draft: Draft) -> str:
        _require_implied_body(draft.op, linalg_kinds.add_implied_body)
        return f" <{linalg_kinds.kind_of(draft.op)}>{_write_named(out, draft.op, 'kind')}"


class LinalgGeneric(_Structured):
    """The custom form has each iterator type as a string, and the generic form as an enumeration."""

    needs = ("indexing_maps", "iterator_types", "operandSegmentSizes")
    properties = (*needs, "doc", "library_call")

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op
        written = text.dictionary() or attributes.parse_dictionary(text.module.resolve(text.attribute()))
        draft.props |= {name: written[name] for name in self.properties if name in written}
        draft.props["operandSegmentSizes"] = attributes.format_integers(_read_operands(text, op), "i32")
        if kinds := draft.props.get("iterator_types"):
            draft.props["iterator_types"] = re.sub(r'"(\w+)"', r"#linalg.iterator_type<\1>", text.module.resolve(kinds))
        op.attrs = attributes.without(written, *self.properties)
        if text.accept("attrs"):
            text.expect("=")
            op.attrs = {**op.attrs, **text.dictionary()}
        text.region(op)
        text.results(op)

    def write(self, out: Output, draft: Draft) -> str:
        op = draft.op
        kinds = re.sub(r"#linalg.iterator_type<(\w+)>", r'"\1"', out.module.resolve(op.props["iterator_types"]))
        traits = attributes.without({**op.props, "iterator_types": kinds}, "operandSegmentSizes")
        head = out.attributes(traits) + _write_operands(out, op) + out.attributes(op.attrs, "attrs = ")
        return f"{head} {out.region(op.regions[0], header=True)}{_write_results(out, op)}"


class Listed(_Structured):
    """`ins(...) outs(...) dimensions = [1]`, where each tensor output gives a result.

    A map or a reduction has its body after this, or before it the one op of its body: `{ arith.addf }`.
    """

    def __init__(self, *names: str) -> None:
        self.properties = self.needs = names

    def read(self, text: Input, draft: Draft) -> None:
        op, payload = draft.op, None
        if op.name not in linalg.NAMED and text.accept("{"):
            payload = Op(text.token(WORD, "an op"), attrs=text.dictionary(), offset=op.offset)
            text.expect("}")
        counts = _read_operands(text, op)
        inputs = 1 if op.name in linalg.NAMED else counts[0]
        _expect_counts(text, op, counts, inputs, inputs if op.name == "linalg.reduce" else 1)
        op.results = [Value(value.type, op) for value in op.operands[inputs:] if value.type.startswith("tensor")]
        for name in self.needs:
            text.expect(name)
            text.expect("=")
            draft.props[name] = attributes.format_integers(attributes.integers(text.brackets("[")))
        op.attrs = text.dictionary()
        if op.name in linalg.NAMED:
            linalg.add_implied_body(op)
        elif payload:
            body = op.add_region([types.element(value.type) for value in op.operands])
            payload.operands = _payload_operands(op, body.args)
            payload.results = [Value(body.args[-1].type, payload)]
            text.normalise(payload)
            body.set_ops([payload, Op("linalg.yield", payload.results, offset=op.offset)])
        else:
            text.region(op, text.enclosed("()", text.argument))

    def write(self, out: Output, draft: Draft) -> str:
        op, body = draft.op, draft.op.regions[0]
        lists = "".join(f" {name} = {attributes.integers(op.props[name])}" for name in self.needs)
        head = _write_operands(out, op) + lists + out.attributes(op.attrs)
        if op.name in linalg.NAMED:
            _require_implied_body(op)
            return head
        return f"{head} ({', '.join(map(out.argument, body.args))}) {out.region(body)}"


def _payload_operands(op: Op, arguments: Sequence[Value]) -> list[Value]:
    *inputs, output = arguments
    return [output, *inputs] if op.name == "linalg.reduce" else inputs


class InsAndOuts(Piece):
    """`ins(%x : T) outs(%y : T) -> T`, for an op with no body."""

    operands, results = 2, None

    def read(self, text: Input, draft: Draft) -> None:
        _expect_counts(text, draft.op, _read_operands(text, draft.op), 1, 1)
        text.results(draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        return _write_operands(out, draft.op) + _write_results(out, draft.op)


class ElementBody(Piece):
    regions = 1

    def read(self, text: Input, draft: Draft) -> None:
        text.region(draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        return " " + out.region(draft.op.regions[0], header=True)

"""The custom forms of ops that have regions."""

from collections.abc import Sequence

from heirlog.ir import attributes, types
from heirlog.ir.affine import SYMBOL_MAP, constant_map, parse_affine
from heirlog.ir.core import Attributes, Op, Value
from heirlog.ir.syntax.pieces import AffineOperands, Draft, Piece, Unwritable, write_affine
from heirlog.ir.syntax.scanner import INTEGER, SYMBOL
from heirlog.ir.syntax.scopes import Argument, Input, Output


def _read_name(text: Input) -> str:
    symbol = text.token(SYMBOL, "a symbol")[1:]
    return symbol if symbol.startswith('"') else f'"{symbol}"'


def _read_assignments(text: Input) -> tuple[list[str], list[Value]]:
    def assignment() -> tuple[str, Value]:
        name = text.new_name()
        text.expect("=")
        return name, text.operand()

    pairs = text.enclosed("()", assignment)
    return [name for name, _ in pairs], [value for _, value in pairs]


def _write_assignments(out: Output, arguments: Sequence[Value], inits: Sequence[Value]) -> str:
    return ", ".join(f"{out.name(new)} = {out.names[init]}" for new, init in zip(arguments, inits, strict=True))


def _read_attributed_results(text: Input) -> list[tuple[str, Attributes]]:
    if not text.accept("->"):
        return []
    if text.peek() != "(":
        return [(text.type(), {})]
    return text.enclosed("()", lambda: (text.type(), text.dictionary()))


def _write_attributed_results(out: Output, result_types: Sequence[str], slots: Sequence[str]) -> str:
    if not any(slots):
        return f" -> {types.format_results([out.type(type) for type in result_types])}" if result_types else ""
    listed = (out.type(type) + slot for type, slot in zip(result_types, slots, strict=True))
    return f" -> ({', '.join(listed)})"


def _pack(name: str, slots: Sequence[Attributes]) -> dict[str, str]:
    return {name: attributes.format_dictionaries(slots)} if any(slots) else {}


def _unpack(text: str | None, count: int) -> Sequence[Attributes]:
    slots = attributes.parse_dictionaries(text) if text else [{}] * count
    if len(slots) != count:
        raise Unwritable
    return slots


class _Nested(Piece):
    results = None
    regions = 1


class ModuleBody(_Nested):
    properties = ("sym_name",)

    def read(self, text: Input, draft: Draft) -> None:
        if text.peek() == "@":
            draft.props["sym_name"] = _read_name(text)
        if text.accept("attributes"):
            draft.op.attrs = text.dictionary()
        text.region(draft.op)

    def write(self, out: Output, draft: Draft) -> str:
        name = " " + attributes.format_symbol(draft.props["sym_name"]) if draft.props else ""
        return f"{name}{out.attributes(draft.op.attrs, 'attributes ')} {out.region(draft.op.regions[0])}"


class FunctionDefinition(_Nested):
    needs = ("function_type", "sym_name")
    properties = (*needs, "arg_attrs", "res_attrs", "sym_visibility")

    def read(self, text: Input, draft: Draft) -> None:
        def parameter() -> tuple[Argument, Attributes]:
            name = text.new_name() if text.peek() == "%" else ""
            if name:
                text.expect(":")
            type, slot = text.type(), text.dictionary()
            return Argument(name, type, text.location()), slot

        for visibility in ("private", "public", "nested"):
            if text.accept(visibility):
                draft.props["sym_visibility"] = f'"{visibility}"'
        draft.props["sym_name"] = _read_name(text)
        parameters = text.enclosed("()", parameter)
        results = _read_attributed_results(text)
        arguments = [argument for argument, _ in parameters]
        draft.props["function_type"] = types.function_type([a.type for a in arguments], [type for type, _ in results])
        draft.props |= _pack("arg_attrs", [slot for _, slot in parameters])
        draft.props |= _pack("res_attrs", [slot for _, slot in results])
        if text.accept("attributes"):
            draft.op.attrs = text.dictionary()
        if text.peek() == "{" and not text.text.startswith("{-#", text.offset):
            if not text.region(draft.op, [argument for argument in arguments if argument.name]).ops:
                raise text.error("this function's body is empty", draft.op.offset)
        else:
            draft.op.add_region()

    def write(self, out: Output, draft: Draft) -> str:
        props, body = draft.props, draft.op.regions[0]
        if props.get("sym_visibility", '"public"') not in ('"public"', '"private"', '"nested"'):
            raise Unwritable
        arguments, results = types.signature(props["function_type"])
        slots = [out.attributes(slot) for slot in _unpack(props.get("arg_attrs"), len(arguments))]
        result_slots = [out.attributes(slot) for slot in _unpack(props.get("res_attrs"), len(results))]
        returns = _write_attributed_results(out, results, result_slots)
        if body.ops:
            parameters = [out.argument(value, slot) for value, slot in zip(body.args, slots, strict=True)]
        else:
            parameters = [out.type(type) + slot for type, slot in zip(arguments, slots, strict=True)]
        visibility = " " + props["sym_visibility"].strip('"') if "sym_visibility" in props else ""
        head = f"{visibility} {attributes.format_symbol(props['sym_name'])}({', '.join(parameters)}){returns}"
        return head + out.attributes(draft.op.attrs, "attributes ") + (" " + out.region(body) if body.ops else "")


class SecretGeneric(_Nested):
    operands = None

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op

        def operand() -> Attributes:
            op.operands.append(text.operand())
            text.expect(":")
            text.match_types(op.operands[-1:], [text.type()], op)
            return text.dictionary()

        slots = []
        if text.accept("ins"):
            text.expect("(")
            op.operands = text.operands()
            if text.accept(":"):
                text.match_types(op.operands, text.separated(text.type), op)
            text.expect(")")
        elif text.peek() == "(":
            slots = text.enclosed("()", operand)
        if text.accept("attrs"):
            text.expect("=")
            op.attrs = text.dictionary()
        text.region(op, terminator="secret.yield")
        results = _read_attributed_results(text)
        op.results = [Value(type, op) for type, _ in results]
        op.attrs = {**op.attrs, **_pack("__argattrs", slots), **_pack("__resattrs", [slot for _, slot in results])}

    def write(self, out: Output, draft: Draft) -> str:
        op = draft.op
        if op.loc:  # heir-opt crashes on a location after this custom form
            raise Unwritable

        def slots(name: str, values: Sequence[Value]) -> list[str]:
            """All or none: HEIR's parser counts only the dictionaries that are written."""
            given = _unpack(op.attrs.get(name), len(values))
            empty = " {}" if any(given) else ""
            return [out.attributes(slot) or empty for slot in given]

        pairs = zip(op.operands, slots("__argattrs", op.operands), strict=True)
        operands = ", ".join(f"{out.names[value]}: {out.type(value.type)}{slot}" for value, slot in pairs)
        results = _write_attributed_results(out, [value.type for value in op.results], slots("__resattrs", op.results))
        others = out.attributes(attributes.without(op.attrs, "__argattrs", "__resattrs"), "attrs = ")
        return f"({operands}){others} {out.region(op.regions[0], header=True)}{results}"


def _read_carried(text: Input, op: Op) -> list[Argument]:
    if not text.accept("iter_args"):
        return []
    names, inits = _read_assignments(text)
    text.results(op)
    text.match_types(inits, [value.type for value in op.results], op)
    op.operands += inits
    return [Argument(name, init.type) for name, init in zip(names, inits, strict=True)]


def _write_carried(out: Output, op: Op) -> str:
    if not op.results:
        return ""
    assignments = _write_assignments(out, op.regions[0].args[1:], op.operands[-len(op.results) :])
    return f" iter_args({assignments}) -> ({out.types(op.results)})"


class ScfFor(_Nested):
    properties = ("unsignedCmp",)
    operands = None

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op
        if text.accept("unsigned"):
            draft.props["unsignedCmp"] = ""
        counter = text.new_name()
        for keyword in ("=", "to", "step"):
            text.expect(keyword)
            op.operands.append(text.operand())
        carried = _read_carried(text, op)
        text.region(op, [Argument(counter, text.type() if text.accept(":") else "index"), *carried], "scf.yield")
        op.attrs = text.dictionary()

    def write(self, out: Output, draft: Draft) -> str:
        op, counter = draft.op, draft.op.regions[0].args[0]
        lower, upper, step = (out.names[value] for value in op.operands[:3])
        head = f"{' unsigned' if draft.props else ''} {out.name(counter)} = {lower} to {upper} step {step}"
        head += _write_carried(out, op) + ("" if counter.type == "index" else f" : {out.type(counter.type)}")
        return f"{head} {out.region(op.regions[0], terminator=False)}{out.attributes(op.attrs)}"


class AffineFor(_Nested):
    properties = needs = ("lowerBoundMap", "upperBoundMap", "step", "operandSegmentSizes")
    operands = None

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op
        counter = Argument(text.new_name(), "index", text.location())
        segments: list[int] = []
        for keyword, combiner, name in (("=", "max", "lowerBoundMap"), ("to", "min", "upperBoundMap")):
            text.expect(keyword)
            text.accept(combiner)
            if number := text.maybe(INTEGER):
                draft.props[name] = constant_map(int(number))
            elif text.peek() == "%":
                draft.props[name] = SYMBOL_MAP
                op.operands.append(text.operand())
            else:
                AffineOperands(name).read(text, draft)
            segments.append(len(op.operands) - sum(segments))
        draft.props["step"] = f"{text.token(INTEGER, 'a step') if text.accept('step') else 1} : index"
        carried = _read_carried(text, op)
        draft.props["operandSegmentSizes"] = attributes.format_integers([*segments, len(carried)], "i32")
        text.region(op, [counter, *carried], "affine.yield")
        op.attrs = text.dictionary()

    def write(self, out: Output, draft: Draft) -> str:
        def bound(name: str, combiner: str) -> str:
            affine = parse_affine(out.module.resolve(draft.props[name]))
            operands = draft.take(affine.dimensions + affine.symbols)
            if len(affine.expressions) > 1:
                return f"{combiner} {write_affine(out, draft.props[name], operands)}"
            if not operands:
                return str(affine.evaluate([])[0])
            if draft.props[name] == SYMBOL_MAP:
                return out.values(operands)
            return write_affine(out, draft.props[name], operands)

        op, step, counter = draft.op, attributes.integer(draft.props["step"]), draft.op.regions[0].args[0]
        head = f" {out.name(counter)}{counter.loc and ' '}{counter.loc} = {bound('lowerBoundMap', 'max')} to "
        head += bound("upperBoundMap", "min") + ("" if step == 1 else f" step {step}") + _write_carried(out, op)
        return f"{head} {out.region(op.regions[0], terminator=False)}{out.attributes(op.attrs)}"


class Branches(_Nested):
    regions = 2

    def __init__(self, terminator: str) -> None:
        self.terminator = terminator

    def read(self, text: Input, draft: Draft) -> None:
        text.results(draft.op)
        text.region(draft.op, terminator=self.terminator)
        if text.accept("else"):
            text.region(draft.op, terminator=self.terminator)
        else:
            draft.op.add_region()

    def write(self, out: Output, draft: Draft) -> str:
        head = f" -> ({out.types(draft.op.results)})" if draft.op.results else ""
        return f"{head} " + " else ".join(out.region(r, terminator=False) for r in draft.op.regions if r.ops)


class While(_Nested):
    regions = 2
    operands = None

    def read(self, text: Input, draft: Draft) -> None:
        op = draft.op
        names, op.operands = _read_assignments(text) if text.peek() == "(" else ([], [])
        text.expect(":")
        arguments, results = text.signature()
        text.match_types(op.operands, arguments, op)
        op.results = [Value(type, op) for type in results]
        text.region(op, [Argument(name, type) for name, type in zip(names, arguments, strict=True)])
        text.expect("do")
        text.region(op)
        if text.accept("attributes"):
            op.attrs = text.dictionary()

    def write(self, out: Output, draft: Draft) -> str:
        op, size = draft.op, len(out.visible)
        assignments = _write_assignments(out, op.regions[0].args, op.operands)
        head = f"{assignments and f' ({assignments})'} : {out.signature(op)}"
        before = out.region(op.regions[0])
        out.leave(size)
        return f"{head} {before} do {out.region(op.regions[1], header=True)}{out.attributes(op.attrs, 'attributes ')}"

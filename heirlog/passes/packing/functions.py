"""Finishing packed functions: their signatures, the entry's `secret.generic`, and the client's helpers."""

from collections.abc import Mapping, Sequence

import numpy as np

from heirlog.ir import annotations, arrays, attributes, types
from heirlog.ir.core import Block, Op, Value
from heirlog.passes.packing.cleartext import Builder, Pick, tensor_type
from heirlog.passes.packing.control import Outline, reached
from heirlog.passes.packing.elements import Batch
from heirlog.passes.packing.layouts import Layout
from heirlog.running.ranges.machine import is_memory

_PURE = ("arith.", "math.", "tensor.", "tensor_ext.", "linalg.", "scf.for", "scf.yield", "affine.apply")


def finish_callee(outline: Outline) -> None:
    body = outline.function.regions[0]
    body.set_ops([*outline.constants.values(), *body.ops])
    _sweep(body)
    _sign(outline.function)


def finish_entry(outline: Outline, layouts: Mapping[Batch, Layout], slots: int) -> list[Op]:
    """Gives the function and its helpers."""
    function, body = outline.function, outline.function.regions[0]
    body.set_ops([*outline.constants.values(), *body.ops])
    _sweep(body)
    _enclose(outline)
    _sign(function)
    source = outline.source.props["function_type"]
    takes, gives = ([types.plain_of(type) for type in side] for side in types.signature(source))
    interface = f"input_types = [{', '.join(takes)}], result_types = [{', '.join(gives)}]"
    function.attrs = {**function.attrs, **_interface(function, interface, '"entry", "server.evaluate"')}
    sides: list[tuple[annotations.Side, list[str], dict[int, Batch]]]
    sides = [("arg", takes, outline.arguments), ("res", gives, outline.results)]
    for side, originals, batches in sides:
        marks = [attributes.without(slot, "secret.secret") for slot in annotations.slots(function, side)]
        for index, batch in batches.items():
            is_plain = side == "arg" or np.array_equal(outline.picks[index], np.arange(len(outline.picks[index])))
            described = _described(originals[index], layouts[batch] if is_plain else None, slots)
            marks[index] = {**marks[index], "tensor_ext.original_type": described}
        annotations.set_slots(function, side, marks)
    return [
        function,
        *(_packer(outline, at, takes[at], layouts[batch], slots) for at, batch in outline.arguments.items()),
        *(_unpacker(outline, at, gives[at], layouts[batch]) for at, batch in outline.results.items()),
    ]


def _sign(function: Op) -> None:
    body = function.regions[0]
    type = types.function_type([value.type for value in body.args], [value.type for value in body.ops[-1].operands])
    function.props = {**function.props, "function_type": type}


def _sweep(body: Block) -> None:
    """Drops the work whose results nothing reads."""
    used: set[Value] = set()

    def sweep(block: Block) -> None:
        kept = []
        for op in reversed(block.ops):
            pure = all(inner.name.startswith(_PURE) for inner in op.walk())
            pure = pure and not any(is_memory(value.type) for inner in op.walk() for value in inner.operands)
            if not (op.results and pure and used.isdisjoint(op.results)):
                kept.append(op)
                used.update(op.operands)
                for region in op.regions:
                    sweep(region)
        block.set_ops(kept[::-1])

    sweep(body)


def _enclose(outline: Outline) -> None:
    """All that depends on a secret argument goes into one `secret.generic`."""
    body = outline.function.regions[0]
    *ops, end = body.ops
    secrets = [body.args[index] for index in outline.arguments]
    inside = dict.fromkeys(reached(ops, (), secrets))
    returned = list(dict.fromkeys(end.operands[index] for index in outline.results))
    generic = Op("secret.generic", (), [types.secret_of(value.type) for value in returned], offset=end.offset)
    inner = generic.add_region()
    for index, value in zip(outline.arguments, secrets, strict=True):
        body.args[index] = Value(types.secret_of(value.type), body, value.name)
        value.owner, value.name = inner, ""
    inner.args, generic.operands = secrets, [body.args[index] for index in outline.arguments]
    inner.set_ops([*inside, Op("secret.yield", returned, offset=end.offset)])
    for index in outline.results:
        end.operands[index] = generic.results[returned.index(end.operands[index])]
    body.set_ops([*(op for op in ops if op not in inside), generic, end])


def _interface(function: Op, details: str, roles: str) -> dict[str, str]:
    return {"heir.interface": f"{{func_name = {function.props['sym_name']}, {details}, roles = [{roles}]}}"}


def _described(type: str, layout: Layout | None, slots: int) -> str:
    """Row-major order is stated as HEIR would. Of any other layout, the helper is the only statement."""
    shape, relation = arrays.sized(type), '"by its helper"'
    size = int(np.prod(shape))
    if layout and layout.rows == 1 and len(layout.used) == size and (layout.cells[0, :size] == np.arange(size)).all():
        terms = "".join(f"-{int(np.prod(shape[at + 1 :]))}i{at} + " for at in range(len(shape)))
        bounds = "".join(f"0 <= i{at} <= {side - 1} and " for at, side in enumerate(shape))
        indices, slot = ", ".join(f"i{at}" for at in range(len(shape))), f"0 <= slot <= {slots - 1}"
        text = f"{{ [{indices}] -> [ct, slot] : ct = 0 and ({terms}slot) mod {layout.width} = 0 and {bounds}{slot} }}"
        relation = f'#tensor_ext.layout<"{text}">'
    return f"#tensor_ext.original_type<originalType = {type}, layout = {relation}>"


def _helper(entry: Op, task: str, index: int, takes: str, out: Builder) -> Value:
    """Starts a helper, as the first of `out`'s ops. Gives its argument."""
    name = f'{entry.props["sym_name"][:-1]}__{task}__{"arg" if task == "encrypt" else "result"}{index}"'
    helper = Op("func.func", props={"sym_name": name}, offset=out.offset)
    helper.attrs = _interface(entry, f"index = {index} : i64", f'"client.{task}"')
    return helper.add_region([takes]).args[0]


def _finished(argument: Value, out: Builder, results: Sequence[Value]) -> Op:
    out.add(Op("func.return", results))
    argument.block.set_ops([*out.constants.values(), *out.ops])
    _sweep(argument.block)
    _sign(argument.op)
    return argument.op


def _packer(outline: Outline, index: int, type: str, layout: Layout, slots: int) -> Op:
    out = Builder([], {}, outline.source.offset)
    given = _helper(outline.function, "encrypt", index, type, out)
    pick = Pick(given, layout.cells.ravel()[layout.used], layout.used)
    rows = out.repeated(out.gather([pick], tensor_type(layout.cells.shape, types.element(type))), slots)
    return _finished(given, out, [out.op("secret.conceal", [rows], types.secret_of(rows.type))])


def _unpacker(outline: Outline, index: int, type: str, layout: Layout) -> Op:
    out, packed = Builder([], {}, outline.source.offset), outline.function.regions[0].ops[-1].operands[index].type
    given = _helper(outline.function, "decrypt", index, packed, out)
    rows, slots = np.divmod(layout.first(outline.picks[index]), layout.width)
    revealed = out.op("secret.reveal", [given], types.plain_of(packed))
    pick = Pick(revealed, rows * types.row_length(packed) + slots, np.arange(len(rows)))
    return _finished(given, out, [out.gather([pick], type)])

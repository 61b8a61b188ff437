"""The structure that analyses and passes rely on: counts, types and terminators."""

from collections.abc import Sequence

from heirlog.ir import annotations, attributes, linalg, types
from heirlog.ir.affine import parse_affine
from heirlog.ir.attributes import Malformed
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.ir.symbols import callees
from heirlog.ir.syntax.forms import ELEMENTWISE, FLOAT_PREDICATES, FORMS, INTEGER_PREDICATES
from heirlog.ir.syntax.pieces import DYNAMIC, Form

_TERMINATORS = {
    "func.return": ("func.func",),
    "scf.condition": ("scf.while",),
    "scf.yield": ("scf.for", "scf.if", "scf.while"),
    "affine.yield": ("affine.for", "affine.if"),
    "secret.yield": ("secret.generic",),
    "tensor.yield": ("tensor.pad", "tensor.generate"),
}
_ON_FLOATS = {"arith.addf": True, "arith.subf": True, "arith.mulf": True, "arith.negf": True, "arith.divf": True}
_ON_FLOATS |= {"arith.addi": False, "arith.subi": False, "arith.muli": False}


def verify(module: Module) -> None:
    """Raise a HeirlogError at the first op that is malformed. The reader has checked names and written types."""
    sound: set[tuple[str, str]] = set()
    calls = False
    for op in module.walk():
        try:
            if op.attrs:
                annotations.read(op.attrs)
            if op.name in ELEMENTWISE and not op.props and _is_like_sound_op(op, sound):
                continue
            calls |= op.name == "func.call"
            _verify_op(module, op)
            if op.name in ELEMENTWISE:
                sound.add((op.name, op.results[0].type))
        except Malformed as fault:
            raise module.error(op, f"{op.name}: {fault}") from None
    for call, function in callees(module).items() if calls else ():
        given = types.function_type(_types(call.operands), _types(call.results))
        if given != function.props["function_type"]:
            raise module.error(call, f"the call has type {given}, but its function {function.props['function_type']}")


def _is_like_sound_op(op: Op, sound: set[tuple[str, str]]) -> bool:
    if len(op.operands) != ELEMENTWISE[op.name] or len(op.operands) > 2 or len(op.results) != 1 or op.regions:
        return False
    type = op.results[0].type
    return op.operands[0].type == type == op.operands[-1].type and (op.name, type) in sound


def _types(values: Sequence[Value]) -> list[str]:
    return [value.type for value in values]


def _same(what: str, values: Sequence[Value], expected: Sequence[str]) -> None:
    if len(values) != len(expected):
        raise Malformed(f"{what}: expected {len(expected)}, found {len(values)}")
    for value, type in zip(values, expected, strict=True):
        if value.type != type:
            raise Malformed(f"{what}: {types.mismatch(value.name, value.type, type)}")


def _ends(block: Block, name: str, expected: Sequence[str]) -> None:
    if not block.ops or block.ops[-1].name != name:
        raise Malformed(f"a region must end with {name}")
    _same(f"values of {name}", block.ops[-1].operands, expected)


def _verify_op(module: Module, op: Op) -> None:
    if op.name not in FORMS:
        return
    _verify_form(op, FORMS[op.name])
    if op.name in _TERMINATORS:
        parent = op.block.parent.name
        if op is not op.block.ops[-1] or (parent not in _TERMINATORS[op.name] and parent in (*FORMS, "file")):
            raise Malformed(f"it must be the last op of {' or '.join(_TERMINATORS[op.name])}")
    elif op.name in _ON_FLOATS:
        type = op.results[0].type
        if not (types.is_float(type) if _ON_FLOATS[op.name] else types.integer_bits(type)):
            raise Malformed(f"it takes {'floats' if _ON_FLOATS[op.name] else 'integers'}, not {type}")
    elif op.name in linalg.STRUCTURED:
        _verify_loop_nest(module, op)
    elif op.regions:
        _verify_regions(module, op)
    else:
        _verify_properties(module, op)
    if op.regions or op.name == "func.call":
        for slot in annotations.slots(op, "arg") + annotations.slots(op, "res"):
            annotations.read(slot)


def _verify_form(op: Op, form: Form) -> None:
    if len(op.operands) < form.least_operands or (len(op.operands) > form.least_operands and not form.variadic):
        raise Malformed(f"operands: expected {form.least_operands}, found {len(op.operands)}")
    if form.results not in (None, len(op.results)):
        raise Malformed(f"results: expected {form.results}, found {len(op.results)}")
    if form.regions != len(op.regions):
        raise Malformed(f"regions: expected {form.regions}, found {len(op.regions)}")
    for name in form.needs:
        if not op.props.get(name):
            raise Malformed(f"it has no {name}")
    if alike := op.operands[form.same_type]:
        _same("operands", alike, [alike[0].type] * len(alike))
    if form.result:
        if types.is_secret(form.result(op)) and not types.is_secret(op.results[0].type):
            _same("operands", op.operands, [types.plain_of(value.type) for value in op.operands])
        _same("results", op.results, [form.result(op)])


def _affine_inputs(module: Module, op: Op, name: str) -> int:
    affine = parse_affine(module.resolve(op.props[name]))
    if name.endswith("Map") and not affine.expressions:
        raise Malformed(f"{name} has no result")
    try:
        affine.evaluate([1] * (affine.dimensions + affine.symbols))
    except ZeroDivisionError:
        raise Malformed(f"{name} divides by zero") from None
    return affine.dimensions + affine.symbols


def _verify_properties(module: Module, op: Op) -> None:
    fixed = FORMS[op.name].least_operands
    if "map" in op.props:
        _same("indices", op.operands[fixed:], ["index"] * _affine_inputs(module, op, "map"))
    elif op.name.startswith("tensor.") and (static := [name for name in op.props if name.startswith("static_")]):
        lists = [attributes.integers(op.props[name]) for name in static]
        _same("indices", op.operands[fixed:], ["index"] * sum(entries.count(DYNAMIC) for entries in lists))
    elif "predicate" in op.props:
        names = INTEGER_PREDICATES if op.name == "arith.cmpi" else FLOAT_PREDICATES
        if attributes.integer(op.props["predicate"]) not in range(len(names)):
            raise Malformed(f"there is no predicate {op.props['predicate']}")
    elif op.name in ("tensor.extract", "tensor.insert", "memref.load", "memref.store"):
        container = op.operands[fixed - 1].type
        _same("indices", op.operands[fixed:], ["index"] * len(types.shape(container)))
        _same("operands", op.operands[: fixed - 1], [types.element(container)] * (fixed - 1))
    elif op.name in ("secret.conceal", "secret.reveal"):
        plain, secret = (op.operands + op.results)[:: 1 if op.name == "secret.conceal" else -1]
        _same("types", [secret], [types.secret_of(plain.type)])
    elif op.name == "linalg.softmax":
        type = op.operands[0].type
        _same("types", op.operands + op.results, [type] * (2 + type.startswith("tensor")))
        if not types.is_float(type) or attributes.integer(op.props["dimension"]) not in range(len(types.shape(type))):
            raise Malformed("it takes floats, and the number of one of their dimensions")
    elif op.name == "linalg.index":
        _same("results", op.results, ["index"])
        if (nest := op.block.parent).name in FORMS or nest.name == "file":
            loops = linalg.indexing_maps(module, nest)[0].dimensions if nest.name in linalg.STRUCTURED else 0
            if attributes.integer(op.props["dim"]) not in range(loops):
                raise Malformed("it must name a loop of the linalg op that holds it")
    elif "diagonal_indices" in op.props:
        for name in op.props.keys() & {"diagonal_indices", "source_row_indices"}:
            attributes.integers(op.props[name])
    elif op.name == "mgmt.level_reduce" and attributes.integer(op.props.get("levelToDrop", "1")) not in range(1 << 16):
        raise Malformed("levelToDrop must be a small number that is not negative")


def _verify_loop_nest(module: Module, op: Op) -> None:
    inputs = linalg.input_count(op)
    outputs = _types(op.operands[inputs:])
    if not outputs or not all(map(types.is_shaped, outputs)):
        raise Malformed("it needs tensors or memrefs as its outputs")
    _same("results", op.results, [type for type in outputs if op.results or type.startswith("tensor")])
    _same("block arguments", op.regions[0].args, [types.element(type) for type in _types(op.operands)])
    _ends(op.regions[0], "linalg.yield", [types.element(type) for type in outputs])
    maps = linalg.indexing_maps(module, op)
    ranks = [len(types.shape(type)) for type in _types(op.operands)]
    if (indexed := [len(affine.expressions) for affine in maps]) != ranks:
        raise Malformed(f"it indexes operands of ranks {indexed}, but has operands of ranks {ranks}")
    loops = maps[0].dimensions
    if any((affine.dimensions, affine.symbols) != (loops, 0) for affine in maps):
        raise Malformed("its indexing maps must all have the same loops, and no symbols")
    if not {loop for affine in maps for loop in affine.plain_dimensions()}.issuperset(range(loops)):
        raise Malformed("one of its loops takes its size from no operand")


def _verify_regions(module: Module, op: Op) -> None:
    body, results = op.regions[0], _types(op.results)
    terminator = op.name.partition(".")[0] + ".yield"
    match op.name:
        case "func.func":
            arguments, returned = types.signature(op.props["function_type"])
            if op.block.parent.name not in ("builtin.module", "file"):
                raise Malformed("a function must sit directly in a module")
            if body.ops or body.args:
                _same("arguments", body.args, arguments)
                _ends(body, "func.return", returned)
        case "secret.generic":
            _same("block arguments", body.args, [types.plain_of(value.type) for value in op.operands])
            _same("results", op.results, list(map(types.secret_of, results)))
            _ends(body, terminator, list(map(types.plain_of, results)))
        case "scf.for" | "affine.for":
            if op.name == "scf.for":
                counter, bounds = body.args[0].type if body.args else "index", 3
            else:
                counter = "index"
                bounds = _affine_inputs(module, op, "lowerBoundMap") + _affine_inputs(module, op, "upperBoundMap")
                if (attributes.integer(op.props["step"]) or 0) < 1:
                    raise Malformed("the step must be positive")
            _same("operands", op.operands, [counter] * bounds + results)
            _same("block arguments", body.args, [counter, *results])
            _ends(body, terminator, results)
        case "scf.if" | "affine.if":
            tests = ["i1"] if op.name == "scf.if" else ["index"] * _affine_inputs(module, op, "condition")
            _same("operands", op.operands, tests)
            for region in op.regions:
                _same("block arguments", region.args, [])
                if region is body or region.ops or results:
                    _ends(region, terminator, results)
        case "tensor.pad" | "tensor.generate":
            shape = types.shape(results[0])
            if op.name == "tensor.pad":
                _verify_properties(module, op)
            else:
                _same("sizes", op.operands, ["index"] * shape.count(None))
            _same("block arguments", body.args, ["index"] * len(shape))
            _ends(body, terminator, [types.element(results[0])])
        case "scf.while":
            _same("block arguments", body.args, _types(op.operands))
            _ends(body, "scf.condition", ["i1", *results])
            _same("block arguments", op.regions[1].args, results)
            _ends(op.regions[1], terminator, _types(op.operands))

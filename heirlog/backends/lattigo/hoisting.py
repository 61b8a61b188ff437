"""Letting the rotations of one ciphertext share its decomposition, which is about half of their work.

HEIR has no op for that. Two ops of our own stand for it until they become calls of the Go in go/hoisting.
"""

import re
from collections import defaultdict

from heirlog.backends.lattigo.toolchain import MODULE
from heirlog.ir import attributes, constants, types
from heirlog.ir.core import LOOP_OPS, Module, Op, Value
from heirlog.ir.rewriter import Rewriter

DECOMPOSE, ROTATE = "lattigo.rlwe.decompose", "lattigo.rlwe.hoisted_rotate"
_ROTATION = re.compile(r"lattigo\.(ckks\.rotate|bgv\.rotate_columns)(_new)?")


def hoist_rotations(module: Module) -> None:
    """For each ciphertext that several ops rotate, or one op in a loop."""
    rotations: dict[Value, list[Op]] = defaultdict(list)
    for op in module.walk():
        if _ROTATION.fullmatch(op.name):
            rotations[op.operands[1]].append(op)
    rewriter = Rewriter(module)
    for source, ops in rotations.items():
        around = [ops[0], *ops[0].ancestors()]
        around = around[: [op.block for op in around[:-1]].index(source.block) + 1]
        evaluator = ops[0].operands[0]
        if (len(ops) == 1 and LOOP_OPS.isdisjoint(op.name for op in around)) or evaluator.owner is evaluator.op:
            continue
        digits = rewriter.insert_before(around[-1], Op(DECOMPOSE, [evaluator, source], [source.type]), ops[0])
        for op in ops:
            shift = op.operands[-1]
            if "static_shift" in op.props:
                number = attributes.integer(op.props["static_shift"]) or 0
                shift = rewriter.insert_before(op, constants.constant(number, "index", op.offset)).results[0]
            rewriter.supersede(op, Op(ROTATE, [evaluator, source, shift, *digits.results], [source.type]))
    rewriter.commit()


def as_calls(module: Module, entry: str) -> Module:
    """A copy that heir-translate can read. What it calls are stand-ins, whose Go `with_helpers` replaces."""
    if not any(op.name == DECOMPOSE for op in module.walk()):
        return module
    copy = module.clone()
    rewriter, stand_ins = Rewriter(copy), dict[str, Op]()
    for op in list(copy.walk()):
        if op.name in (DECOMPOSE, ROTATE):
            operands = op.operands if op.name == DECOMPOSE else [op.operands[3], op.operands[2]]
            name = f"{entry}__decompose" if op.name == DECOMPOSE else f"{entry}__rotate_by_{operands[1].type}"
            rewriter.supersede(op, Op("func.call", operands, [op.results[0].type], {"callee": f'@"{name}"'}))
            stand_ins.setdefault(name, _stand_in(name, [value.type for value in operands], op.results[0].type))
    for function in stand_ins.values():
        rewriter.insert_after(copy.functions()[-1], function)
    rewriter.commit()
    return copy


def _stand_in(name: str, arguments: list[str], result: str) -> Op:
    function = Op(
        "func.func", props={"function_type": types.function_type(arguments, [result]), "sym_name": f'"{name}"'}
    )
    body = function.add_region(arguments)
    body.append(Op("func.return", [body.args[arguments.index(result)]]))
    return function


def with_helpers(code: str, entry: str, scheme: str) -> str:
    """`entry` is the Go name of the entry function."""
    code, found = re.subn(rf"(?ms)^func {entry}__(decompose|rotate_by_\w+)\(.*?^}}\n", "", code)
    if not found:
        return code
    helpers = (MODULE / "hoisting" / "hoisting.go").read_text().partition("\n)\n")[2]
    helpers = helpers.replace("*ckks.", "*ckks." if scheme == "ckks" else "*bgv.").replace("Entry__", f"{entry}__")
    return re.sub(rf"\b{entry}__rotate_by_\w+", f"{entry}__rotate", code) + helpers

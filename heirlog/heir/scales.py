"""The scales of a BGV program's plaintexts, which follow from its primes.

HEIR's own analysis gives up, or gives two terms of a sum different scales. Here every rescaled ciphertext of one level
has one scale, and every product the square of that, so that any two terms match.
"""

from heirlog.ir import annotations, types
from heirlog.ir.core import Block, Module, Op, Value
from heirlog.targets.parameters import SchemeParameters


def assign_scales(module: Module, parameters: SchemeParameters) -> None:
    """Annotate each `mgmt.init` and `mgmt.adjust_scale`, from which HEIR then propagates the rest."""
    top = max((mgmt.level for op in module.walk() for _, mgmt in annotations.declared(op)), default=0)
    if top >= len(parameters.q):
        return
    modulus, rescaled = parameters.plaintext_modulus, {top: 1}
    for level in range(top, 0, -1):
        rescaled[level - 1] = rescaled[level] ** 2 * pow(parameters.q[level], -1, modulus) % modulus
    scales: dict[Value, int] = {}

    def annotate(op: Op, scale: int) -> None:
        if mgmt := annotations.read(op.attrs):
            op.attrs = {**op.attrs, annotations.KEY: str(mgmt._replace(scale=scale % modulus))}

    def follow(block: Block) -> None:
        ops: list[Op] = []
        for op in block.ops:
            for region in op.regions:
                pairs = zip(reversed(region.args), reversed(op.operands), strict=False)
                scales.update((inner, scales[outer]) for inner, outer in pairs if outer in scales)
                follow(region)
                pairs = zip(op.results, region.ops[-1].operands if region.ops else (), strict=False)
                scales.update((result, scales[inner]) for result, inner in pairs if inner in scales)
            mgmt, known = annotations.read(op.attrs), [scales[value] for value in op.operands if value in scales]
            if op.name == "mgmt.init" and mgmt:
                annotate(op, rescaled[mgmt.level])
            elif mgmt and known and not op.regions:
                scale, plaintext = known[0], known[0]
                if op.name in ("arith.muli", "mgmt.adjust_scale"):
                    scale = known[0] * known[1] if known[1:] else rescaled[mgmt.level] ** 2
                    plaintext = scale * pow(known[0], -1, modulus)
                elif op.name == "mgmt.modreduce":
                    scale *= pow(parameters.q[mgmt.level + 1], -1, modulus)
                if op.name == "mgmt.adjust_scale":
                    annotate(op, scale)
                for index, value in enumerate(op.operands):
                    if value.op.name == "mgmt.init":  # Each user gets its own.
                        ops.append(value.op.clone({}))
                        annotate(ops[-1], plaintext)
                        op.operands[index] = ops[-1].results[0]
                scales.update(dict.fromkeys(op.results, scale % modulus))
            elif op.name == "secret.conceal":
                scales[op.results[0]] = 1
            ops.append(op)
        block.set_ops(ops)

    for function in module.functions():
        scales.update((value, 1) for value in function.regions[0].args if types.is_secret(value.type))
        follow(function.regions[0])

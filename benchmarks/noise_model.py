"""Prints the bits that the noise model promises beside those that SEAL measures, and fails if it promises more.

python -m benchmarks.noise_model
"""

import math

from heirlog.analysis.noise import noise_budget
from heirlog.analysis.relations import Analysis
from heirlog.backends.seal import run_encrypted
from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options

STEPS = {
    "x·x": "%out = arith.mul? %in, %in : TYPE",
    "x·x + x": "%out.a = arith.mul? %in, %in : TYPE\n%out = arith.add? %out.a, %in : TYPE",
    "x·rotate(p·x)": """%out.a = arith.mul? %in, %p : TYPE
        %out.b = tensor_ext.rotate %out.a, %one : TYPE, index
        %out = arith.mul? %out.b, %in : TYPE""",
}
ROWS = (
    *(("bgv", "x·x", 7, bits) for bits in (30, 36, 40, 45)),
    *(("bgv", "x·x", 1, bits) for bits in (30, 50)),
    *(("bgv", "x·x + x", 3, bits) for bits in (36, 38, 40, 50)),
    ("bgv", "x·rotate(p·x)", 2, 45),
    ("bfv", "x·x", 4, 45),
    ("ckks", "x·x", 3, 40),
    ("ckks", "x·rotate(p·x)", 2, 40),
)


def chain(step: str, count: int, scheme: str) -> str:
    steps = [STEPS[step].replace("%in", f"%x{n}").replace("%out", f"%x{n + 1}") for n in range(count)]
    head = "func.func @f(%x0: TYPE {secret.secret}, %p: TYPE) -> TYPE {\n%one = arith.constant 1 : index"
    text = "\n".join([head, *steps, f"return %x{count} : TYPE", "}"])
    kind = "f" if scheme == "ckks" else "i"
    return text.replace("TYPE", f"tensor<8192x{kind}64>").replace("?", kind)


def main() -> None:
    print("| Scheme | Program | Prime bits | Relinearize first | Modreduce first |\n|---|---|---:|---:|---:|")
    overpromised = False
    for scheme, step, count, bits in ROWS:
        cells = []
        for order in ("relinearize-first", "modreduce-first"):
            given = parse(chain(step, count, scheme), "chain.mlir")
            module = optimise(given, Options(scheme=scheme, order=order)).module
            levels = sum(op.name == "mgmt.modreduce" for op in module.walk())
            primes = (60, *[bits] * min(7, levels or count))
            options = Options(scheme=scheme, ring_size=16384, prime_bits=primes, plaintext_modulus=65537)
            signs = [1 - 2 * (n.bit_count() % 3 == 1) for n in range(8192)]
            outcome = run_encrypted(module, None, [] if scheme == "ckks" else [signs, signs], options=options)
            measured = -math.log2(outcome.error) if outcome.noise_budget is None else outcome.noise_budget
            budget = noise_budget(Analysis(module, options), options)
            promised = budget.remaining[module.functions()[0].regions[0].ops[-1].operands[0]] if budget else math.inf
            overpromised |= promised > measured
            cells.append(f"{promised:.1f} / {measured:.0f}")
        print(f"| {scheme.upper()} | {step}, {count} deep | {bits} | {' | '.join(cells)} |", flush=True)
    if overpromised:
        raise SystemExit("the model promised more than SEAL measured")


if __name__ == "__main__":
    main()

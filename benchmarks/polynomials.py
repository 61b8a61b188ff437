"""Depth, products and relinearizations of dense polynomials, as heirlog and as heir-opt lower them.

Every figure is counted in the final program, after levels are assigned and relinearizations placed under CKKS.
Run `python -m benchmarks.polynomials`. HEIR's columns need the `heir` extra.
"""

import importlib.util
import random
import re
import subprocess
import time
from pathlib import Path
from typing import Literal

from heirlog.driver.pipeline import optimise
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.polynomial import lower_poly
from heirlog.support.options import Options

DEGREES = (7, 15, 31, 63, 127)
TYPE = "tensor<8xf64>"


def program(degree: int, chebyshev: bool) -> str:
    generator = random.Random(degree)
    numbers = [f"{generator.uniform(0.1, 0.9):.6f}" for _ in range(degree + 1)]
    if chebyshev:
        body = f"chebyshev_polynomial<[{', '.join(numbers)}]>"
    else:
        body = f"float_polynomial<{' + '.join(f'{number} x**{k}' for k, number in enumerate(numbers))}>"
    return f"""!p = !polynomial.polynomial<ring=<coefficientType=f64>>
func.func @f(%x: {TYPE} {{secret.secret}}) -> {TYPE} {{
  %y = polynomial.eval #polynomial.typed_{body} : !p, %x {{domain_lower = -1.0, domain_upper = 1.0}} : {TYPE}
  return %y : {TYPE}
}}"""


def counts(text: str) -> str:
    """Depth / products / relinearizations of a managed program."""
    levels = [int(level) for level in re.findall(r"<level = (\d+)", text)]
    executed = optimise(parse(text), Options(passes=())).report["after"]
    return f"{max(levels) - min(levels)} / {executed['products']} / {executed['relinearizations']}"


def by_heirlog(text: str, method: Literal["depth", "ps"], target: str) -> str:
    return counts(str(optimise(parse(text), Options(scheme="ckks", target=target, poly_method=method)).module))


def by_heir(text: str, method: str) -> str:
    package = importlib.util.find_spec("heir")
    if package is None or package.origin is None:
        return "not installed"
    passes = [
        f"--lower-polynomial-eval=method={method}",
        *("--wrap-generic", "--canonicalize", "--cse", "--annotate-module=backend=lattigo scheme=ckks"),
        *("--secret-insert-mgmt-ckks=min-slot-count=8 level-budget=40", "--optimize-relinearization"),
    ]
    binary = Path(package.origin).with_name("heir-opt")
    return counts(subprocess.run([binary, *passes], input=text, capture_output=True, text=True, check=True).stdout)


def lowering_seconds(text: str) -> float:
    context = Context(parse(text), Options(scheme="ckks", target="seal"))
    start = time.process_time()
    lower_poly.run(context)
    return time.process_time() - start


def main() -> None:
    tables: tuple[tuple[bool, str, Literal["depth", "ps"]], ...] = ((True, "pscheb", "depth"), (False, "ps", "ps"))
    for chebyshev, theirs, ours in tables:
        print(f"\n{'Chebyshev' if chebyshev else 'Monomial'} basis: depth / products / relinearizations\n")
        print(f"| Degree | HEIR `{theirs}` | `{ours}`, target `heir` | `{ours}`, target `seal` |\n|---|---|---|---|")
        for degree in DEGREES:
            text = program(degree, chebyshev)
            cells = [by_heir(text, theirs), *(by_heirlog(text, ours, target) for target in ("heir", "seal"))]
            print(f"| {degree} | {' | '.join(cells)} |", flush=True)
    print(f"\nLowering degree {DEGREES[-1]}: {lowering_seconds(program(DEGREES[-1], True)):.2f} s of CPU")


if __name__ == "__main__":
    main()

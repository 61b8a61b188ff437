"""Chains of squares, and the choice of their parameters."""

import heirlog
from heirlog.analysis.executions import count_executions
from heirlog.analysis.relations import Analysis
from heirlog.parameters.chooser import Chooser
from heirlog.parameters.circuit import circuit_of
from heirlog.parameters.demands import Demands
from heirlog.targets import load_target


def squarings(depth, element="f32"):
    """The first is of x and x rotated, so that the client cannot do the rotation."""
    lines = ["%k = arith.constant 1 : index", "%x0 = tensor_ext.rotate %x, %k : T, index"]
    lines += [f"%x{n + 1} = arith.mul{element[0]} %x{n}, %x{n or ''} : T" for n in range(depth)]
    text = "\n".join(["func.func @f(%x: T {secret.secret}) -> T {", *lines, f"return %x{depth} : T", "}"])
    return text.replace("T", f"tensor<8x{element}>")


def chooser(scheme, depth, budget=None, **demands):
    options = heirlog.Options(scheme=scheme, engine="clingo", passes=("manage", "place"), level_budget=budget)
    module = heirlog.optimise(heirlog.parse(squarings(depth, "f32" if scheme == "ckks" else "i16")), options).module
    analysis = Analysis(module, options)
    circuit = circuit_of(analysis, count_executions(analysis, 16))
    return Chooser(circuit, Demands(scheme=scheme, **demands), load_target("lattigo", scheme))

"""The parameters of a managed program that is not being compiled: those that it states, or those that it would get."""

from typing import NamedTuple

from heirlog.analysis.executions import Executions
from heirlog.analysis.relations import Analysis
from heirlog.explain.ring import smaller_ring
from heirlog.ir import types
from heirlog.parameters.chooser import Chooser
from heirlog.parameters.circuit import circuit_of
from heirlog.parameters.demands import Demands
from heirlog.targets import load_target
from heirlog.targets.parameters import SchemeParameters


class Outlook(NamedTuple):
    parameters: SchemeParameters
    lines: list[str]


def outlook(analysis: Analysis, executions: Executions) -> Outlook | None:
    """None unless the module states parameters, or has levels and is marked for Lattigo."""
    module, secret = analysis.module, analysis.members("secret")
    chosen, origin = SchemeParameters.of(module), "ring"
    lattigo = analysis.scheme and analysis.facts.declared and "backend.lattigo" in module.attributes()
    if not secret or not (chosen or lattigo):
        return None
    circuit, slots = circuit_of(analysis, executions), max(types.row_length(value.type) for value in secret)
    if not chosen and analysis.scheme:
        demands = Demands(scheme=analysis.scheme, slots=slots, own_go=True)
        best = Chooser(circuit, demands, load_target("lattigo", analysis.scheme)).best
        chosen, origin = best and best.parameters, "ring that compile would choose at HEIR's default settings"
    if not chosen:
        return None
    kind = " (conjugate-invariant)" * chosen.conjugate_invariant
    size = f"{origin}: size {chosen.ring_size}{kind}, with {len(chosen.q)} primes in Q and {len(chosen.p)} in P"
    return Outlook(chosen, [size, smaller_ring(chosen, slots, circuit.has("rotate"), circuit.has("bootstrap"))])

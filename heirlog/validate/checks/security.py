"""Whether the parameters that a module or the options state have 128-bit security."""

from heirlog.analysis.relations import Analysis
from heirlog.support.errors import Diagnostic, Position
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.security import Ring, shortfall

_BOOTSTRAPS = ("mgmt.bootstrap", "ckks.bootstrap")


def bootstraps_on_lattigo(analysis: Analysis) -> bool:
    on_lattigo = "backend.lattigo" in analysis.module.attributes()
    return on_lattigo and any(op.name in _BOOTSTRAPS for op in analysis.facts.ops)


def check_security(analysis: Analysis, options: Options) -> tuple[list[str], list[Diagnostic]]:
    """What was found, for the summary, and a warning if they fall short. The options do not state P."""
    if options.ring_size and options.prime_bits:
        rings, shown = [Ring("evaluation", options.ring_size.bit_length() - 1, sum(options.prime_bits))], []
    elif stated := SchemeParameters.of(analysis.module):
        rings, shown = stated.rings(bootstraps_on_lattigo(analysis)), ["the parameters have 128-bit security"]
    else:
        return [], []
    if not (fault := shortfall(rings)):
        return shown, []
    help = "take a larger ring or fewer bits, as heirlog compile does with --parameters auto"
    warning = Diagnostic(fault, Position(analysis.module.source.name), "warning", "insecure_parameters", help=help)
    return ["but the parameters fall short of 128-bit security"], [warning]

"""Whether a program's values fit its parameters, how much room its results need, and whether those are secure."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.backends.lattigo.baseline import HeirsGo
from heirlog.backends.lattigo.emitted import Go
from heirlog.ir import types
from heirlog.ir.core import Module
from heirlog.ir.kernels import LinearMap
from heirlog.running.ranges import value_ranges
from heirlog.running.ranges.inputs import entries
from heirlog.running.ranges.limits import NO_MODULI, Limit, cast_limits, limits, moduli_of
from heirlog.support.errors import Diagnostic, Position, Refusal
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.security import shortfall
from heirlog.validate.checks.meaning import impossible_ops, scheme_advice, sent_values
from heirlog.validate.checks.ranges import check_limits, check_ranges


def largest_result(analysis: Analysis, options: Options, scale_bits: int) -> float:
    """How large a number the bottom of the chain must hold.

    Arithmetic may overflow and come back, so only what is returned or bootstrapped counts. An integer with no known
    bound gets all the room that there is. Intervals lose track of many a small float, so such a one is only tested.
    """
    ranges, levels = value_ranges(analysis, options), analysis.mapping("level")
    ends = (op for op in analysis.facts.ops if op.name in ("func.return", "mgmt.bootstrap"))
    sizes = [
        max(map(abs, ranges[value])) * 2.0 ** -(scale_bits * levels.get(value, 0) * (analysis.scheme == "ckks"))
        for op in ends
        for value in op.operands
        if value in ranges
    ]
    return max(filter(math.isfinite, sizes) if analysis.scheme == "ckks" else np.minimum(sizes, 2.0**63), default=0)


def source_faults(source: Analysis, options: Options, sampled: bool = False, packed: bool = False) -> list[Diagnostic]:
    """Refuses what no scheme can do, casts that may change a value, and domains that are left. Gives the doubts.

    Where domains are `sampled`, an input that is unlike the samples may leave them. A `packed` source keeps its ops.
    """
    refuse_errors(impossible_ops(source, will_be_packed=not packed), "no ciphertext can do what this program asks")
    options = replace(options, prime_bits=(), plaintext_modulus=None)
    found = check_limits(
        source,
        options,
        cast_limits(source) if sampled else limits(source, moduli_of(source.module, options, NO_MODULI)),
    ).diagnostics
    doubts = refuse_errors(replace(each, severity="error") if each.code == "cast_range" else each for each in found)
    _refuse_other_numbers(source)
    _refuse_integer_kernels(source)
    return doubts


def _refuse_other_numbers(source: Analysis) -> None:
    reals = source.scheme == "ckks"
    for function in entries(source.module):
        if all(types.is_float(value.type) == reals for value in sent_values(source, function)):
            continue
        if reals:
            cause = "CKKS computes approximately, so it cannot take a secret integer or give any integer"
        else:
            cause = "BGV and BFV compute with integers, so they cannot take a secret float or give any float"
        raise source.module.error(function, cause, scheme_advice(source))


def _refuse_integer_kernels(source: Analysis) -> None:
    """HEIR's packing for Lattigo writes them under every scheme."""
    for op in () if source.scheme == "ckks" else source.module.walk():
        if op.name == LinearMap.OP:
            help = "pack with heir-opt --apply-config-override=config=hasKernelLinearTransform=0"
            raise source.module.error(op, f"only CKKS has a routine for {op.name}", help)


def range_faults(
    managed: Analysis, options: Options, parameters: SchemeParameters | None, spare: int
) -> list[Diagnostic]:
    """Refuses values that outgrow the parameters, and gives the doubts. Domains and casts were checked before."""
    parameters = parameters and _with_one_bottom(parameters, spare)
    found = check_ranges(managed, replace(options, prime_bits=(), plaintext_modulus=None), parameters).diagnostics
    return refuse_errors(fault for fault in found if fault.code not in ("outside_domain", "cast_range"))


def capacity_limits(managed: Analysis, parameters: SchemeParameters, spare: int) -> list[Limit]:
    """What the values of a managed program must stay within."""
    return limits(managed, moduli_of(managed.module, Options(), _with_one_bottom(parameters, spare)))


def _with_one_bottom(parameters: SchemeParameters, spare: int) -> SchemeParameters:
    """As the program sees them, for which the spare primes are part of level 0."""
    q = parameters.q
    return replace(parameters, q=(math.prod(q[: spare + 1]), *q[spare + 1 :])) if spare else parameters


def security_faults(code: Go | HeirsGo | SchemeParameters | None, managed: Module, ours: bool) -> list[Diagnostic]:
    """Parameters for Lattigo that fall short of 128 bits get a warning if the user asked for them."""
    bootstraps = any(op.name == "mgmt.bootstrap" for op in managed.walk())
    if not (fault := code and shortfall(code.rings(bootstraps) if isinstance(code, SchemeParameters) else code.rings)):
        return []
    help = "with --parameters auto, and no schemeParam of your own, they do not"
    finding = Diagnostic(fault, Position(managed.source.name), "error" if ours else "warning", "insecure_parameters")
    return refuse_errors([finding if ours else replace(finding, help=help)], "no secure parameters were found")


def refuse_errors(
    found: Iterable[Diagnostic], cause: str = "some inputs in the range give a wrong result"
) -> list[Diagnostic]:
    """Gives the findings if none is an error."""
    found = list(found)
    if errors := [fault for fault in found if fault.severity == "error"]:
        raise Refusal(Diagnostic(f"{cause}, so nothing was written", notes=tuple(errors)))
    return found

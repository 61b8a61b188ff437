"""Move relinearizations after the modreduces that they feed. They are cheaper there, but the rounding is noisier."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from heirlog.analysis.noise import NoiseBudget, NoiseModel
from heirlog.analysis.noise_bounds import read_parameters
from heirlog.analysis.relations import Analysis
from heirlog.analysis.workload import ciphertexts_in
from heirlog.ir.core import Op
from heirlog.passes.context import Context

_MAX_TRIALS = 64
_FLAGS = "give --ring-size, --prime-bits and, unless the scheme is CKKS, --plaintext-modulus"


class _Site(NamedTuple):
    """`relinearize` can follow `chain`, which ends in a modreduce. That saves `saving` microseconds each time."""

    relinearize: Op
    chain: list[Op]
    saving: int


def run(context: Context) -> None:
    order = context.options.order
    if "mgmt.modreduce" not in context.op_names:
        return
    choices = _choices(context.analysis)
    if order == "auto":
        sites = _choose(context, [max(ends, key=lambda site: site.saving) for ends in choices])
    else:
        sites = [ends[-1] for ends in choices]
    context.sections["order"] = {"sites": len(choices), "modreduce_first": len(sites)}
    if choices:
        context.summary.append(f"order: modreduce first at {len(sites)} of {len(choices)} sites")
    if sites and order == "modreduce-first":
        message = "a modreduce at degree 2 costs 7 to 8 bits of noise budget or precision, and more with tight primes"
        context.warn(sites[0].chain[-1], message, "--order auto changes the order only where the budget holds")
    if sites:
        _swap(context, sites)


def _choices(analysis: Analysis) -> list[list[_Site]]:
    """For each relinearization that can move, one site for each modreduce that it could follow."""
    analysis.need("can_follow", "ciphertext_op", "level", "degree")
    roles, levels, degrees = map(analysis.mapping, ("ciphertext_op", "level", "degree"))
    cost = analysis.target.cost
    chains = defaultdict(list)
    for relinearize, op in analysis.rows("can_follow"):
        chains[relinearize].append(op)
    choices = []
    for relinearize, chain in chains.items():
        degree, ends = degrees[relinearize.operands[0]], []
        saving = cost("relinearize", levels.get(relinearize.results[0], 0), degree)
        for count, op in enumerate(chain, 1):
            level = levels.get(op.operands[0], 0)
            saving -= cost(roles[op], level, degree) - cost(roles[op], level)
            if roles[op] == "modreduce":
                later = cost("relinearize", levels.get(op.results[0], 0), degree)
                ends.append(_Site(relinearize, chain[:count], (saving - later) * ciphertexts_in(op.results[0].type)))
        if ends:
            choices.append(ends)
    return choices


def _choose(context: Context, sites: list[_Site]) -> list[_Site]:
    """The sites that pay and that the noise allows. If something rules out all of them, a warning says what."""
    if not sites:
        return []
    analysis, options, first = context.analysis, context.options, sites[0].relinearize

    def keep(reason: str, help: str = "") -> list[_Site]:
        context.warn(first, f"--order auto keeps relinearize-first: {reason}", help)
        return []

    if "modreduce" not in analysis.target.accepts_quadratic:
        help = "name your backend with --target seal, openfhe or lattigo"
        return keep(f"target {options.target} takes only degree 1 in a modreduce", help)
    if not (sites := [site for site in sites if site.saving > 0]):
        return keep(f"the other order costs no less on target {options.target}")
    if (parameters := read_parameters(context.module, options)) is None:
        return keep("the encryption parameters are not known, so neither is the noise", _FLAGS)
    model = NoiseModel(analysis, parameters, options.assumed_trips)
    given = model.budget({})
    if given.diagnostics:
        return keep(
            f"even this order leaves no safe noise budget ({given.diagnostics[0].position})", "use larger primes"
        )
    if given.doubts:
        return keep(f"{given.doubts[0].message} ({given.doubts[0].position})")

    def budget(chosen: list[_Site]) -> NoiseBudget:
        return model.budget({site.relinearize: site.chain for site in chosen})

    def holds(chosen: list[_Site]) -> bool:
        trial = budget(chosen)
        lost = given.least - trial.least if parameters.scheme == "ckks" else 0
        return not trial.diagnostics and not trial.doubts and lost <= options.precision_allowance

    if holds(sites):
        return sites
    # The chain is tight. Where a prime is too small to absorb the rounding, the margin that is left stays unspent.
    absorbs = model.bounds.absorbs_quadratic_rounding
    roomy = [site for site in sites if absorbs(model.level(site.chain[-1].operands[0]))]
    runs = context.executions.blocks
    roomy.sort(key=lambda site: -site.saving * runs.get(site.relinearize.block, 0))
    if chosen := _greedy(roomy, holds):
        return chosen
    if parameters.scheme != "ckks":
        return keep("the other order would exhaust the noise budget", "use larger primes")
    lost = given.least - budget(sites).least
    reason = f"the other order would lose {lost:.1f} of {given.least:.1f} bits of precision"
    return keep(reason, f"--precision-allowance is {options.precision_allowance:g}")


def _greedy(sites: list[_Site], holds: Callable[[list[_Site]], bool]) -> list[_Site]:
    """As many of the first sites as hold together, found by halving the groups that do not."""
    chosen: list[_Site] = []
    groups = [sites] if sites else []
    for _ in range(_MAX_TRIALS):
        if not groups:
            break
        group = groups.pop()
        if holds(chosen + group):
            chosen += group
        elif half := len(group) // 2:
            groups += [group[half:], group[:half]]
    return chosen


def _swap(context: Context, sites: list[_Site]) -> None:
    with context.rewrite() as rewriter:
        for relinearize, chain, _ in sites:
            rewriter.set_operand(chain[0], 0, relinearize.operands[0])
            rewriter.set_operand(relinearize, 0, chain[-1].results[0])
            rewriter.move_after(chain[-1], relinearize)
            rewriter.replace_uses(chain[-1].results[0], relinearize.results[0])

"""What a secret must stay within: what a cast keeps, a domain, the moduli, and what a bootstrap restores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from heirlog.analysis.relations import Analysis
from heirlog.ir import kernels, types
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.elementwise import is_logic_on_bits
from heirlog.ir.kernels import SERIES_OPS
from heirlog.polynomials.patterns import ANYWHERE, Patterns, stated_domain
from heirlog.polynomials.series import DOMAIN_KEYS
from heirlog.running.ranges.inputs import entries
from heirlog.support.options import Options
from heirlog.targets.parameters import SchemeParameters, stated_text

BOOTSTRAP_LIMIT = 10.0
"""Lattigo restores x as (256 / 2π) sin(2πx / 256), which is 1% short here."""
_DOMAIN_TOLERANCE = 1e-5
_CASTS = {f"arith.{name}" for name in ("extsi", "extui", "sitofp", "uitofp", "index_cast", "index_castui")}
_CHOICES = ("arith.select", "scf.if")
NO_MODULI = SchemeParameters(0, (), ())
"""In place of a module's own parameters, these set no limit."""


@dataclass(frozen=True, eq=False)
class Limit:
    """When `op` runs, `value` must lie from `low` to `high`, which `what` puts in words.

    Arithmetic modulo a modulus may overflow and come back, so only a value that is then decrypted or bootstrapped
    is `decisive`. A limit on `coefficients` binds those of the encoding, which are no larger than the largest slot.
    """

    code: str
    op: Op
    value: Value
    low: float
    high: float
    what: str
    decisive: bool = True
    coefficients: bool = False

    @property
    def on_integers(self) -> bool:
        """Whether it binds the exact number in a ciphertext, which does not wrap at its type's width."""
        return self.code in ("cast_range", "plaintext_overflow")

    def excess(self, low: float, high: float) -> float:
        """How far these numbers pass the limit. It is kept if that is not above 0."""
        below = self.low - low if self.low > -math.inf else -math.inf
        return max(below, high - self.high if self.high < math.inf else -math.inf)


class Moduli(NamedTuple):
    """What is known of the parameters. `prime_bits` runs from level 0 up."""

    prime_bits: tuple[float, ...]
    scale_bits: float
    plaintext_modulus: int


def moduli_of(module: Module, options: Options, parameters: SchemeParameters | None = None) -> Moduli:
    """What the options say, completed by `parameters` or else by the module's `schemeParam`."""
    known = parameters or SchemeParameters.read(stated_text(module))
    bits = tuple(map(float, options.prime_bits)) or tuple(math.log2(max(prime, 1)) for prime in known.q)
    scale = (0 if options.prime_bits else known.log_scale) or (bits[-1] if bits else 0)
    return Moduli(bits, scale, options.plaintext_modulus or known.plaintext_modulus)


def limits(analysis: Analysis, moduli: Moduli) -> list[Limit]:
    """Each kind in source order."""
    return [*cast_limits(analysis), *domain_limits(analysis), *_bootstraps(analysis), *_capacities(analysis, moduli)]


def cast_limits(analysis: Analysis) -> list[Limit]:
    """Lowering drops a cast, so its operand must be a number that it keeps. A secret condition must be 0 or 1."""
    if not any(map(_widens, analysis.facts.ops)):
        return []
    analysis.need("secret_cast", "secret", "encrypted")
    found = []
    for op, value, sign in analysis.rows("secret_cast"):
        if _widens(op):
            size = 2 ** min(types.integer_bits(value.type) or 0, 1000)
            low, high = (-size // 2, size // 2 - 1) if sign == "signed" else (0, size - 1)
            verb = "keeps of" if op.name in _CASTS else "reads from"
            what = f"the [{low}, {high}] that this {op.name} {verb} an {types.element(value.type)}"
            found.append(Limit("cast_range", op, value, float(low), float(high), what))
    return found


def _widens(op: Op) -> bool:
    if op.name not in _CASTS:
        return op.name in _CHOICES or is_logic_on_bits(op)
    return (types.integer_bits(op.operands[0].type) or 0) < (types.integer_bits(op.results[0].type) or math.inf)


def domain_slack(low: float, high: float) -> float:
    """How far an operand may pass the ends of this domain."""
    return _DOMAIN_TOLERANCE * (high - low if high - low < math.inf else 1)


def domain_limits(analysis: Analysis) -> list[Limit]:
    module, patterns = analysis.module, Patterns(analysis.module)
    stating = [op for op in analysis.facts.ops if op.name in SERIES_OPS or not op.attrs.keys().isdisjoint(DOMAIN_KEYS)]
    found: list[Limit] = []
    matched: set[Op] = set()
    # Last first, so that the exp inside a sigmoid is not taken for a function of its own.
    for op in reversed(analysis.facts.ops) if stating else ():
        if op.name in SERIES_OPS and op.operands:
            operand, domain, subject = op.operands[0], stated_domain(module, op), op.name
            chebyshev = "chebyshev" in op.name + module.resolve(op.props.get("polynomial", ""))
            if op.name in kernels.KERNELS or (domain == ANYWHERE and chebyshev and types.is_float(operand.type)):
                domain = (-1, 1)
        elif op not in matched and (match := patterns.match(op)) and match.power is None:
            operand, domain, subject = match.operand, patterns.domain(match), match.function.name
            matched.update(match.ops)
        else:
            continue
        if domain != ANYWHERE:
            low, high = domain
            slack = domain_slack(low, high)
            what = f"the domain [{low:g}, {high:g}] of this {subject}"
            found.append(Limit("outside_domain", op, operand, low - slack, high + slack, what))
    secret = analysis.members("secret") if found else set()
    return [limit for limit in reversed(found) if limit.value in secret]


def _bootstraps(analysis: Analysis) -> Iterator[Limit]:
    what = f"the ±{BOOTSTRAP_LIMIT:g} that a bootstrap restores to within 1%"
    for op in analysis.facts.ops if analysis.scheme in ("ckks", None) else ():
        if op.name == "mgmt.bootstrap" and (analysis.scheme or types.is_float(op.operands[0].type)):
            yield Limit("bootstrap_range", op, op.operands[0], -BOOTSTRAP_LIMIT, BOOTSTRAP_LIMIT, what, True, True)


def _capacities(analysis: Analysis, moduli: Moduli) -> Iterator[Limit]:
    if moduli.plaintext_modulus and analysis.scheme != "ckks":
        half = moduli.plaintext_modulus // 2
        what = f"the ±{half} that plaintext modulus {moduli.plaintext_modulus} holds"
        for op, value, leaves in _ciphertexts(analysis):
            if types.integer_bits(value.type) and types.element(value.type) != "index":
                yield Limit("plaintext_overflow", op, value, -half, half, what, leaves)
    elif moduli.prime_bits and analysis.scheme in ("ckks", None):
        yield from _room_above_scale(analysis, moduli)


def _room_above_scale(analysis: Analysis, moduli: Moduli) -> Iterator[Limit]:
    analysis.need("secret", "level", "top_level", "annotated", "has_modreduce", "product_scale")
    levels, squared, top = analysis.mapping("level"), analysis.members("product_scale"), len(moduli.prime_bits) - 1
    if levels and not analysis.rows("has_modreduce"):  # The rules follow scales only for a modreduce's sake.
        squared = analysis.assuming(has_modreduce=[()]).members("product_scale")
    # Without annotations, a fresh ciphertext has every prime.
    shift = 0 if analysis.rows("annotated") else max(0, top - max(analysis.members("top_level"), default=0))

    def limit(op: Op, value: Value, level: int, scale: float, decisive: bool) -> Limit:
        bits = sum(moduli.prime_bits[: min(max(level, 0), top) + 1]) - scale
        size = 2.0 ** min(bits - 1, 1000)
        what = f"the ±{size:.6g} that the {bits:.0f} bits above the scale hold at level {level}"
        return Limit("modulus_overflow", op, value, -size, size, what, decisive, True)

    for op, value, leaves in _ciphertexts(analysis):
        if not (analysis.scheme or types.is_float(value.type)):
            continue
        if value in levels:
            declared = analysis.facts.declared.get(value)
            scale = max((declared and declared.scale) or 0, 0) or moduli.scale_bits * (1 + (value in squared))
            yield limit(op, value, levels[value] + shift, min(scale, 1e6), leaves)
        elif leaves:  # Its level is yet to be chosen.
            yield limit(op, value, 0, moduli.scale_bits, top == 0)
            yield limit(op, value, top, moduli.scale_bits, True)


def _ciphertexts(analysis: Analysis) -> Iterator[tuple[Op, Value, bool]]:
    """Each secret where it is made, and again, as True, where it is decrypted or bootstrapped."""
    secret, outermost = analysis.members("secret"), set(entries(analysis.module))
    for op in analysis.facts.ops:
        if op.name in ("secret.reveal", "mgmt.bootstrap") or (
            op.name == "func.return" and op.block.parent in outermost
        ):
            yield from ((op, value, True) for value in op.operands if value in secret)
        if op in outermost or not op.regions or op.name.startswith("linalg."):
            made = op.regions[0].args if op in outermost else op.results
            yield from ((op, value, False) for value in made if value in secret)

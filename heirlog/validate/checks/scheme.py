"""The degrees, levels and scales of a program in `ckks`, `bgv` and `lwe` ops.

Only the types of a function's arguments are believed. Each op's result is worked out from its operands and must be
what its type claims, and both ends of each edge must agree, so that by induction every type is true on every trip.
This restates the rules of invariants.lp for types in place of annotations, and for scales too large for clingo.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from heirlog.ir import attributes
from heirlog.ir.attributes import Malformed
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.symbols import callees, interface
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict
from heirlog.targets.selection import scheme_of, target_for
from heirlog.validate.checks.scheme_types import Encoded, is_encrypted, mentions_encrypted, read_element
from heirlog.validate.checks.wording import counted, name

_ARITHMETIC = {name: name for name in ("add", "sub", "mul", "negate", "add_plain", "mul_plain")}
_ARITHMETIC["sub_plain"] = "add_plain"
_SHARED = {**_ARITHMETIC, "relinearize": "relinearize", "level_reduce": "level_reduce"}
_ROLES = {
    **{f"{dialect}.{name}": role for dialect in ("ckks", "bgv") for name, role in _SHARED.items()},
    **{f"lwe.r{name}": role for name, role in _ARITHMETIC.items()},
    **dict.fromkeys(("ckks.rotate", "bgv.rotate_cols", "bgv.rotate_rows"), "rotate"),
    **dict.fromkeys(("ckks.rescale", "bgv.modulus_switch"), "modreduce"),
    **dict.fromkeys(("kernel.linear_transform", "kernel.apply_linear_transform"), "transform"),
    "kernel.eval_chebyshev": "series",
    "ckks.bootstrap": "bootstrap",
}
_BINARY = ("add", "sub", "mul")
_MOVES = ("extract", "insert", "extract_slice", "insert_slice", "from_elements", "splat", "concat", "cast")
_RESHAPES = ("collapse_shape", "expand_shape")
_PASS_ON = {"arith.select", "memref.load", "affine.load", *(f"tensor.{name}" for name in _MOVES + _RESHAPES)}
_INERT = {"tensor.empty", "tensor.dim", "memref.alloc", "memref.alloca", "memref.dealloc", "debug.validate"}
_INERT |= {"lwe.rlwe_decrypt", "scf.yield", "affine.yield", "scf.condition"}
_OPENFHE_SERIES = (1, 2, 3, 6, 14, 28, 60, 120, 248, 496, 1008, 2032, 4032)
"""The most terms that OpenFHE evaluates in 0, 1, 2, ... levels."""
_PREPARED_LEVEL = re.compile(r"prepared_linear_transform<\s*level\s*=\s*(\d{1,9})")
_REMEDIES = {"nonlinear_operand": "relinearize it first", "unrescaled_operand": "rescale it first"}


def check_scheme(module: Module, options: Options, force: bool = False) -> Verdict | None:
    """The verdict on the ciphertexts of the scheme level, under the target's rules; None if there are none.

    `force` is for a module whose `source` is not the text that it was read from.
    """
    if not force and not mentions_encrypted(module.source.text):
        return None
    checker = _Checker(module, options)
    for op in module.walk():
        try:
            checker.visit(op)
        except Malformed as fault:
            raise module.error(op, f"cannot read this {op.name}: {fault}") from None
    if not checker.ops:
        return None
    target, found = f"on target {checker.target.name}", (*checker.errors, *checker.doubts.values())
    if checker.errors:
        return Verdict("violated", f"violated: {counted(len(checker.errors), 'error')} {target}", found)
    if checker.doubts:
        return Verdict("unknown", f"unknown: no error found {target}, but not all was checked", found)
    what = "degrees and levels" if checker.unscaled else "degrees, levels and scales"
    rest = f"{'scales, ' * checker.unscaled}noise and value ranges are not checked there"
    return Verdict("holds", f"holds: {what} are sound at the scheme level {target}; {rest}", found)


class _Checker:
    def __init__(self, module: Module, options: Options) -> None:
        self.module, self.scheme = module, scheme_of(module, options)
        self.target = target_for(self.scheme, options)
        self.errors: list[Diagnostic] = []
        self.doubts: dict[str, Diagnostic] = {}
        self.ops, self.unscaled = 0, False
        self._openfhe = "backend.openfhe" in module.attributes()
        self._callees = callees(module)
        self._elements: dict[str, Encoded | None] = {}
        self._stored: dict[tuple[str, str], list[Value]] = defaultdict(list)
        for op in module.walk():
            if op.name == "preprocessing.store":
                self._stored[_site(module, op)] += op.operands[:1]

    def _element(self, value: Value) -> Encoded | None:
        if value.type not in self._elements:
            self._elements[value.type] = read_element(self.module.resolve(value.type)) if "!" in value.type else None
        return self._elements[value.type]

    def _fault(self, op: Op, code: str, message: str) -> None:
        self.errors.append(Diagnostic(message, self.module.position(op), code=code, help=_REMEDIES.get(code, "")))

    def _unmodeled(self, op: Op) -> None:
        message = f"nothing is known of what {op.name} does to a ciphertext of this type"
        self.doubts.setdefault(op.name, Diagnostic(message, self.module.position(op), "warning", "unmodeled_op"))

    def visit(self, op: Op) -> None:
        if op.name == "lwe.rlwe_encode" and op.results:
            self._encode(op)
        elif op.name == "preprocessing.load" and op.results:
            for source in self._stored[_site(self.module, op)]:
                self._edge(op, source, op.results[0])
        values = [*op.operands, *op.results, *(value for region in op.regions for value in region.args)]
        encrypted = [(value, self._element(value)) for value in values if is_encrypted(value.type)]
        if not encrypted:
            return
        self.ops += 1
        self.unscaled |= any(element and element.scale is None for _, element in encrypted)
        if not all(element for _, element in encrypted):
            self._unmodeled(op)
        elif op.name in _ROLES and len(op.results) == 1:
            self._compute(op, _ROLES[op.name])
        elif op.name == "lwe.rlwe_encrypt" and op.operands and len(op.results) == 1:
            self._encrypt(op)
        elif op.name == "func.return":
            self._return(op)
        elif (edges := self._edges(op)) is not None:
            for source, target in edges:
                self._edge(op, source, target)
        elif op.name not in _INERT and op.name != "func.func":
            self._unmodeled(op)

    def _edges(self, op: Op) -> list[tuple[Value, Value]] | None:
        """Each value that `op` hands on unchanged, with the one that receives it."""

        def ends(sources: Sequence[Value], targets: Sequence[Value]) -> list[tuple[Value, Value]]:
            return list(zip(reversed(sources), reversed(targets), strict=False))

        handed = [region.ops[-1].operands if region.ops else [] for region in op.regions]
        if op.name in _PASS_ON:
            return [(source, target) for source in op.operands for target in op.results]
        match op.name:
            case "memref.store" | "affine.store":
                return ends(op.operands[:1], op.operands[1:2])
            case "scf.for" | "affine.for":
                carried = op.regions[0].args[1:]
                return ends(op.operands, carried) + ends(handed[0], carried) + ends(carried, op.results)
            case "scf.while":
                before, after = (region.args for region in op.regions)
                leaving = ends(handed[0], after) + ends(handed[0], op.results)
                return ends(op.operands, before) + ends(handed[1], before) + leaving
            case "scf.if" | "affine.if":
                return [edge for values in handed for edge in ends(values, op.results)]
            case "func.call" if (body := self._callees[op].regions[0]).ops:
                return ends(op.operands, body.args) + ends(body.ops[-1].operands, op.results)
            case "func.call" if not op.results:
                return []
        return None

    def _edge(self, op: Op, source: Value, target: Value) -> None:
        given, wanted = self._element(source), self._element(target)
        if given and wanted and (difference := _difference(given, wanted)):
            quantity, found, expected = difference
            message = f"{op.name} passes {name(source)}, of {quantity} {found}, to {name(target)}, of {expected}"
            self._fault(op, f"edge_{quantity}", message)

    def _return(self, op: Op) -> None:
        for value in op.operands:
            if (element := self._element(value)) and element.degree > 1:
                message = f"a function's result needs degree 1, but {name(value)} has degree {element.degree}"
                self._fault(op, "nonlinear_result", message)

    def _encode(self, op: Op) -> None:
        claimed, scale = self._element(op.results[0]), attributes.integer(op.props.get("scale", ""))
        if claimed and scale and scale > 0:
            self._compare(op, claimed._replace(scale=scale), claimed)

    def _encrypt(self, op: Op) -> None:
        plain, claimed = self._element(op.operands[0]), self._element(op.results[0])
        if not (plain and claimed):
            return self._unmodeled(op)
        self._plaintext_level(op, op.operands[0], claimed.level)
        self._compare(op, claimed._replace(degree=1, scale=plain.scale), claimed)

    def _compare(self, op: Op, computed: Encoded, claimed: Encoded) -> None:
        if difference := _difference(computed, claimed):
            quantity, found, expected = difference
            message = f"{op.name} gives {name(op.results[0])} {quantity} {found}, but its type says {expected}"
            self._fault(op, f"{quantity}_annotation", message)

    def _compute(self, op: Op, role: str) -> None:
        """Report the first rule that `op` breaks, or else test its result's type."""
        known = [(value, element) for value in op.operands if (element := self._element(value))]
        ciphertexts = [pair for pair in known if pair[1].degree][: 1 if role == "relinearize" else None]
        plaintexts = [pair for pair in known if not pair[1].degree]
        claimed, counts = self._element(op.results[0]), (1 + (role in _BINARY), int(role.endswith("_plain")))
        if not (claimed and claimed.degree) or (len(ciphertexts), len(plaintexts)) != counts:
            return self._unmodeled(op)
        operands = ciphertexts + plaintexts
        if broken := next(self._broken_rules(op, role, operands), None):
            return self._fault(op, *broken)
        first, second = operands[0][1], operands[-1][1]
        if plaintexts or op.name == "kernel.apply_linear_transform":
            self._plaintext_level(op, plaintexts[0][0] if plaintexts else op.operands[-1], first.level)
        result = self._result(op, role, first, second, claimed)
        if result is None:
            self._unmodeled(op)
        elif not result.primes:
            message = f"{op.name} needs more levels than {name(operands[0][0])} has, at level {first.level}"
            self._fault(op, "kernel_level" if op.name.startswith("kernel.") else "level_below_zero", message)
        elif not result.plaintext_modulus and (result.scale or 0) + 1 > (bits := math.log2(math.prod(result.primes))):
            message = f"{op.name} gives scale 2^{result.scale}, but level {result.level} has only {bits:.0f} bits"
            self._fault(op, "scale_overflow", message)
        else:
            self._compare(op, result, claimed)

    def _broken_rules(self, op: Op, role: str, operands: list[tuple[Value, Encoded]]) -> Iterator[tuple[str, str]]:
        (left, first), (right, second), target = operands[0], operands[-1], self.target

        def both(quantity: Literal["degree", "level", "scale"]) -> str:
            found = f"{name(left)} has {quantity} {getattr(first, quantity)}"
            return f"{found} and {name(right)} has {quantity} {getattr(second, quantity)}"

        if role == "relinearize":
            basis = op.props.get("from_basis")
            if first.degree == 1:
                yield "needless_relinearization", f"{op.name} is given {name(left)}, which has degree 1"
            elif basis and (size := len(attributes.integers(basis))) != first.degree + 1:
                yield "degree_annotation", f"from_basis is for degree {size - 1}, but {name(left)} has {first.degree}"
        elif role not in target.accepts_quadratic:
            for value, element in operands:
                if element.degree > 1:
                    yield (
                        "nonlinear_operand",
                        f"{op.name} needs degree 1, but {name(value)} has degree {element.degree}",
                    )
        if role == "mul" and first.degree + second.degree > target.max_degree:
            yield "degree_cap", f"{op.name} passes the limit of degree {target.max_degree}: {both('degree')}"
        if role in ("add", "sub") and first.degree != second.degree and not target.mixed_degree:
            yield "unequal_degrees", f"{op.name} needs equal degrees, but {both('degree')}"
        if role == "sub" and first.degree < second.degree and target.ordered_subtraction:
            yield "unordered_subtraction", f"{op.name} cannot subtract a higher degree, but {both('degree')}"
        if role in _BINARY and first.primes != second.primes:
            primes = both("level") if first.level != second.level else "its operands have different primes"
            yield "unequal_levels", f"{op.name} needs one modulus, but {primes}"
        if role in ("add", "sub", "add_plain") and first.scale and second.scale and first.scale != second.scale:
            yield "unequal_scales", f"{op.name} needs equal scales, but {both('scale')}"
        base = math.log2(max(first.chain[1], 2)) if first.chain[1:] and not first.plaintext_modulus else math.inf
        if role in ("bootstrap", "series") and (first.scale or 0) > 1.5 * base:
            yield "unrescaled_operand", f"{op.name} is given {name(left)}, a product of scale 2^{first.scale}"

    def _result(self, op: Op, role: str, first: Encoded, second: Encoded, claimed: Encoded) -> Encoded | None:
        """None if it is not known. A level below 0 has no primes."""
        modulus, scale = first.plaintext_modulus, first.scale

        def lowered(levels: int) -> Encoded:
            return first._replace(primes=first.primes[: max(len(first.primes) - levels, 0)])

        match role:
            case "add" | "sub":
                return first._replace(degree=max(first.degree, second.degree))
            case "mul" | "mul_plain":
                if scale and second.scale:
                    scale = scale * second.scale % modulus if modulus else scale + second.scale
                return first._replace(degree=first.degree + second.degree, scale=scale if second.scale else None)
            case "relinearize":
                return first._replace(degree=len(attributes.integers(op.props.get("to_basis", "[0, 1]"))) - 1)
            case "modreduce":
                prime = first.primes[-1]
                if modulus and math.gcd(prime, modulus) > 1:
                    return None
                if scale:
                    scale = scale * pow(prime, -1, modulus) % modulus if modulus else scale - round(math.log2(prime))
                return lowered(1)._replace(scale=scale)
            case "level_reduce":
                levels = attributes.integer(op.props.get("levelToDrop", "1"))
                return None if levels is None or levels < 0 else lowered(levels)
            case "transform":
                return lowered(1)
            case "series":
                terms = len(attributes.split(self.module.resolve(op.props.get("coefficients", "[]"))))
                used = sum(terms > most for most in _OPENFHE_SERIES) if self._openfhe else (terms - 1).bit_length()
                return lowered(used) if 1 < terms <= (_OPENFHE_SERIES[-1] if self._openfhe else terms) else None
            case "bootstrap":
                level = attributes.integer(op.props.get("targetLevel", ""))
                chain = first.chain or claimed.primes
                return first._replace(primes=chain[: (claimed.level if level is None else level) + 1])
        return first

    def _plaintext_level(self, op: Op, plaintext: Value, level: int) -> None:
        """A backend works at the lower of the two levels. A plaintext's type has none, so its encoding is looked up."""
        pending, seen = [plaintext], {plaintext}
        for value in pending:
            maker = value.op if value.owner is value.op else None
            sources: Sequence[Value] = ()
            if maker and maker.name in ("lwe.rlwe_encode", "kernel.prepare_linear_transform"):
                stated = _PREPARED_LEVEL.search(self.module.resolve(value.type))
                encoded = int(stated[1]) if stated else attributes.integer(maker.props.get("level", ""))
                if encoded is not None and encoded < level:
                    message = f"{op.name} works at level {level}, but {name(plaintext)} is encoded at level {encoded}"
                    return self._fault(op, "plaintext_level", message)
            elif maker and maker.name == "preprocessing.load":
                sources = self._stored[_site(self.module, maker)]
            elif maker and maker.name in _PASS_ON:
                sources = [source for source in maker.operands if self._element(source)]
            pending += (source for source in sources if source not in seen)
            seen.update(sources)


def _site(module: Module, op: Op) -> tuple[str, str]:
    """Where HEIR keeps a plaintext that it encodes ahead: the entry function that it is for, and a number."""
    entry = next((interface(module, outer).serves for outer in op.ancestors() if outer.name == "func.func"), "")
    return entry, op.props.get("site_id", "")


def _difference(first: Encoded, second: Encoded) -> tuple[str, object, object] | None:
    if first.degree != second.degree:
        return "degree", first.degree, second.degree
    if first.primes != second.primes:
        return "level", first.level, second.level if first.level != second.level else "other primes"
    if first.scale is not None and second.scale is not None and first.scale != second.scale:
        return "scale", first.scale, second.scale
    return None

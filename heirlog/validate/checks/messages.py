"""Each violation as a diagnostic: where, what, why and the remedy."""

from heirlog.ir.core import Op, Value
from heirlog.support.errors import Diagnostic
from heirlog.validate.checks.findings import Findings, Violation
from heirlog.validate.checks.wording import counted, name, note

_RELINEARIZE = "relinearize {value} before this op, or run: heirlog opt --passes place"
_LOWER = "bring the higher one down with mgmt.modreduce or mgmt.level_reduce"
_DEEPER = "start from a higher level, or bootstrap before this op"
_MATCH_SCALES = "rescale the product first, or raise the other scale by a product with 1"
_TEXTS = {
    "nonlinear_operand": ("{role} needs degree 1, but {value} has degree {degree}", _RELINEARIZE),
    "nonlinear_result": ("a function's result needs degree 1, but {value} has degree {degree}", _RELINEARIZE),
    "nonlinear_argument": ("a call's argument needs degree 1, but {value} has degree {degree}", _RELINEARIZE),
    "nonlinear_condition": ("a condition or bound needs degree 1, but {value} has degree {degree}", _RELINEARIZE),
    "nonlinear_selection": ("what a secret selects needs degree 1, but {value} has degree {degree}", _RELINEARIZE),
    "unequal_degrees": (
        "{op} needs equal degrees, but {value} has degree {degree} and {other} has degree {expected}",
        "relinearize {value} before this op, or pass --mixed-degree if the backend can add unequal degrees",
    ),
    "unordered_subtraction": (
        "target {target} cannot subtract {value}, of degree {degree}, from {other}, of degree {expected}",
        _RELINEARIZE,
    ),
    "degree_cap": (
        "{value} has degree {degree}, above the limit of {expected}",
        "relinearize earlier, or raise --max-degree if the backend has the keys for it",
    ),
    "edge_degree": (
        "{op} passes {value}, of degree {degree}, to {other}, which {otherwise} has degree {expected}",
        "relinearize the one of higher degree, or run: heirlog opt --passes place",
    ),
    "needless_relinearization": ("{value} is relinearized, but already has degree 1", "remove this op"),
    "public_relinearization": ("{value} is relinearized, but is not a ciphertext", "remove this op"),
    "degree_annotation": (
        "{value} has degree {degree}, but is annotated with dimension = {expected_dimension}",
        "write dimension = {dimension}, or restore the op that the annotation assumes",
    ),
    "unequal_levels": ("{op} needs equal levels, but {value} is {level} and {other} is {expected_level}", _LOWER),
    "edge_level": ("{op} passes {value}, {level}, to {other}, which {otherwise} is {expected_level}", _LOWER),
    "plaintext_level": (
        "the plaintext {value} is encoded {level}, but {op} uses it {expected_level}",
        "give {value} an mgmt.init with level = {expected}",
    ),
    "level_below_zero": ("{value} is {level}, below 0", _DEEPER),
    "product_level": ("{role} needs a level to rescale by, but {value} has none left", _DEEPER),
    "kernel_level": ("{op} uses {expected_levels}, but {value} is {level}", _DEEPER),
    "bootstrap_level": (
        "a bootstrap on this backend uses {expected_levels} itself, but the top level is {found}",
        "start from a higher level",
    ),
    "level_below_minimum": ("{op} lowers {value}, which is at the lowest level", "bootstrap before this op"),
    "level_annotation": (
        "{value} is {level}, but is annotated with level = {expected}",
        "write level = {found}, or restore the op that the annotation assumes",
    ),
    "level_gain": (
        "{op} cannot raise the level, but {other} is {expected_level} and {value} is annotated {level}",
        "annotate it with the level that is left after the op",
    ),
    "unrescaled_operand": (
        "{role} needs a rescaled operand, but {value} has the scale of a product",
        "put an mgmt.modreduce of {value} before this op",
    ),
    "unrescaled_result": (
        "{value} is returned with the scale of a product, and has no level left to hold it",
        "rescale the product with mgmt.modreduce before its level is dropped",
    ),
    "unequal_scales": (
        "{op} needs equal scales, but {value} has scale {found} and {other} has scale {expected}",
        _MATCH_SCALES,
    ),
    "edge_scale": (
        "{op} passes {value}, of scale {found}, to {other}, which {otherwise} has scale {expected}",
        _MATCH_SCALES,
    ),
    "scale_annotation": (
        "{value} has scale {found}, but is annotated with scale = {expected}",
        "write scale = {found}, or restore the op that the annotation assumes",
    ),
    "captured_secret": (
        "the secret {value} is used in a secret.generic without being its operand",
        "add {value} to the generic's operands and use the block argument; HEIR takes a captured value to be public",
    ),
    "bare_secret": (
        "{op} computes on the secret {value} outside any secret.generic",
        "wrap this op in a secret.generic that has {value} as an operand",
    ),
    "hidden_secret": (
        "{other} receives the secret {value}, but its type {type} hides that",
        "give {other} the type !secret.secret<{type}>",
    ),
}
_ROLE_NAMES = {
    "rotate": "rotation",
    "bootstrap": "a bootstrap",
    "mul": "a product of ciphertexts",
    "add_plain": "a sum with a plaintext",
    "mul_plain": "a product with a plaintext",
}
_NEXT_TRIP_LEVEL = "end each trip at the level that it began with, by mgmt.bootstrap if need be, or unroll the loop"
_NEAR_STEPS = 3


class Messages:
    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        ops, values = findings.facts.ops, findings.facts.values
        self._causes = {(kind, values[value]): values[source] for kind, value, source in findings.rows("cause")[::-1]}
        self._roots: dict[tuple[str, Value], tuple[Value, int]] = {}
        self._roles: dict[Op, str] = {ops[op]: role for op, role in findings.rows("role")}
        self._lower_bounds = {values[value] for (value,) in findings.rows("lower_bound")}
        self._public_sources = {values[value]: values[source] for value, source in findings.rows("public_source")}
        self._carried = {(ops[op], values[value]) for op, value in findings.rows("carried")}
        self._relative = bool(findings.rows("relative"))

    def closes_loop(self, violation: Violation) -> bool:
        """Whether one trip hands the next another degree, level or scale than it was given."""
        return violation.code.startswith("edge_") and (violation.op, violation.other) in self._carried

    def diagnostic(self, violation: Violation) -> Diagnostic:
        code, op, value, other, found, expected = violation
        message, help = _TEXTS[code]
        if code == "edge_level" and self.closes_loop(violation) and found < expected:
            help = _NEXT_TRIP_LEVEL
        role = _ROLE_NAMES.get(self._roles.get(op, ""), op.name)
        fields = {
            "op": op.name,
            "role": role,
            "target": self._findings.target.name,
            "value": name(value),
            "other": name(other),
            "type": other.type,
            "found": found,
            "expected": expected,
            "degree": f"{found} or more" if value in self._lower_bounds and code != "degree_cap" else found,
            "dimension": found + 1,
            "expected_dimension": expected + 1,
            "level": self._level(found),
            "expected_level": self._level(expected),
            "expected_levels": counted(expected, "level"),
            "otherwise": "on entry to the loop" if self.closes_loop(violation) else "otherwise",
        }
        position = self._findings.module.position(op)
        notes = tuple(dict.fromkeys(self._notes(violation)))
        return Diagnostic(message.format_map(fields), position, code=code, notes=notes, help=help.format_map(fields))

    def _level(self, level: int) -> str:
        if not self._relative:
            return f"at level {level}"
        if level > 0:
            return "at the lowest level"
        return f"{counted(-level, 'level')} down" if level else "at the top level"

    def _notes(self, violation: Violation) -> list[Diagnostic]:
        code, op, value, other, found, expected = violation
        if code.endswith(("_secret", "_relinearization")):
            return [self._note(value, f"{name(value)} is defined here, by {value.op.name}")]
        if "scale" in code:
            chains = (self._chain("scale", start, op) for start in (value, other))
            return [] if code == "scale_annotation" else [step for chain in chains for step in chain]
        if "level" in code:
            ciphertexts = [other] if code in ("plaintext_level", "level_gain") else [value, other]
            return [step for start in ciphertexts for step in self._chain("level", start, op)]
        if code == "degree_annotation":
            return self._chain("degree", value, op) if found > 1 else []
        notes = self._chain("degree", value if found > expected else other, op)
        if source := self._public_sources.get(other):
            notes.append(self._note(other, f"{name(other)} also receives the public {name(source)}, so has degree 1"))
        return notes

    def _chain(self, kind: str, value: Value, at: Op) -> list[Diagnostic]:
        """The first few steps by which `value` inherits its degree, level or scale, and the op that set it."""
        root, distance = self._root(kind, value)
        notes: list[Diagnostic] = []
        for left in range(distance, max(distance - _NEAR_STEPS, 0), -1):
            source = self._causes[kind, value]
            if len(notes) == _NEAR_STEPS - 1 and left > 1:
                source_name = f"{name(root)}, through {counted(left - 1, 'more value')}"
            else:
                source_name = name(source)
            notes.append(self._note(value, f"{name(value)} inherits its {kind} from {source_name}"))
            value = source
        if root.op is at:
            return notes
        if root.owner is not root.op:
            reason = f"enters here, as an argument of {root.op.name}"
        else:
            reason = "multiplies two ciphertexts" if kind == "degree" else f"gets its {kind} from {root.op.name}"
        return [*notes, self._note(root, f"{name(root)} {reason}")]

    def _root(self, kind: str, value: Value) -> tuple[Value, int]:
        """The end of the chain of causes, and its length. Remembered, since many violations can share a long chain."""
        path: dict[Value, None] = {}
        while (kind, value) in self._causes and (kind, value) not in self._roots and value not in path:
            path[value] = None
            value = self._causes[kind, value]
        root, distance = self._roots.get((kind, value), (value, 0))
        for step in reversed(path):
            distance += 1
            self._roots[kind, step] = root, distance
        return root, distance

    def _note(self, value: Value, message: str) -> Diagnostic:
        return note(self._findings.module, value.op, message)

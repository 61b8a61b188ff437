"""Faults of heir-translate's C++, and what is done to the IR before it and to the text after it. See docs/heir.md."""

import re
from collections.abc import Sequence
from itertools import product

from heirlog.backends.openfhe.storage import avoid_shared_storage
from heirlog.heir.translation import refuse_names_that_are_not_code, refuse_unsigned_arithmetic
from heirlog.ir import constants, types
from heirlog.ir.core import Module, Op, Value
from heirlog.ir.rewriter import Rewriter

_SIGNED = ("cmpi", "divsi", "remsi", "floordivsi", "maxsi", "minsi")


def before_translation(module: Module) -> None:
    """No pass may follow, since it would fold the copies away."""
    refuse_names_that_are_not_code(module)
    rewriter = Rewriter(module)
    for op in list(module.walk()):
        mender = _Mender(module, op)
        if (value := mender.mended()) is not None:
            rewriter.replace(op, mender.ops, [value])
    rewriter.commit()
    refuse_unsigned_arithmetic(module)
    avoid_shared_storage(rewriter)


class _Mender:
    """Spells an op whose C++ would be wrong, or missing, with `ops` whose C++ is right."""

    def __init__(self, module: Module, op: Op) -> None:
        self.module, self.op, self.ops = module, op, list[Op]()

    def make(self, name: str, operands: Sequence[Value], type: str, **props: str) -> Value:
        self.ops.append(Op(name, operands, [type], props, offset=self.op.offset))
        return self.ops[-1].results[0]

    def number(self, number: float, type: str) -> Value:
        self.ops.append(constants.constant(number, type, self.op.offset))
        return self.ops[-1].results[0]

    def mended(self) -> Value | None:
        op = self.op
        if not (op.operands and op.results):
            return None
        name, first, type = op.name.removeprefix("arith."), op.operands[0], op.results[0].type
        if name == "negf":
            return self.make("arith.mulf", [first, self.number(-1, type)], type)
        if name in ("extsi", "extui"):
            return self.widened(first, type, signed=name == "extsi")
        if name in _SIGNED and first.type == "index":  # which is a size_t
            signed = [self.make("arith.index_cast", [value], "i64") for value in op.operands]
            result = self.make(op.name, signed, "i1" if name == "cmpi" else "i64", **op.props)
            return result if name == "cmpi" else self.make("arith.index_cast", [result], type)
        if name == "tensor.from_elements" and len(types.shape(type)) != 1:
            return self.filled(type)
        if (name == "select" or name in _SIGNED) and types.element(first.type) == (
            "i1" if name == "select" else "index"
        ):
            self.refuse_tensor(first)
        return None

    def refuse_tensor(self, value: Value) -> None:
        if types.is_shaped(value.type):
            message = f"HEIR's C++ cannot take a {value.type} as the first operand of this {self.op.name}"
            raise self.module.error(self.op, message, "compute it outside, and pass the result as an argument")

    def widened(self, value: Value, type: str, signed: bool) -> Value | None:
        """An i1 is widened without its sign and all others with it, and a tensor always to 64 bits."""
        bits = types.integer_bits(value.type) or 0
        if signed == (bits > 1) and (not types.is_shaped(type) or types.element(type) == "i64"):
            return None
        wide = self.make("arith.extsi" if bits > 1 else "arith.extui", [value], type)
        if signed == (bits > 1):
            return self.make("arith.addi", [wide, self.number(0, type)], type)
        if signed:
            return self.make("arith.subi", [self.number(0, type), wide], type)
        modulus = self.number(1 << bits, type)
        return self.make("arith.remsi", [self.make("arith.addi", [wide, modulus], type), modulus], type)

    def filled(self, type: str) -> Value:
        tensor = self.make("tensor.empty", [], type)
        places = product(*(range(size or 0) for size in types.shape(type)))
        for element, place in zip(self.op.operands, places, strict=True):
            tensor = self.make("tensor.insert", [element, tensor, *(self.number(i, "index") for i in place)], type)
        return tensor


def after_translation(code: str, plaintext_modulus: int) -> str:
    for pattern, mended in (
        # andi and ori are written as the logical operators.
        (r"( = \w+(?:\[i\])? )([&|])\2( \w+(?:\[i\])?;)", r"\1\2\3"),
        # A negative bound of type index would count as a huge one.
        (r"(for \(auto (\w+) = [\w-]+; )\2 < ([a-z]\w*)(?<!_filled_n);", r"\1int64_t(\2) < int64_t(\3);"),
        # Any number but 0 is decoded as a true bit, where the source wraps round.
        (
            r"std::vector<bool> (\w+)\(std::begin\((\w+_cast)\), std::end\(\2\)\);",
            r"std::vector<bool> \1; for (auto number : \2) \1.push_back(number & 1);",
        ),
    ):
        code = re.sub(pattern, mended, code)
    if not plaintext_modulus:
        return code
    # OpenFHE throws at an integer past the modulus, which may be a step on the way to a result that fits.
    return re.sub(r"(_filled\.push_back\(.*\])\);", rf"\1 % {plaintext_modulus});", code)

"""Faults of heir-translate's C++, and what is done to the IR before it and to the text after it. See docs/heir.md."""

import re

from heirlog.backends.openfhe.formulas import Formulas
from heirlog.backends.openfhe.movements import spell_out_movements
from heirlog.backends.openfhe.storage import avoid_shared_storage
from heirlog.heir.stages import Stages
from heirlog.ir import attributes
from heirlog.ir.core import Module
from heirlog.ir.rewriter import Rewriter


def translated(stages: Stages, module: Module, plaintext_modulus: int) -> str:
    """`module` is changed, and no pass may follow, since it would fold the copies away."""
    _refuse_names_that_are_not_code(module)
    spell_out_movements(rewriter := Rewriter(module))
    avoid_shared_storage(rewriter)
    formulas = Formulas(module)
    code = stages.translate(stages.save("in-place.mlir", formulas.module))
    return formulas.written_into(_mended(code, plaintext_modulus))


def _refuse_names_that_are_not_code(module: Module) -> None:
    """A function's name is written into the code as it is."""
    for function in module.functions():
        if not attributes.symbol_name(function).isidentifier():
            name = attributes.symbol_name(function).partition("__")[0]
            raise module.error(function, f"{name!r} cannot name a C++ function", "use letters, digits and underscores")


def _mended(code: str, plaintext_modulus: int) -> str:
    for pattern, mended in (
        # A slice's counter is named after the part, so it would be declared again where that is inserted twice.
        (r"(int64_t \w+_\d+ = 0);\n *for \(int64_t ", r"for (\1, "),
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

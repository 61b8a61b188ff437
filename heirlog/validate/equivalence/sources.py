"""A packed program against its source: each function that HEIR packed is compared with its helpers around it."""

from heirlog.ir import types
from heirlog.ir.symbols import is_private
from heirlog.running.interpreter.packing import Packing, helpers_of
from heirlog.validate.equivalence.programs import Comparand, Key


def with_helpers(program: Comparand, source: Comparand) -> tuple[Comparand, set[Key]]:
    """`program` with such functions under their source's signature, and which they are."""
    keys = {key for key in program.functions if key in source.functions and _is_packed(program, source, key)}
    if not keys:
        return program, keys
    copy = Comparand(program.module.clone(), program.kinds)
    for key in keys:
        if packing := Packing.of(copy.module, copy.functions[key]):
            packing.wrap(copy.module)
    return Comparand(copy.module, program.kinds), keys


def comparable(program: Comparand, source: Comparand, packed: set[Key]) -> list[Key]:
    """The functions of both. Packing changes a private one's signature, so it is compared inside its callers."""
    shared = [key for key in source.functions if key in program.functions]
    return [key for key in shared if key in packed or not packed or not _is_inner(source, key)]


def _is_inner(source: Comparand, key: Key) -> bool:
    return is_private(source.functions[key]) and bool(source.functions[key].regions[0].ops)


def _is_packed(program: Comparand, source: Comparand, key: Key) -> bool:
    """An original that has helpers too, or that has the packed signature and not theirs, is no source."""
    new, old = program.functions[key], source.functions[key]
    now, before = (
        [list(map(types.plain_of, written)) for written in types.signature(op.props["function_type"])]
        for op in (new, old)
    )
    if not old.regions[0].ops or helpers_of(source.module, old) or not (packing := Packing.of(program.module, new)):
        return False
    return now != before or [list(map(types.plain_of, written)) for written in packing.signature()] == before

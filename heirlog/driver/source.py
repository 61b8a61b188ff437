"""What `compile` makes of the user's source first: its limits, its entry and its range."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from heirlog.driver.conditions import Conditions
from heirlog.heir.job import Job
from heirlog.ir import annotations, types
from heirlog.ir.attributes import symbol_name, without
from heirlog.ir.core import Module, Op, Source
from heirlog.ir.rewriter import Rewriter
from heirlog.ir.symbols import callees, entry_function, interface, is_client_helper, is_private, secret_arguments
from heirlog.ir.syntax.reader import parse
from heirlog.running.interpreter.arguments import complete_arguments
from heirlog.running.interpreter.packing import Packing
from heirlog.running.ranges.inputs import DEFAULT_RANGE, Input, entries
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.support.limits import MAX_COMPILED_ELEMENTS
from heirlog.support.options import Options
from heirlog.validate.gate.trials import Draws


@dataclass(frozen=True)
class Admitted:
    """`module` is the source less the functions that are left out, and `functions` are those that its user can call.

    If the user has packed it, that is `packed`, and `module` calls it through its helpers.
    """

    module: Module
    functions: list[Op]
    packed: Module | None
    warnings: list[Diagnostic]


def marked(source: Source, name: str | None, secret: Sequence[int]) -> Module:
    """With these arguments of the entry function secret."""
    module = parse(source.text, source.name)
    if secret and any(op.regions[0].ops for op in module.functions()):
        entry, rewriter = entry_of(module, (name or "").removeprefix("@")), Rewriter(module)
        slots, already = annotations.slots(entry, "arg"), secret_arguments(entry)
        for index in secret:
            if not 0 <= index < len(slots):
                cause = f"--secret {index} names no argument of @{symbol_name(entry)}, which has {len(slots)}"
                raise module.error(entry, cause, "the first argument is --secret 0")
            slots[index] = slots[index] if already[index] else {**slots[index], "secret.secret": ""}
        annotations.set_slots(rewriter.modify(entry), "arg", slots)
        rewriter.commit()
    return module


def admit(source: Source, job: Job, secret: Sequence[int] = ()) -> Admitted:
    module = marked(source, job.entry_function, secret)
    if not any(op.regions[0].ops for op in module.functions()):
        raise HeirlogError("there is no function with a body, so there is nothing to compile", Position(source.name))
    _refuse_large_tensors(module)
    _refuse_misspelt_marks(module)
    entry, rewriter = entry_of(module, job.entry_function), Rewriter(module)
    if not any(secret_arguments(entry)) and not any(op.name == "secret.conceal" for op in entry.walk()):
        cause = f"@{symbol_name(entry)} has no secret argument, so there is nothing to encrypt"
        raise module.error(entry, cause, "mark arguments {secret.secret}, or pass --secret N")
    warnings = [] if job.emit in ("managed", "scheme") else _leave_out_others(rewriter, entry)
    packed = module.clone() if Packing.of(module, entry) else None
    entry = _as_called(module, entry) if packed else entry
    functions = [entry, *(op for op in entries(module) if op is not entry and not is_private(op))]
    return Admitted(module, functions, packed, warnings)


def _as_called(module: Module, entry: Op) -> Op:
    """Turns a packed module into a source that means the same, and gives its entry."""
    rewriter, wrapped = Rewriter(module), {}
    for function in entries(module):
        if packing := Packing.of(module, function):
            wrapped[function] = packing.wrap(module)
    for function in module.functions():
        if function not in wrapped.values() and interface(module, function).roles:
            rewriter.modify(function).attrs = without(function.attrs, "heir.interface")
            function.props = {**function.props, "sym_visibility": '"private"'}
    return wrapped[entry]


def _refuse_misspelt_marks(module: Module) -> None:
    """The argument would otherwise go to the server in cleartext."""
    for function in module.functions():
        for index, slot in enumerate(annotations.slots(function, "arg")):
            for key in slot.keys() - {"secret.secret", "secret.public"} if "secret.secret" not in slot else ():
                if key.lower().startswith("secret") or get_close_matches(key.lower(), ["secret.secret"], cutoff=0.7):
                    cause = f"'{key}' on argument {index} is no known mark, so that argument would not be encrypted"
                    raise module.error(function, cause, "write {secret.secret}, or drop the mark")


def _refuse_large_tensors(module: Module) -> None:
    for op in module.walk():
        for value in (*op.results, *(value for region in op.regions for value in region.args)):
            if (count := math.prod(size or 1 for size in types.shape(value.type))) > MAX_COMPILED_ELEMENTS:
                cause = f"{value.type} has {count:,} elements, and compile's limit is {MAX_COMPILED_ELEMENTS:,}"
                raise module.error(op, cause, "compile the program for a part of the data, and run it on each part")


def entry_of(module: Module, name: str) -> Op:
    """The named function, or else the first way in that takes a secret."""
    if name:
        if name not in map(symbol_name, module.functions()):
            raise HeirlogError(f"there is no function named @{name}", Position(module.source.name))
        return entry_function(module, name)
    public = (op for op in entries(module) if not is_private(op) and any(secret_arguments(op)))
    return next(public, None) or entry_function(module)


def _leave_out_others(rewriter: Rewriter, entry: Op) -> list[Diagnostic]:
    """Keys are made for one function. Those that it calls become private, and its helpers stay."""
    module, warnings = rewriter.module, []
    reached = [entry, *(op for op in module.functions() if interface(module, op).serves == symbol_name(entry))]
    called = callees(module)
    for function in reached:
        reached += {called[op]: None for op in function.walk() if op in called and called[op] not in reached}
    for function in module.functions():
        if function is entry or (function in reached and (is_private(function) or is_client_helper(module, function))):
            continue
        if function in reached:
            rewriter.modify(function).props = {**function.props, "sym_visibility": '"private"'}
            continue
        rewriter.erase(function)
        if not is_private(function) and not is_client_helper(module, function):
            name = symbol_name(function)
            message = f"@{name} is left out, since the keys are for @{symbol_name(entry)} alone"
            help = f"compile it with --backend-options entry-function={name}"
            warnings.append(Diagnostic(message, module.position(function), "warning", help=help))
    rewriter.commit()
    return warnings


def naming_entry(job: Job, admitted: Admitted) -> Job:
    """By itself HEIR may take another function, or take the entry for a helper because of its name."""
    name = symbol_name(entry := admitted.functions[0])
    if job.entry_function or not name.isidentifier() or not any(secret_arguments(entry)):
        return job
    return replace(job, backend_options=f"{job.backend_options} entry-function={name}".strip())


def covering(options: Options, admitted: Admitted, arguments: Sequence[Any]) -> Options:
    """The options with ranges that hold these arguments of the entry function. Code needs one for its indices too."""
    module, entry = admitted.module, admitted.functions[0]
    if any(types.element(value.type) == "index" for op in admitted.functions for value in op.regions[0].args):
        options = replace(options, index_range=options.index_range or (0, options.assumed_trips))
    complete = complete_arguments(module, entry, arguments, 0) if arguments else []
    for index, (given, data) in enumerate(zip(arguments, complete, strict=False)):
        each = Input(module, entry, index, options)
        if given is None or not each.range or types.integer_bits(each.type) == 1 or not np.size(data):
            continue
        if not np.isfinite(np.asarray(data, np.float64)).all():
            raise module.error(entry, f"argument {index} is not finite, so it cannot be encrypted")
        # A bound that the user wrote as 0.1 is a little less than the f32 of that name.
        least, most = (float(str(end)) for end in (np.min(data), np.max(data)))
        low, high = each.range if each.is_index else options.input_range or DEFAULT_RANGE
        if each.is_index:
            options = replace(options, index_range=(int(min(low, least)), int(max(high, most))))
        elif least < low or most > high:
            options = replace(options, input_range=(min(low, least), max(high, most)))
    return options


def drawn_in_range(module: Module, name: str, options: Options, conditions: Conditions) -> Sequence[Any]:
    """The arguments of a run. Where a range is stated, those that are not given are drawn from it."""
    if options.input_range is None and options.index_range in (None, (0, options.assumed_trips)):
        return conditions.arguments
    drawn = Draws(module, entry_function(module, name), options, conditions.seed).inside()
    return [other if given is None else given for given, other in itertools.zip_longest(conditions.arguments, drawn)]

"""The scheme and the target that a module and the options select."""

from dataclasses import replace

from heirlog.ir.core import Module
from heirlog.support.errors import HeirlogError
from heirlog.support.options import SCHEMES, Options
from heirlog.targets import Target, load_target


def scheme_of(module: Module, options: Options) -> str | None:
    attributes = module.attributes()
    declared = next((name for name in SCHEMES if f"scheme.{name}" in attributes), None)
    if declared and options.scheme not in (None, declared):
        raise HeirlogError(f"--scheme is {options.scheme}, but {module.source.name} says {declared}")
    return declared or options.scheme


def target_for(scheme: str | None, options: Options) -> Target:
    """The target as the options amend it."""
    target = load_target(options.target, scheme)
    if not 2 <= options.max_degree <= target.max_degree:
        raise HeirlogError(f"--max-degree must be from 2 to {target.max_degree} on target {options.target}")
    accepted = set(target.accepts_quadratic)
    if options.max_degree > 2:
        accepted.add("mul")
    if options.order == "modreduce-first":
        accepted.add("modreduce")
    mixed = target.mixed_degree if options.mixed_degree is None else options.mixed_degree
    target = replace(target, ring_size=options.ring_size, max_degree=options.max_degree)
    return replace(target, mixed_degree=mixed, accepts_quadratic=frozenset(accepted))

"""The parts of HEIR's pipeline that `compile` may run: its fits, and what follows ciphertext management."""

from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline
from heirlog.support.errors import HeirlogError

_MANAGEMENT, _FITS = "secret-insert-mgmt-", "polynomial-approximation"
_NOT_FOR_FITS = ("linalg-fuse-linear-ops", "insert-rotate", "collapse-insertion-chains", "rotate-and-reduce")
"""The first scales a layer's weights and not its bias. The others begin HEIR's packing."""


def resumed(passes: Pipeline) -> Pipeline:
    """The part of HEIR's pipeline that follows ciphertext management."""
    return passes.cut(_MANAGEMENT, after=True)[1]


def fitting(stages: Stages) -> tuple[Pipeline, Pipeline]:
    """The passes that lay a source's functions bare, and the one that fits them."""
    early, late = stages.heir.pipeline(stages.job.flags(own_passes=False)).without(*_NOT_FOR_FITS).cut(_FITS)
    if not late.passes:
        raise HeirlogError("HEIR's pipeline for these options fits no function", help="leave out --fits heir")
    return early, Pipeline(late.passes[:1])


def lowering(stages: Stages, slots: int) -> Pipeline:
    """The passes that take a managed program with so many slots to the scheme level.

    The levels are ours, and take arguments at the scale of a fresh ciphertext.
    """
    job = stages.job.with_option(f"min-slot-count={slots} greedy-modulus-switch-before-first-mul=false")
    if not (rest := resumed(stages.heir.pipeline(job.flags(own_passes=False)))).passes:
        raise HeirlogError("HEIR's pipeline for these options has no secret-insert-mgmt pass to step in after")
    return rest

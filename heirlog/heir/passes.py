"""HEIR's pipeline for a job, cut where heirlog steps in."""

from typing import NamedTuple

from heirlog.heir import workarounds
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline
from heirlog.support.errors import HeirlogError

_MANAGEMENT = "secret-insert-mgmt-"


def resumed(passes: Pipeline) -> Pipeline:
    """The part of HEIR's pipeline that follows ciphertext management."""
    return passes.cut(_MANAGEMENT, after=True)[1]


class HeirPasses(NamedTuple):
    preparing: Pipeline
    packing: Pipeline
    managing: Pipeline
    rest: Pipeline

    @classmethod
    def of(cls, stages: Stages) -> "HeirPasses":
        passes = stages.heir.pipeline(workarounds.avoid_integer_kernels(stages.job.flags(), stages.job.scheme))
        front, rest = workarounds.avoid_unscaled_biases(passes).cut(_MANAGEMENT, after=True)
        if not rest.passes:
            raise HeirlogError("HEIR's pipeline for these options has no secret-insert-mgmt pass to step in after")
        front, managing = front.cut(_MANAGEMENT)
        preparing, packing = front.cut("lower-polynomial-eval")
        return cls(preparing, packing, managing, rest) if packing.passes else cls(packing, front, managing, rest)

    @property
    def settings(self) -> dict[str, str]:
        """The options of the passes that choose levels and parameters."""
        return self.managing.settings(_MANAGEMENT) | self.rest.settings("generate-param-")

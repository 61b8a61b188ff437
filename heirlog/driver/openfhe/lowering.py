"""From the scheme level to C++ for OpenFHE."""

from pathlib import Path

from heirlog.driver.heir_tools import Pipeline
from heirlog.driver.openfhe.emitted import Cpp
from heirlog.driver.parameters.demands import Demands
from heirlog.driver.stages import Stages
from heirlog.ir.core import Module
from heirlog.targets.parameters import SchemeParameters

_UNKNOWN = SchemeParameters(0, (), ())


def scheme_passes(rest: Pipeline, demands: Demands) -> Pipeline:
    """HEIR's passes down to the scheme level, as OpenFHE needs them."""
    return rest


def to_cpp(stages: Stages, scheme_level: Path, demands: Demands) -> Cpp:
    backend = stages.run("lower to openfhe", [stages.job.backend_flag], scheme_level, "backend.mlir")
    stated = SchemeParameters.of(stages.read(scheme_level)) or _UNKNOWN
    return Cpp(stages.read(backend), stages.translate(backend), stated)


def as_heir_wrote_it(stages: Stages, module: Module, code: str) -> Cpp:
    return Cpp(module, code, _UNKNOWN)

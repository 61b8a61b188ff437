"""From the scheme level to C++ for OpenFHE."""

from dataclasses import dataclass
from pathlib import Path

from heirlog.driver.heir_tools import Pipeline
from heirlog.driver.parameters.demands import Demands
from heirlog.driver.stages import Stages
from heirlog.ir.core import Module


@dataclass(frozen=True)
class Cpp:
    """`module` is in HEIR's openfhe dialect, and `code` is its translation."""

    module: Module
    code: str


def scheme_passes(rest: Pipeline, demands: Demands) -> Pipeline:
    """HEIR's passes down to the scheme level, as OpenFHE needs them."""
    return rest


def to_cpp(stages: Stages, scheme_level: Path, demands: Demands) -> Cpp:
    backend = stages.run("lower to openfhe", [stages.job.backend_flag], scheme_level, "backend.mlir")
    return Cpp(stages.read(backend), stages.translate(backend))

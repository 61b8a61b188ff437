"""From the source to a program of sums, products, moves and polynomials. heir-opt runs only if the user asks for it."""

from dataclasses import replace

from heirlog.driver.fitting import Prepared, fit, judged
from heirlog.driver.precision import FITS_SHARE
from heirlog.driver.sampling import Sampled
from heirlog.heir import passes
from heirlog.heir.options import HeirOptions
from heirlog.heir.stages import Stages
from heirlog.ir.core import Module
from heirlog.passes.polynomial.finding import find
from heirlog.passes.polynomial.search import Judge
from heirlog.polynomials.patterns import ROOTS
from heirlog.support.errors import Refusal

_FITTED_BY_HEIR = {*ROOTS, "arith.cmpf", "linalg.softmax"}


def prepare(
    stages: Stages, wanted: HeirOptions, source: Module, judge: Judge, samples: Sampled | None, precision: float | None
) -> Prepared:
    """Where HEIR's fits are asked for and are missing or too far off, ours take their place."""
    if wanted.passes:
        naming_the_backend = stages.job.flags()[0]
        path = stages.run("prepare", [naming_the_backend, *wanted.passes], source, "prepared.mlir")
        with stages.own("prepare"):
            source = stages.read(path)
    if samples or precision:
        inputs, bounds = (samples.inputs, samples.bounds) if samples else (None, None)
        budget = precision and FITS_SHARE * precision
        return fit(stages, source, judge, wanted.composite_relu, budget=budget, inputs=inputs, bounds=bounds)
    if stages.job.fits != "heir" or _FITTED_BY_HEIR.isdisjoint(op.name for op in source.walk()):
        return fit(stages, source, judge, wanted.composite_relu)
    try:
        if prepared := _with_heirs_fits(stages, source, judge):
            return prepared
        cause = "HEIR has none for some of the functions"
    except Refusal as refusal:
        if refusal.diagnostic.code == "wrong_result":
            raise
        cause = "HEIR's are too far off on this range"
    prepared = fit(stages, source, judge, wanted.composite_relu)
    lines = [f"compile: the fits are heirlog's, since {cause}"] if prepared.fitted else []
    return replace(prepared, summary=[*prepared.summary, *lines])


def _with_heirs_fits(stages: Stages, source: Module, judge: Judge) -> Prepared | None:
    """None if HEIR fits nothing, or leaves a function of a secret. Only its pipeline for PyTorch opens a generic."""
    if stages.job.scheme == "ckks" and any(op.name in ("linalg.generic", "linalg.softmax") for op in source.walk()):
        stages = replace(stages, job=stages.job.with_option("--torch-linalg-to-ckks"))
    exposing, fitting = passes.fitting(stages)
    path = stages.run("prepare", [exposing.flag], source, "unfitted.mlir")
    fitted = stages.run("prepare", [fitting.flag], path, "fitted.mlir")
    with stages.own("prepare"):
        before, after = stages.context(path), stages.context(fitted)
    if "polynomial.eval" not in after.op_names and before.op_names == after.op_names:
        return None
    if find(stages.context(after.module.clone())).matches:
        return None
    return judged(stages, Prepared(after.module), before, after, judge)

"""From a source program to backend code: HEIR's pipeline, with heirlog in the middle. See docs/heir.md."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from heirlog.driver.heir_tools import Heir, Pipeline, StageFailure
from heirlog.driver.pipeline import optimise
from heirlog.ir import attributes, types
from heirlog.ir.core import NOWHERE, Module, Op, Source
from heirlog.ir.rewriter import Replacement
from heirlog.ir.syntax.printer import print_module
from heirlog.ir.syntax.reader import parse
from heirlog.passes.context import Context
from heirlog.passes.loops import forms as loops
from heirlog.support import files
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.support.limits import MAX_UNROLLED_OPS
from heirlog.support.options import Options

BACKENDS = ("lattigo", "openfhe")
OUTPUTS = ("managed", "scheme", "code", "header")
_TRANSLATIONS = {
    ("lattigo", "code"): ("--emit-lattigo", "code.go"),
    ("openfhe", "code"): ("--emit-openfhe-pke", "code.cpp"),
    ("openfhe", "header"): ("--emit-openfhe-pke-header", "code.h"),
}
_MANAGEMENT = "secret-insert-mgmt-"
# What HEIR folds once there are annotations loses them, and its noise analysis crashes on slices left unfolded.
_AFTER_UNROLLING = (
    *("canonicalize", "func.func(forward-insert-slice-to-extract-slice)", "apply-folders", "fold-constant-tensors"),
    *("canonicalize", "cse"),
)
_READABLE = ("--mlir-print-op-generic", "--mlir-print-debuginfo")
_LOCATION = re.compile(r'-source\.mlir":(\d{1,9}):(\d{1,9})')
_UNSUPPORTED = {
    "scf.while": "HEIR cannot lower an scf.while that carries a ciphertext: write it as a counted loop",
    "func.call": "HEIR cannot lower a call on secrets: inline it, by hand or with --heir-options=--inline",
}
_KERNEL_PROBE = """module attributes {} {{
  func.func @probe(%secret: !secret.secret<f32>) -> !secret.secret<f32> {{
    %result = secret.generic(%secret: !secret.secret<f32>) {{
    ^body(%x: f32):
      %y = polynomial.eval #polynomial.typed_chebyshev_polynomial<[0.5, 0.5, 0.5, 0.5]>
          : !polynomial.polynomial<ring = <coefficientType = f64>>,
          %x {{domain_lower = -1.0 : f64, domain_upper = 1.0 : f64}} : f32
      secret.yield %y : f32
    }} -> !secret.secret<f32>
    return %result : !secret.secret<f32>
  }}
}}
"""


@dataclass(frozen=True, kw_only=True)
class Job:
    """What to make. Each field is the option of `heirlog compile` of the same name."""

    scheme: str
    backend: str
    emit: str = "code"
    heir_options: str = ""
    backend_options: str = ""
    translate_options: str = ""

    def __post_init__(self) -> None:
        if self.emit not in ("managed", "scheme") and (self.backend, self.emit) not in _TRANSLATIONS:
            raise HeirlogError(f"there is no {self.emit} to emit for {self.backend}")

    def flags(self) -> list[str]:
        """The flags with which heir-opt alone would take the source to scheme level."""
        annotate = f"--annotate-module=backend={self.backend} scheme={self.scheme}"
        text = self.heir_options.strip()
        if not text.startswith("-"):
            return [annotate, f"--mlir-to-{self.scheme}{text and '='}{text}"]
        given = _words(text)
        whole = any(flag.startswith(("--mlir-to-", "--torch-linalg-to-")) for flag in given)
        return [annotate, *given, *[f"--mlir-to-{self.scheme}"] * (not whole)]


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as fault:
        raise HeirlogError(f"cannot split the options {text!r}: {fault}") from None


def resumed(passes: Pipeline) -> Pipeline:
    """The part of HEIR's pipeline that follows ciphertext management."""
    return passes.cut(_MANAGEMENT, after=True)[1]


def lower_managed(heir: Heir, rest: Pipeline, managed: Path, job: Job) -> Path:
    """Run what remains of HEIR's pipeline on a managed program, as far as `job.emit` says."""
    scheme = heir.run(f"lower to {job.scheme}", [rest.flag], managed, "scheme.mlir")
    if job.emit == "scheme":
        return scheme
    flag = f"--scheme-to-{job.backend}{job.backend_options and '='}{job.backend_options}"
    backend = heir.run(f"lower to {job.backend}", [flag], scheme, "backend.mlir")
    translation, name = _TRANSLATIONS[job.backend, job.emit]
    return heir.run("translate", [translation, *_words(job.translate_options)], backend, name, "heir-translate")


@dataclass
class Compiler:
    """One compilation. `warnings` and `summary` gather what heirlog's own stages have to say."""

    source: Source
    heir: Heir
    job: Job
    options: Options
    warnings: list[Diagnostic] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)

    def compile(self) -> str:
        front, rest = self.heir.pipeline(self.job.flags()).cut(_MANAGEMENT, after=True)
        if not rest.passes:
            raise HeirlogError("HEIR's pipeline for these options has no secret-insert-mgmt pass to step in after")
        copy = self.heir.save("source.mlir", self.source.text)
        try:
            optimised = self._optimise(self._manage(front, copy))
            if self.job.emit == "managed":
                return files.read_text(optimised)
            return files.read_text(lower_managed(self.heir, rest, optimised, self.job))
        except StageFailure as failure:
            message = failure.diagnostic.message.replace(str(copy), self.source.name)
            raise HeirlogError(message, help=self._advice(failure)) from None

    def _optimise(self, managed: Path) -> Path:
        with self._stage("optimise"):
            module = self._read(managed)
            _drop_locations(module)
            result = optimise(module, self.options, lambda step: self.heir.progress(f"optimise: {step}"), in_place=True)
            self.warnings += result.warnings
            self.summary += result.summary
            return self.heir.save("optimised.mlir", str(result.module))

    def _read(self, path: Path) -> Module:
        """HEIR's output, with each op placed where the source has the op that it came from."""
        module = parse(files.read_text(path), str(path))
        starts = [0, *(match.end() for match in re.finditer("\n", self.source.text))]
        for op in module.walk():
            found = _LOCATION.search(module.resolve(op.loc))
            line, column = map(int, found.groups()) if found else (0, 0)
            op.offset = starts[line - 1] + column - 1 if 0 < line <= len(starts) else NOWHERE
        module.source = self.source
        return module

    def _advice(self, failure: StageFailure) -> str:
        """A way round the failure, if the source holds something on which HEIR is known to fail."""
        if failure.stalled:
            loop = "" if self.job.scheme == "ckks" else "give each loop on ciphertexts constant bounds, or "
            return f"{loop}raise --stage-time-limit"
        try:
            module = parse(self.source.text, self.source.name)
            analysis = Context(module, self.options).analysis
            analysis.need("reads_secret", "secret")
        except HeirlogError:
            return ""
        on_floats = {types.is_float(value.type) for value in analysis.members("secret")}
        if self.job.scheme != "ckks" and True in on_floats:
            return "secret floats need --scheme ckks"
        if (self.job.scheme, self.job.backend) == ("ckks", "lattigo") and on_floats == {False}:
            return "on Lattigo, secret integers need --scheme bgv or bfv"
        names = {op.name for op in analysis.members("reads_secret")}
        return next((advice for name, advice in _UNSUPPORTED.items() if name in names), "")

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        self.heir.progress(name)
        try:
            yield
        except HeirlogError as fault:
            raise StageFailure(name, f"heirlog stopped\n{fault}") from None

    def _manage(self, front: Pipeline, source: Path) -> Path:
        packing, managing = front.cut(_MANAGEMENT)
        early, late = packing.cut("lower-polynomial-eval")
        if early.passes and late.passes:
            approximated = self.heir.run("prepare", [early.flag, *_READABLE], source, "prepared.mlir")
            source, packing = self._lower_polynomials(approximated, Pipeline(late.passes[:1])), late
        if packing.passes:
            source = self.heir.run("pack", [packing.flag, *_READABLE], source, "packed.mlir")
        if self.job.scheme != "ckks" and (unrolled := self._unroll_for_noise_analysis(source)):
            source, managing = unrolled, Pipeline((*_AFTER_UNROLLING, *managing.passes))
        return self.heir.run("manage", [managing.flag, *_READABLE], source, "managed.mlir")

    def _save(self, name: str, module: Module) -> Path:
        return self.heir.save(name, print_module(module, generic=True))

    def _lower_polynomials(self, source: Path, heirs_pass: Pipeline) -> Path:
        """Lower those that HEIR would expand itself. The others become calls of the backend's Chebyshev routine."""
        if '"polynomial.eval"' not in files.read_text(source):
            return source
        from heirlog.passes.polynomial.lowering import lower

        stage = "lower polynomials"
        with self._stage(stage):
            context = Context(self._read(source), self.options)
            evaluations = [op for op in context.module.walk() if op.name == "polynomial.eval"]
            fit_kernel = {op for op in evaluations if _fits_kernel(context, op)}
        if fit_kernel:
            settings = {key: text for key, text in context.module.attributes().items() if key.startswith("backend.")}
            text = _KERNEL_PROBE.format(context.module.resolve(attributes.format_dictionary(settings)))
            probe = self.heir.run(stage, [heirs_pass.flag], self.heir.save("probe.mlir", text), "probed.mlir")
            if "kernel.eval_chebyshev" in files.read_text(probe):
                evaluations = [op for op in evaluations if op not in fit_kernel]
        if not evaluations:
            return source
        with self._stage(stage):
            lower(context, evaluations)
        self.warnings += context.warnings
        self.summary += context.summary
        return self._save("lowered.mlir", context.module)

    def _unroll_for_noise_analysis(self, source: Path) -> Path | None:
        """HEIR chooses BGV and BFV parameters with a noise analysis that does not end on a loop that accumulates."""
        room, total = MAX_UNROLLED_OPS, 0

        def unroll(loop: loops.Loop) -> Replacement | None:
            nonlocal room
            size = len((loop.counts or range(0))[: room + 1]) * max(1, loops.count_ops(loop.body))
            if size > room:
                return None
            room -= size
            return loops.unroll_fully(loop)

        with self._stage("unroll"):
            context = Context(self._read(source), self.options)
            with context.rewrite() as rewriter:
                while count := loops.rewrite_loops(rewriter, _ciphertext_loops(context), unroll):
                    total += count
        if not total:
            return None
        self.summary.append(f"compile: loops unrolled for HEIR's noise analysis: {total}")
        return self._save("unrolled.mlir", context.module)


def _drop_locations(module: Module) -> None:
    """They name a temporary file."""
    module.aliases = {name: text for name, text in module.aliases.items() if not text.startswith("loc(")}
    for op in module.walk():
        op.loc = ""
        for value in (value for region in op.regions for value in region.args):
            value.loc = ""


def _fits_kernel(context: Context, op: Op) -> bool:
    from heirlog.polynomials.series import read_series

    series = read_series(context.module, op)
    return (
        series.basis == "chebyshev"
        and series.domain is not None
        and op.operands[0] in context.analysis.members("secret")
    )


def _ciphertext_loops(context: Context) -> list[loops.Loop]:
    context.analysis.need(*loops.RELATIONS, "secret")
    secret = context.analysis.members("secret")
    return [loop for loop in loops.find_loops(context.analysis) if not secret.isdisjoint(loop.carried)]

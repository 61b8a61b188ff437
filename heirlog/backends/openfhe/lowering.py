"""From the scheme level to C++ for OpenFHE. See docs/openfhe.md."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from heirlog.analysis.relations import Analysis
from heirlog.backends.openfhe.emitted import Cpp, generator, protocol_of, rotation_keys
from heirlog.backends.openfhe.parameters import Settings, by_default, choose, with_room
from heirlog.backends.openfhe.trace import IDLE, Trace, trace
from heirlog.backends.openfhe.translation import translated
from heirlog.heir.options import HeirOptions
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Pipeline
from heirlog.ir import annotations, attributes, types
from heirlog.ir.core import Module, Op
from heirlog.ir.rewriter import Rewriter
from heirlog.parameters.demands import Choice, Demands, write_choice
from heirlog.support import files
from heirlog.support.errors import Diagnostic, HeirlogError, Position
from heirlog.targets.parameters import SchemeParameters
from heirlog.targets.primes import just_below
from heirlog.targets.security import shortfall

_UNKNOWN = SchemeParameters(0, (), ())
_STAND_IN_BITS = 45
_EXTENDED = ", encryptionTechnique = extended"
_PROPERTIES = {"depth": "mulDepth", "digits": "numLargeDigits", "plaintext_modulus": "plainMod"}
_PROPERTIES |= {"additions": "evalAddCount", "first_bits": "firstModSize", "scale_bits": "scalingModSize"}
_OPTIONS = {"depth": "mul-depth", "log_n": "ring-dim", "insecure": "insecure"}


def scheme_passes(rest: Pipeline, demands: Demands) -> Pipeline:
    """HEIR's passes down to the scheme level, with room for the results."""
    roomy = with_room(demands)
    values = {"plaintext-modulus": roomy.plaintext_modulus}
    values |= {"scaling-mod-bits": roomy.scale_bits, "first-mod-bits": roomy.first_bits}
    option = re.compile(rf"(?<![\w-])({'|'.join(values)})=\d+")
    return Pipeline(tuple(option.sub(lambda found: f"{found[1]}={values[found[1]]}", text) for text in rest.passes))


def for_cpp(stages: Stages, rest: Pipeline, managed: Module, demands: Demands) -> tuple[Pipeline, Module]:
    """Our trace sizes the primes, so HEIR's analyses of noise are left out: they fail or stall on some programs.

    Its types still need a prime for each level, and get any.
    """
    rest = rest.without("openfhe-count-add-and-key-switch")
    if demands.scheme == "ckks" or SchemeParameters.of(managed) or "parameter-file" in stages.job.given_options:
        return rest, managed
    levels = (mgmt.level for op in managed.walk() for _, mgmt in annotations.declared(op))
    log_n = demands.log_sizes(2)[0]
    *q, p = just_below([_STAND_IN_BITS] * (max(levels, default=0) + 2), log_n)
    stand_in = SchemeParameters(log_n, tuple(q), (p,), with_room(demands).plaintext_modulus)
    write_choice(managed := managed.clone(), Choice(stand_in, 0), demands)
    return rest.without(f"generate-param-{demands.scheme}", "validate-noise"), managed


def to_cpp(stages: Stages, scheme_level: Path, demands: Demands) -> Cpp:
    passes = stages.heir.pipeline([stages.job.backend_flag]).without("openfhe-alloc-to-inplace", "boolean-vectorize")
    # Only BFV has a use for this wish: OpenFHE's default scaling meets it anyway, and HEIR refuses to pass it on.
    wished = stages.job.scheme == "bfv" and HeirOptions.of(stages.job).values["encryption-technique-extended"]
    if not wished and _EXTENDED in (text := files.read_text(scheme_level)):
        scheme_level = stages.heir.save("standard.mlir", text.replace(_EXTENDED, ""))
    # heir-translate takes no affine loop with a step, or with bounds that are not constant.
    flag = Pipeline((*passes.passes, "lower-affine")).flag
    backend = stages.run("lower to openfhe", [flag], scheme_level, "backend.mlir")
    with stages.own("check the OpenFHE calls"):
        cpp = Cpp(module := stages.read(backend), "", _UNKNOWN)
        if generator(module):
            traced, given = _without_idle_ops(stages, module), passes.settings("openfhe-configure-crypto-context")
            settings, spare = _configure(stages, module, given, demands, traced)
            cpp = Cpp(module, "", settings.parameters(spare), settings, traced)
            _require_keys(module, traced, cpp.parameters)
        _reuse_buffers(Analysis(module, stages.options))
        return replace(cpp, code=translated(stages, module, cpp.parameters.plaintext_modulus))


def as_heir_wrote_it(stages: Stages, module: Module, code: str) -> Cpp:
    with suppress(HeirlogError):
        traced, settings = _trace(stages, module), by_default(_settings(module, stages.job.scheme)[1])
        return Cpp(module, code, settings.parameters(), settings, traced)
    return Cpp(module, code, _UNKNOWN)


def _trace(stages: Stages, module: Module) -> Trace:
    options = stages.options
    return trace(Analysis(module, options), protocol_of(module), stages.job.scheme, options.assumed_trips)


def _settings(module: Module, scheme: str) -> tuple[Op, Settings]:
    op = next(op for op in module.walk() if op.name == "openfhe.gen_params")
    numbers = {field: attributes.integer(op.props[name]) or 0 for field, name in _PROPERTIES.items()}
    log_n = ((attributes.integer(op.props["ringDim"]) or 1) - 1).bit_length()
    return op, Settings(scheme, log_n, **numbers | {"digits": 1})


def _without_idle_ops(stages: Stages, module: Module) -> Trace:
    """OpenFHE matches levels and scales by itself, so the calls that would do so only cost a copy or a product."""
    rewriter = Rewriter(module)
    for op in [op for op in module.walk() if op.name in IDLE] + _trace(stages, module).by_ones:
        rewriter.replace(op, [], [value for value in op.operands if value.type == op.results[0].type])
    rewriter.commit()
    return _trace(stages, module)


def _configure(
    stages: Stages, module: Module, given: dict[str, str], demands: Demands, traced: Trace
) -> tuple[Settings, int]:
    """Replace HEIR's settings by ours, but for those that the user has `given`. As `choose`."""
    if given.get("scaling-technique-fixed-manual") == "true":
        message = "heirlog knows the levels and the noise only under OpenFHE's default scaling"
        raise HeirlogError(message, help="leave scaling-technique-fixed-manual out of --backend-options")
    op, heirs = _settings(module, demands.scheme)
    fixed = {field for field, name in _OPTIONS.items() if given.get(name, "0") not in ("0", "false")}
    if "plaintext-modulus" in demands.fixed:
        fixed.add("plaintext_modulus")
    encoded = (each.operands[1].type for each in module.walk() if each.name.endswith("packed_plaintext"))
    demands = replace(demands, slots=max(map(types.row_length, encoded), default=demands.slots))
    chosen, spare = choose(replace(heirs, additions=0), fixed, demands, traced)
    numbers = {name: getattr(chosen, field) for field, name in _PROPERTIES.items()}
    # A count of 0 is not written, which leaves OpenFHE's own.
    numbers |= {"ringDim": 1 << chosen.log_n, "keySwitchCount": int(demands.scheme == "bgv")}
    Rewriter(module).modify(op).props = {**op.props, **{name: f"{number} : i64" for name, number in numbers.items()}}
    if fault := shortfall([chosen.ring]):
        help = "leave insecure out of --backend-options"
        stages.heir.warnings.append(
            Diagnostic(fault, Position(stages.source.name), "warning", "insecure_parameters", help=help)
        )
    return chosen, spare


def _require_keys(module: Module, traced: Trace, parameters: SchemeParameters) -> None:
    row = parameters.ring_size // 2
    keys = {shift % row for shift in rotation_keys(module)}
    for shift, op in traced.shifts.items():
        if shift and shift % row not in keys:
            raise module.error(op, f"HEIR makes no key for this rotation by {shift}")


def _reuse_buffers(analysis: Analysis) -> None:
    """Change to the in-place ops that rules/buffers.dl allows. None writes over an argument."""
    rows = analysis.rows("may_overwrite")
    rewriter = Rewriter(analysis.module)
    for op, index in dict(reversed(rows)).items():
        rewriter.modify(op).name += "_inplace"
        if index == 2:
            op.operands[1:] = op.operands[:0:-1]
    rewriter.commit()

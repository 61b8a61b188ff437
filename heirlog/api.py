"""The functions of the public interface. docs/python.md lists it."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heirlog.analysis.relations import Analysis
from heirlog.driver.conditions import Conditions
from heirlog.driver.pipeline import Result
from heirlog.driver.pipeline import optimise as run_pipeline
from heirlog.heir.job import BACKENDS
from heirlog.ir.core import Module, Source
from heirlog.ir.syntax import reader
from heirlog.support import files
from heirlog.support.errors import Diagnostic, HeirlogError
from heirlog.support.json_data import json_data
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict

if TYPE_CHECKING:
    from heirlog.driver.compiler import Compiler
    from heirlog.driver.encrypted import Encrypted


def parse(text: str, name: str = "<string>") -> Module:
    """Read MLIR text. `name` is the file name that messages give, and `str` of the result is its text again."""
    return reader.parse(text, name)


def load(path: str | PathLike[str]) -> Module:
    """Read an MLIR file."""
    return reader.parse(files.read_text(Path(path)), str(Path(path)))


def optimise(module: Module, options: Options | None = None) -> Result:
    """What `heirlog opt` does. `module` is left as it is."""
    return run_pipeline(module, options or Options())


def check(module: Module, options: Options | None = None, *, against: Module | None = None) -> Verdict:
    """What `heirlog check` does, with `--against` if an original is given."""
    options = options or Options()
    if against is not None:
        from heirlog.validate.equivalence import check_against

        return check_against(module, against, options)
    from heirlog.validate.checks import check as check_invariants

    return check_invariants(Analysis(module, options), options)


def derive(module: Module, relation: str, options: Options | None = None) -> list[tuple[int | str, ...]]:
    """The rows that `heirlog query` prints."""
    analysis = Analysis(module, options or Options())
    return analysis.named(analysis.resolve(relation))


@dataclass(frozen=True)
class Compiled:
    """What `heirlog compile` writes, reports and prints. A package has `files`, by their paths, and no `text`."""

    text: str
    report: dict[str, Any]
    warnings: list[Diagnostic]
    summary: list[str]
    files: dict[str, bytes] = field(default_factory=dict)


def compile(module: Module, options: Options, *, backend: str = "lattigo", **settings: Any) -> Compiled:
    """What `heirlog compile` does. `options` must name the scheme, and `settings` are its other flags."""
    given = _terms(settings)
    with _compiling(module, options, backend, settings, runs=False) as compiler:
        ours = compiler.compile(given)
        data = compiler.report(against_heir=True)
    text, written = ("", compiler.compilation.package()) if settings.get("emit") == "package" else (ours.text, {})
    return Compiled(text, json_data(data), compiler.warnings, compiler.compilation.summary(data), written)


def compare(module: Module, options: Options, arguments: Sequence[Any] = (), **settings: Any) -> dict[str, Any]:
    """The report of `heirlog compare`. Wrong code is no error here: read `["comparison"]["heirlog"]["status"]`."""
    from heirlog.driver import comparison

    given = _conditions(arguments, settings, rounds=101, seconds=10)
    with _compiling(module, options, settings.pop("backend", "lattigo"), settings) as compiler:
        data, trial = comparison.compare(compiler, given)
    return dict(json_data({**data, "warnings": [*data["warnings"], *map(str, trial.warnings)]}))


def run(
    module: Module,
    options: Options | None = None,
    arguments: Sequence[Any] = (),
    *,
    backend: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """What `heirlog run` prints, with its `warnings`. `backend` is None (cleartext), seal, lattigo or openfhe."""
    from heirlog.driver import runs
    from heirlog.driver.source import marked

    options, given, warnings = options or Options(), _conditions(arguments, settings), list[Diagnostic]()
    _expect(module=(module, Module), options=(options, Options))
    if backend in BACKENDS:
        with _compiling(module, options, backend, settings) as compiler:
            ran, warnings = runs.on_backend(compiler, given), compiler.warnings
    elif backend in (None, "seal"):
        _refuse_others(settings, ["function"])
        if given.samples is not None or given.precision:
            raise HeirlogError('samples and precision need backend="lattigo" or "openfhe"')
        module = marked(_source_of(module), settings.get("function"), given.secret) if given.secret else module
        program = module, settings.get("function"), options, given
        ran = runs.on_seal(*program, lambda stage: None) if backend else runs.in_cleartext(*program)
    else:
        raise HeirlogError("backend must be one of None, seal, lattigo, openfhe")
    return dict(json_data({**ran.data, "warnings": list(map(str, (*warnings, *ran.warnings)))}))


def encrypted(module: Module, options: Options | None = None, *, threads: int = 1, **settings: Any) -> "Encrypted":
    """Compile for Lattigo, under CKKS unless `options` say otherwise, and give a function to call on many inputs."""
    from heirlog.backends.lattigo.toolchain import find_go
    from heirlog.driver.encrypted import Encrypted

    options, given = options or Options(), _terms(settings)
    _expect(options=(options, Options))
    threads = _conditions((), {"threads": threads}).threads
    find_go()
    with _compiling(module, replace(options, scheme=options.scheme or "ckks"), "lattigo", settings) as compiler:
        compiler.compile(given)
        return Encrypted(compiler, threads)


def _terms(settings: dict[str, Any]) -> Conditions:
    """Takes those of its fields that bear on compiling out of `settings`."""
    names = "tolerance", "fit_tolerance", "secret", "samples", "precision"
    return _conditions((), {name: settings.pop(name) for name in names if name in settings})


def _conditions(arguments: Sequence[Any], settings: dict[str, Any], **defaults: Any) -> Conditions:
    """Takes its fields out of `settings`."""
    _expect(arguments=(arguments, Iterable))
    given = Conditions.take(settings)
    secret, samples, precision = (given.pop(name, None) for name in ("secret", "samples", "precision"))
    secret = list(secret) if isinstance(secret, list | tuple | range) else [] if secret is None else [secret]
    if not all(isinstance(index, Integral) and not isinstance(index, bool) for index in secret):
        raise HeirlogError("secret must be an argument's number, or a list of those")
    if precision is not None:
        _expect(precision=(precision, Real))
    defaults |= {"secret": list(map(int, secret)), "samples": samples, "precision": precision and float(precision)}
    for name, value in given.items():
        whole = name in ("seed", "max_steps", "rounds", "threads")
        if not isinstance(value, int if whole else int | float) or value < (whole and name != "seed"):
            raise HeirlogError(f"{name} must be a{' whole' * whole} number that is not too small, not {value!r}")
    return Conditions(arguments=json_data(list(arguments)), **defaults | given)


def _expect(**given: tuple[object, type]) -> None:
    for name, (value, kind) in given.items():
        if not isinstance(value, kind):
            raise HeirlogError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")


def _refuse_others(settings: dict[str, Any], known: Sequence[str]) -> None:
    if unknown := sorted(settings.keys() - set(known)):
        raise HeirlogError(f"there is no setting named {unknown[0]} here")


def _source_of(module: Module) -> Source:
    """Messages give the lines of the file, unless the module is no longer what that says."""
    source, text = module.source, str(module)
    return source if str(reader.parse(source.text)) == text else Source(source.name, text)


def _compiling(
    module: Module, options: Options, backend: str, settings: dict[str, Any], runs: bool = True
) -> "AbstractContextManager[Compiler]":
    from heirlog.driver.compiler import Job, compiling

    _expect(module=(module, Module), options=(options, Options))
    if options.scheme is None:
        raise HeirlogError("compiling needs a scheme", help='give Options(scheme="ckks"), "bgv" or "bfv"')
    folders = {name: Path(path) for name in ("keep", "heir_bin") if (path := settings.pop(name, None))}
    limit = settings.pop("stage_time_limit", 600)
    _expect(stage_time_limit=(limit, Real))
    if function := settings.pop("function", None):
        settings["backend_options"] = f"{settings.get('backend_options', '')} entry-function={function}".strip()
    _refuse_others(settings, [name for name in Job.__dataclass_fields__ if name != "scheme"])
    job = Job(scheme=options.scheme, backend=backend, **settings)
    if runs and job.emit != "code":
        raise HeirlogError('only code can be run, so emit must be "code"')
    return compiling(_source_of(module), job, options, folders.get("keep"), folders.get("heir_bin"), limit)

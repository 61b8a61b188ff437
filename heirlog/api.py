"""The functions of the public interface. docs/python.md lists it."""

from os import PathLike
from pathlib import Path

from heirlog.analysis.relations import Analysis
from heirlog.driver.pipeline import Result
from heirlog.driver.pipeline import optimise as run_pipeline
from heirlog.ir.core import Module
from heirlog.ir.syntax import reader
from heirlog.support import files
from heirlog.support.options import Options
from heirlog.support.verdicts import Verdict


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

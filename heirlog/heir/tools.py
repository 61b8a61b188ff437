"""Running heir-opt and heir-translate, and telling when they have failed."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from heirlog.ir.attributes import Malformed, split
from heirlog.support import files
from heirlog.support.errors import Diagnostic, HeirlogError, Position

TESTED_VERSION = "2026.11.1"
_INSTALL = f"pip install heir-py=={TESTED_VERSION}"
_ERROR = re.compile(r"^(?:\S.*?(?::\d+|\)): )?(?:error|LLVM ERROR): .*", re.MULTILINE)
_WARNING = re.compile(r"^(?:(\S.*?)(?::(\d+):(\d+))?: )?warning: (.*)", re.MULTILINE)
_PIPELINE = re.compile(r"^builtin\.module(\(\n.*?^\))", re.MULTILINE | re.DOTALL)
_NO_OPTION = re.compile(r"no such option (.*)\s+.*failed to add `(.*?)`")
_NO_FLAG = re.compile(r"Unknown command line argument '(.*)'\.  Try.*(?:\n.*Did you mean '(.*)'\?)?")
_CRASH_REPORT = "PLEASE submit a bug report"
_SHOWN_LINES, _SHOWN_COLUMNS = 5, 300


def find_tool(name: str, directory: Path | None = None) -> Path:
    """The tool in `directory` if one is given; or else the one on PATH, or that of the heir-py package."""
    if directory is not None:
        if found := shutil.which(name, path=directory.resolve()):
            return Path(found)
        raise HeirlogError(f"there is no program named {name} in {directory}")
    found = shutil.which(name)
    # The package's own entry on PATH is a slow Python wrapper of its binary.
    if not found or Path(found).parent == Path(sysconfig.get_path("scripts")):
        package = importlib.util.find_spec("heir")
        found = (package and package.origin and shutil.which(name, path=Path(package.origin).parent)) or found
    if not found:
        raise HeirlogError(f"{name} is not installed", help=f"{_INSTALL}, or give --heir-bin FOLDER")
    return Path(found)


def version_of(tool: Path) -> str | None:
    """That of the heir-py package that this binary, or this wrapper in bin/, belongs to. The tools tell only LLVM's."""
    above = tool.resolve().parent.parent
    records = [*above.glob("heir_py-*.dist-info"), *above.glob("lib/*/site-packages/heir_py-*.dist-info")]
    return records[0].stem.partition("-")[2] if records else None


@contextmanager
def workspace(keep: Path | None) -> Iterator[Path]:
    """A folder that only this compilation writes to. However it ends, the files then move to `keep`."""
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="heirlog-", dir=keep) as folder:
        try:
            yield Path(folder)
        finally:
            if keep:
                _move_all(Path(folder), keep)


def _move_all(folder: Path, keep: Path) -> None:
    """Under a lock, so that the files of two compilations that end together do not alternate."""
    import fcntl  # Windows has neither this nor HEIR, but can run the rest of heirlog.

    with ExitStack() as stack:
        stack.callback(os.close, lock := os.open(keep, os.O_RDONLY))
        with suppress(OSError):  # NFS locks no folder.
            fcntl.flock(lock, fcntl.LOCK_EX)
        for path in list(folder.iterdir()):
            path.replace(keep / path.name)


def _lacking(messages: str) -> str:
    """What a tool says that it does not have, if anything."""
    if found := _NO_OPTION.search(messages):
        return f"--{found[2]} has no option '{found[1]}'"
    if found := _NO_FLAG.search(messages):
        return f"there is no option '{found[1]}'" + (f" (the nearest is '{found[2]}')" if found[2] else "")
    return ""


class StageFailure(HeirlogError):
    """One stage of a compilation failed. `stalled` says that it ran out of time."""

    def __init__(self, stage: str, cause: str, stalled: bool = False) -> None:
        super().__init__(f"stage '{stage}' failed: {cause}")
        self.stage, self.cause, self.stalled = stage, cause, stalled


@dataclass(frozen=True)
class Pipeline:
    """A list of HEIR's passes, each as text with its options."""

    passes: tuple[str, ...]

    @property
    def flag(self) -> str:
        return f"--pass-pipeline=builtin.module({','.join(self.passes)})"

    def cut(self, prefix: str, *, after: bool = False) -> tuple["Pipeline", "Pipeline"]:
        """The two parts, split at the first pass whose name starts with `prefix`. With none, the second is empty."""
        starts = (number + after for number, text in enumerate(self.passes) if text.startswith(prefix))
        at = next(starts, len(self.passes))
        return Pipeline(self.passes[:at]), Pipeline(self.passes[at:])

    def settings(self, *prefixes: str) -> dict[str, str]:
        """The options of the passes whose names start with one of these."""
        options = " ".join(text.partition("{")[2] for text in self.passes if text.startswith(prefixes))
        return dict(re.findall(r"([\w-]+)=([^\s}]*)", options))

    def without(self, *names: str) -> "Pipeline":
        return Pipeline(tuple(text for text in self.passes if text.partition("{")[0] not in names))


@dataclass
class Heir:
    """Runs HEIR's tools on files in `workspace`, and numbers those files in the order of the stages.

    Messages call the file saved by `save_source` by the user's name for it, and name no other file of the workspace.
    """

    workspace: Path
    time_limit: float
    binaries: Path | None = None
    progress: Callable[[str], None] = lambda stage: None
    warnings: list[Diagnostic] = field(default_factory=list)
    source_copy: str = ""
    _source_name: str = "heirlog"
    _files: int = 0
    _log: Path = Path()

    def path(self, name: str) -> Path:
        self._files += 1
        return self.workspace.resolve() / f"{self._files:02}-{name}"

    def save(self, name: str, text: str) -> Path:
        path = self.path(name)
        files.write_text(path, text)
        return path

    def save_source(self, name: str, text: str) -> Path:
        path = self.save("source.mlir", text)
        self.source_copy, self._source_name = str(path), name
        return path

    def _renamed(self, messages: str) -> str:
        copy, name = self.source_copy, self._source_name
        others = re.compile(rf"{re.escape(str(self.workspace.resolve()))}/\d+-[\w-]+\.mlir(?::0:0|((?::\d+:\d+)?))")
        return others.sub(lambda found: name + found[1] if found[0] == f"{copy}{found[1]}" else name, messages)

    def _find(self, tool: str) -> Path:
        path = find_tool(tool, self.binaries)
        if (version := version_of(path)) != TESTED_VERSION:
            which = f"HEIR {version}" if version else f"the HEIR in {path.parent}, whose version is unknown,"
            message = f"{which} is untested: heirlog knows the passes and the faults of {TESTED_VERSION} only"
            help = f"{_INSTALL}, and if another is on PATH, give --heir-bin FOLDER"
            if (warning := Diagnostic(message, None, "warning", "untested_heir", help=help)) not in self.warnings:
                self.warnings.append(warning)
        return path

    def run(self, stage: str, flags: Sequence[str], source: Path, output: str, tool: str = "heir-opt") -> Path:
        """The file `output`, which the tool makes from `source`. Its messages go to a `.log` file beside it."""
        self.progress(stage)
        result = self.path(output)
        log = self._log = result.with_suffix(".log")
        program = self._find(tool)
        command = [str(program), *flags, str(source)]
        try:
            with result.open("wb") as out, log.open("wb") as err:
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, timeout=self.time_limit
                )
            messages = self._renamed(log.read_text(errors="replace"))
        except subprocess.TimeoutExpired:
            raise StageFailure(stage, f"{tool} did not finish in {self.time_limit:g} s", stalled=True) from None
        except (OSError, ValueError) as fault:
            raise StageFailure(stage, f"{tool} could not be run: {fault}") from None
        for file, line, column, text in _WARNING.findall(messages):
            position = Position(file or self._source_name, int(line or 0), int(column or 0))
            if all(earlier.message != f"HEIR: {text}" for earlier in self.warnings):
                self.warnings.append(Diagnostic(f"HEIR: {text}", position, "warning"))
        if done.returncode and (lacking := _lacking(messages)):
            which = f"{tool} {version}" if (version := version_of(program)) else f"this {tool}"
            raise StageFailure(stage, f"in {which}, {lacking}\n  {program} --help lists its options")
        errors = _ERROR.findall(messages)
        if done.returncode < 0:
            outcome = f"crashed ({signal.strsignal(-done.returncode)})"
        elif done.returncode > 0:
            outcome = f"exited with status {done.returncode}"
        elif errors:
            outcome = "printed an error, though it exited with status 0"
        elif result.stat().st_size == 0:
            outcome = "wrote nothing"
        else:
            return result
        shown = (errors or messages.partition(_CRASH_REPORT)[0].strip().splitlines())[:_SHOWN_LINES]
        raise StageFailure(stage, "\n  ".join([f"{tool} {outcome}", *(line[:_SHOWN_COLUMNS] for line in shown)]))

    def pipeline(self, flags: Sequence[str]) -> Pipeline:
        """The passes that heir-opt runs for these flags."""
        stage, empty = "list HEIR's passes", self.save("empty.mlir", "module {}\n")
        failure = StageFailure(stage, "heir-opt printed no list of passes that heirlog can read")
        self._find("heir-opt")  # Its warning is to stay, and those about the empty module are not.
        warnings = list(self.warnings)
        try:
            self.run(stage, [*flags, "--dump-pass-pipeline"], empty, "pipeline.mlir")
        except StageFailure as fault:
            failure = fault  # The list comes first, so it does not matter if a pass then fails on an empty module.
        self.warnings = warnings
        try:
            listed = _PIPELINE.search(self._log.read_text(errors="replace"))
            passes = split(listed[1]) if listed else []
        except (Malformed, OSError):
            passes = []
        if not passes:
            raise failure
        return Pipeline(tuple(re.sub(r"\n *", "", text) for text in passes))

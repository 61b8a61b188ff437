"""Building and running Go with the user's toolchain, in a copy of the module that pins Lattigo."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from heirlog.support.errors import HeirlogError
from heirlog.support.processes import process_group

MODULE = Path(__file__).with_name("go")
_SHOWN_LINES, _SHOWN_COLUMNS = 5, 300
_GO_SETTING = re.compile(r"GO(?!ROOT$|MAXPROCS$|MEMLIMIT$)[A-Z0-9]+")
_USERS_SETTINGS = (
    *("GOPROXY", "GONOPROXY", "GOPRIVATE", "GOSUMDB", "GONOSUMDB", "GOINSECURE", "GOAUTH", "GOVCS", "GOTOOLCHAIN"),
    *("GOPATH", "GOMODCACHE", "GOCACHE", "GOCACHEPROG"),
)
"""Where Go downloads from and what it keeps. The user's other settings, such as GOFLAGS and GOOS, are not for us."""


class BuildFailure(HeirlogError):
    """The Go compiler refused the code. `output` is all that it said."""

    def __init__(self, output: str) -> None:
        super().__init__(f"the Go code does not build\n  {excerpt(output)}")
        self.output = output


def excerpt(output: str) -> str:
    lines = [line for line in output.strip().splitlines() if not line.startswith(("#", "go: downloading"))]
    return "\n  ".join(line.strip()[:_SHOWN_COLUMNS] for line in lines[:_SHOWN_LINES])


def find_go() -> str:
    if not (found := shutil.which("go")):
        raise HeirlogError("running on Lattigo needs Go, and there is no go on PATH", help="install Go 1.24 or later")
    return found


def lattigo_version() -> str:
    return str(re.findall(r"lattigo/v6 v(\S+)", (MODULE / "go.mod").read_text())[0])


@dataclass
class GoModule:
    """Go keeps downloads and compiled packages in its own caches. `-trimpath` lets every copy share them."""

    folder: Path
    progress: Callable[[str], None]
    _settings: dict[str, str] = field(default_factory=dict)

    def _go(self, *arguments: str) -> AbstractContextManager["subprocess.Popen[str]"]:
        """Its scratch files go in our folder, so that they are removed even if it is killed."""
        inherited = {name: value for name, value in os.environ.items() if not _GO_SETTING.fullmatch(name)}
        # An empty GOFLAGS would give way to that of `go env -w`.
        ours = {"GOFLAGS": "-mod=readonly", "GOWORK": "off", "GO111MODULE": "on", "CGO_ENABLED": "0"}
        env = {**inherited, **self._settings, **ours, "GOTMPDIR": str(self.folder)}
        return process_group([find_go(), *arguments], self.folder, env)

    def _fetching(self, *arguments: str) -> str:
        """The output of a command that may have to download something, if only a newer Go."""
        with self._go(*arguments) as go:
            output = go.communicate()[0]
        if go.returncode:
            help = "the first run needs the network and Go 1.24 or later; check go version and go env GOPROXY"
            raise HeirlogError(f"Go could not download Lattigo {lattigo_version()}\n  {excerpt(output)}", help=help)
        return output

    def download(self) -> None:
        """Go says what the user's settings are, from the environment or from `go env -w`. No others count after."""
        self.progress(f"download Lattigo {lattigo_version()}")
        self._settings = {name: os.environ[name] for name in ("GOENV", *_USERS_SETTINGS) if name in os.environ}
        values = self._fetching("env", *_USERS_SETTINGS).splitlines()[-len(_USERS_SETTINGS) :]  # after any warnings
        self._settings = dict(zip(_USERS_SETTINGS, values, strict=True), GOENV="off")
        self._fetching("mod", "download")

    def build(self, command: str) -> Path:
        """Go names each package that is not in its cache as it compiles it."""
        self.progress("build")
        binary, messages = self.folder / command / command, []
        with self._go("build", "-v", "-trimpath", "-buildvcs=false", "-o", str(binary), f"./{command}") as go:
            for line in go.stdout or ():
                if re.fullmatch(r"[\w./-]+\n", line):
                    self.progress(f"build {line.strip()[-60:]}")
                else:
                    messages.append(line)
        if go.returncode:
            raise BuildFailure("".join(messages))
        return binary

    def run(self, binary: Path, request: dict[str, Any]) -> Iterator[Any]:
        """Each line of JSON that the command writes in answer."""
        asked, log = binary.with_suffix(".json"), binary.with_suffix(".log")
        asked.write_text(json.dumps(request))
        with asked.open() as stdin, log.open("w") as stderr:
            process = subprocess.Popen([binary], stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
            try:
                yield from map(json.loads, process.stdout or ())
                status = process.wait()
            finally:
                process.kill()
                process.communicate()
        if status:
            cause = excerpt(log.read_text(errors="replace")) or signal.strsignal(abs(status))
            raise HeirlogError(f"the Go program stopped\n  {cause}")


@contextmanager
def go_module(progress: Callable[[str], None]) -> Iterator[GoModule]:
    with tempfile.TemporaryDirectory(prefix="heirlog-") as folder:
        module = GoModule(Path(folder), progress)
        for source in filter(Path.is_file, MODULE.rglob("*")):
            copy = module.folder / source.relative_to(MODULE)
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(source.read_bytes())
        module.download()
        yield module

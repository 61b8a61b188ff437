"""Building and running Go with the user's toolchain, in a copy of the module that pins Lattigo."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heirlog.support.errors import HeirlogError

MODULE = Path(__file__).with_name("go")
_SHOWN_LINES, _SHOWN_COLUMNS = 5, 300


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

    def _go(self, *arguments: str) -> "subprocess.Popen[str]":
        return subprocess.Popen(
            [find_go(), *arguments],
            cwd=self.folder,
            env={**os.environ, "GOWORK": "off", "GO111MODULE": "on", "CGO_ENABLED": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )

    def download(self) -> None:
        self.progress(f"download Lattigo {lattigo_version()}")
        with self._go("mod", "download") as go:
            output = go.communicate()[0]
        if go.returncode:
            help = "the first run needs the network and Go 1.24 or later; check go version and go env GOPROXY"
            raise HeirlogError(f"Go could not download Lattigo {lattigo_version()}\n  {excerpt(output)}", help=help)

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

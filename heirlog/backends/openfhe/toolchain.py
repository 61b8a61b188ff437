"""Finding the user's OpenFHE and C++ compiler, and building with them."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from heirlog.support.errors import HeirlogError
from heirlog.support.processes import process_group

_DEFAULT_PREFIX = "/usr/local"
_HEADER = "include/openfhe/pke/openfhe.h"
_INCLUDED = ("", "openfhe", "openfhe/core", "openfhe/pke", "openfhe/binfhe")
_LIBRARIES = ("OPENFHEpke", "OPENFHEbinfhe", "OPENFHEcore")


class Toolchain(NamedTuple):
    compiler: str
    prefix: Path

    def build(self, source: Path, binary: Path, optimised: bool) -> str | None:
        """What the compiler said, if it failed."""
        includes, libraries = (f"-I{self.prefix / 'include' / name}" for name in _INCLUDED), self.prefix / "lib"
        command = [self.compiler, "-std=c++17", f"-O{optimised:d}", "-w", "-fopenmp", *includes]
        command += [source.name, "-o", str(binary)]
        command += [f"-L{libraries}", "-Xlinker", "-rpath", "-Xlinker", str(libraries), "-Wl,--no-as-needed"]
        command += [f"-l{name}" for name in _LIBRARIES]
        env = {**os.environ, "LC_ALL": "C", "TMPDIR": str(source.parent)}
        with process_group(command, source.parent, env) as compiler:
            output = compiler.communicate()[0]
        return output if compiler.returncode else None


def find_toolchain() -> Toolchain:
    prefix = Path(os.environ.get("OPENFHE_PREFIX") or _DEFAULT_PREFIX).absolute()
    if not (prefix / _HEADER).is_file():
        help = "install OpenFHE 1.4 or later, and set OPENFHE_PREFIX to the folder that holds its include and lib"
        raise HeirlogError(f"running on OpenFHE needs that library, and there is no {prefix / _HEADER}", help=help)
    name = os.environ.get("CXX") or "c++"
    if not (compiler := shutil.which(name)):
        help = "install g++, or set CXX to the compiler that built OpenFHE"
        raise HeirlogError(f"running on OpenFHE needs a C++ compiler, and there is no {name} on PATH", help=help)
    return Toolchain(str(Path(compiler).absolute()), prefix)

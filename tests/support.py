"""What many tests share: the cases, the corpus, heir-opt and the command line."""

import csv
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from heirlog.commands import group
from heirlog.driver.compiler import Compiler, Job
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Heir
from heirlog.ir.core import Source
from heirlog.ir.syntax.reader import parse
from heirlog.support.options import Options

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
CORPUS = ROOT.parent / "shared" / "corpus"
_HEIR = importlib.util.find_spec("heir")
_OPENFHE = Path(os.environ.get("OPENFHE_PREFIX") or "/usr/local", "include", "openfhe")

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/corpus is absent")
needs_heir = pytest.mark.skipif(_HEIR is None, reason="heir-py is not installed")
needs_go = pytest.mark.skipif(not shutil.which("go"), reason="go is not on PATH")
needs_openfhe = pytest.mark.skipif(not _OPENFHE.is_dir(), reason="OpenFHE is not installed: set OPENFHE_PREFIX")
needs_seal = pytest.mark.skipif(importlib.util.find_spec("seal") is None, reason="seal-python is not installed")


def case(name):
    path = CASES / f"{name}.mlir"
    return parse(path.read_text(), path.name)


def corpus(name):
    return parse((CORPUS / name).read_text(), name)


def corpus_index():
    """The rows of index.tsv, or none where the corpus is absent."""
    if not CORPUS.is_dir():
        return []
    with (CORPUS / "index.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


MULTIPLIES_AT_LEVEL_0 = "relu_composite_nokernel.ckks.mlir"
"""The index calls this file valid, and so its degrees are. HEIR then gives it a scale of 2^100 under a 55-bit prime."""


def managed_corpus():
    return [row for row in corpus_index() if not row["file"].endswith(".poly.mlir")]


def heir_opt(text, *flags):
    """What heir-opt prints for `text`. It can report an error and exit 0, so both are tested."""
    binary = Path(_HEIR.origin).with_name("heir-opt")
    done = subprocess.run([binary, *flags], input=text, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "error:" not in done.stderr, done.stderr[:2000]
    return done.stdout


def compiler_for(text, scheme, folder, heir_options="", backend="lattigo", emit="code", parameters="auto", **options):
    folder.mkdir(exist_ok=True)
    job = Job(scheme=scheme, backend=backend, emit=emit, heir_options=heir_options, parameters=parameters)
    chosen = Options(scheme=scheme, engine="clingo", **options)
    return Compiler(Stages(Source("in.mlir", text), Heir(folder, 300), job, chosen))


def cli(*arguments, input=None):
    """Run a command in this process. A traceback fails the test."""
    return CliRunner().invoke(group, list(map(str, arguments)), input=input, catch_exceptions=False)

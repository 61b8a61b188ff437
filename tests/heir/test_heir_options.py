import csv
import re

import pytest
from support import ROOT, heir_opt, needs_heir

from heirlog.heir.job import Job
from heirlog.heir.options import DEFAULTS, HeirOptions
from heirlog.heir.tools import Heir
from heirlog.parameters.demands import Demands
from heirlog.support.errors import HeirlogError

SUITE = ROOT.parent / "shared" / "suite.tsv"
EVERY_SIZE = "min-slot-count=64 plaintext-modulus=786433 first-mod-bits=58 scaling-mod-bits=40 bfv-mod-bits=50"
ZEROS = "min-slot-count=0 plaintext-modulus=0 first-mod-bits=0 scaling-mod-bits=0 bfv-mod-bits=0 greedy-level-budget=0"
FLAGS = [
    *(
        (scheme, text)
        for scheme in ("bgv", "bfv", "ckks")
        for text in ("", ZEROS, f"{EVERY_SIZE} greedy-level-budget=4")
    ),
    ("ckks", f"'--torch-linalg-to-ckks={EVERY_SIZE} use-public-key=0 use-composite-relu greedy-level-budget=7'"),
    ("ckks", "'--torch-linalg-to-ckks=orbit-rescale-cost=3 enable-arithmetization=false debug'"),
    ("bgv", "min-slot-count=0x10 plaintext-modulus=4295294977 greedy-level-budget=010 use-public-key=false"),
    ("ckks", ("min-slot-count=8 first-mod-bits=50", "min-slot-count={16} codegen-strategy=never-fold")),
    ("ckks", "--canonicalize --mlir-to-ckks=use-composite-relu=1"),
]


def job(scheme, text):
    return Job(scheme=scheme, backend="lattigo", heir_options=text)


def heirs_passes(given, folder):
    return Heir(folder, 60).pipeline(given.flags())


def assert_as_heir_opt(given, folder):
    passes, read = heirs_passes(given, folder), HeirOptions.of(given)
    settings = passes.settings("secret-insert-mgmt-", "generate-param-")
    assert read.demands == Demands.read(given.scheme, settings, given.given_options)
    assert read.composite_relu == (passes.settings("polynomial-approx")["use-composite-relu"] == "true")


@needs_heir
@pytest.mark.parametrize(("scheme", "text"), FLAGS)
def test_the_demands_are_those_of_heir_opt(scheme, text, tmp_path):
    assert_as_heir_opt(job(scheme, text), tmp_path)


@needs_heir
@pytest.mark.skipif(not SUITE.is_file(), reason="../shared/suite.tsv is absent")
def test_the_flags_of_heirs_examples_need_no_heir_opt(tmp_path):
    rows = csv.DictReader(SUITE.read_text().splitlines(), delimiter="\t")
    for given in {job(row["scheme"], row["heir_flags"]) for row in rows}:
        assert_as_heir_opt(given, tmp_path)
        assert HeirOptions.of(given).passes == ()


@needs_heir
def test_every_option_of_heir_opt_is_known():
    listed = re.search(r"(?s)--mlir-to-ckks .*?\n(.*?)--mlir-to-", heir_opt("", "--help"))[1]
    assert set(re.findall(r"^ +--([\w-]+)", listed, re.M)) == set(DEFAULTS)


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("'--annotate-module=backend=lattigo scheme=ckks' --torch-linalg-to-ckks", ()),
        ("debug unroll-fhe-kernel-loops=true 'parameter-file=my ring.json'", ()),
        ("--inline --mlir-to-ckks --canonicalize=top-down=false", ("--inline", "--canonicalize=top-down=false")),
    ],
)
def test_the_users_own_passes_are_told_from_the_pipeline(text, passes):
    assert HeirOptions.of(job("ckks", text)).passes == passes


@pytest.mark.parametrize(
    ("scheme", "text", "message"),
    [
        ("ckks", "min-slot-cont=8", r"(?s)'min-slot-cont', which is no option.*did you mean min-slot-count"),
        ("ckks", "min-slot-count=4.0", "min-slot-count .* must be an integer .*, not '4.0'"),
        ("ckks", "min-slot-count=3000000000", r"min-slot-count .* below 2\^31"),
        ("ckks", "first-mod-bits=09", "first-mod-bits .* must be an integer"),
        ("ckks", "min-slot-count", "min-slot-count .* must be an integer"),
        ("bgv", "use-public-key=False", "use-public-key .* true or false, not 'False'"),
        ("bgv", "codegen-strategy=fast", "codegen-strategy .* one of auto, never-fold"),
        ("bgv", "noise-model", "noise-model .* given a value"),
        ("bgv", "--torch-linalg-to-bgv", "--torch-linalg-to-bgv, which is no pipeline"),
        ("ckks", "orbit-rescale-cost=3", "orbit-rescale-cost .* does not go with"),
        ("ckks", "ciphertext-management-style=orbit-ilp greedy-level-budget=3", "greedy-level-budget .* does not go"),
        ("bfv", "greedy-bootstrap-waterline=2", "greedy-bootstrap-waterline .* BFV has none"),
    ],
)
def test_what_heir_opt_refuses_is_refused_by_name(scheme, text, message, tmp_path):
    with pytest.raises(HeirlogError, match=message):
        HeirOptions.of(job(scheme, text))
    with pytest.raises(HeirlogError):
        heirs_passes(job(scheme, text), tmp_path)


def test_a_negative_size_is_refused():
    with pytest.raises(HeirlogError, match=r"min-slot-count .* from 0 to"):
        HeirOptions.of(job("ckks", "min-slot-count=-4"))

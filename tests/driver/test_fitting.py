import numpy as np
import pytest

import heirlog
from heirlog.driver.conditions import Conditions
from heirlog.driver.fitting import fit
from heirlog.driver.source import admit
from heirlog.driver.validation import Validation
from heirlog.heir.job import Job
from heirlog.heir.stages import Stages
from heirlog.heir.tools import Heir
from heirlog.ir.core import Source
from heirlog.running import interpreter
from heirlog.support.errors import Refusal
from heirlog.support.options import Options

T = "tensor<1x16xf32>"
X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(1, 16)
RELU = "%c = arith.cmpf ugt, %a, %zero : f32 %r = arith.select %c, %a, %zero : f32"


def source(body):
    """`body` is on line 7."""
    return f"""// An activation as PyTorch writes it, below a comment that moves every offset by more than a line.
#same = affine_map<(i, j) -> (i, j)>
func.func @f(%x: {T} {{secret.secret}}) -> {T} {{
%zero = arith.constant 0.0 : f32 %gain = arith.constant 5.0 : f32 %e = tensor.empty() : {T}
%y = linalg.generic {{indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}}
ins(%x : {T}) outs(%e : {T}) {{ ^bb0(%a: f32, %o: f32):
{body}
linalg.yield %r : f32 }} -> {T}
return %y : {T} }}"""


def fitted(body, folder, composite_relu=False, **conditions):
    """With a folder for HEIR's tools that holds none."""
    text, job = Source("f.mlir", source(body)), Job(scheme="ckks", backend="lattigo", fits="heirlog")
    stages = Stages(text, Heir(folder, 60, folder), job, Options(scheme="ckks", engine="clingo"))
    admitted = admit(text, job)
    stages.save_source()
    gate = Validation(stages, admitted, Conditions(**conditions))
    return stages, fit(stages, admitted.module, gate.of_fits, composite_relu)


def test_the_degree_rises_until_the_fit_is_close_enough(tmp_path):
    stages, prepared = fitted("%g = arith.mulf %a, %gain : f32 %r = math.tanh %g : f32", tmp_path)
    [each] = prepared.fits
    assert (each.function, each.domain, each.degrees) == ("tanh", (-5, 5), [15])
    assert stages.source.position(each.op.offset).line == 7
    assert interpreter.run(prepared.program, arguments=[X]).results[0] == pytest.approx(np.tanh(5 * X), abs=0.006)


def test_a_composite_takes_one_more_polynomial_where_it_must(tmp_path):
    degrees = [fitted(RELU, tmp_path, True, fit_tolerance=allowed)[1].fits[0].degrees for allowed in (0.05, 1e-4)]
    assert degrees == [[15, 15, 15], [7, 15, 15, 15]]


def test_a_jump_is_refused_at_its_line(tmp_path):
    with pytest.raises(Refusal, match=r"f.mlir:7:.*floor on \[-1, 1\] is off by .* at degree 127"):
        fitted("%r = math.floor %a : f32", tmp_path)


def test_a_source_with_no_function_has_no_fits(tmp_path):
    _, prepared = fitted("%r = arith.divf %a, %gain : f32", tmp_path)
    assert (prepared.fitted, prepared.warnings) == (None, [])


def test_compile_packs_a_fit_in_a_called_function():
    callee = source(RELU).replace("@f", "private @relu").replace(" {secret.secret}", "")
    caller = f"func.func @f(%x: {T} {{secret.secret}}) -> {T} {{ %y = call @relu(%x) : ({T}) -> {T} return %y : {T} }}"
    module, options = heirlog.parse(f"{callee}\n{caller}"), Options(scheme="ckks", engine="clingo")
    done = heirlog.compile(module, options, emit="managed", fits="heirlog", heir_options="--torch-linalg-to-ckks")
    assert [each["function"] for each in done.report["validation"]["fits"]] == ["relu"]


@pytest.mark.parametrize(("option", "degrees"), [("", [4]), ("=use-composite-relu=true", [15, 15, 15])])
def test_compile_packs_our_fits(option, degrees):
    options, flags = Options(scheme="ckks", engine="clingo"), f"--torch-linalg-to-ckks{option}"
    done = heirlog.compile(heirlog.parse(source(RELU)), options, emit="managed", fits="heirlog", heir_options=flags)
    [each] = done.report["validation"]["fits"]
    assert (each["function"], each["degrees"]) == ("relu", degrees)


def test_the_domain_of_a_call_grows_to_the_range_and_the_fit_stays_as_close():
    text = f"""func.func @f(%x: {T} {{secret.secret}}) -> {T} {{
%gain = arith.constant dense<6.0> : {T} %y = arith.mulf %x, %gain : {T}
%r = call @relu(%y) {{domain_lower = -2.0, domain_upper = 2.0, degree = 3}} : ({T}) -> {T}
return %r : {T} }}
func.func private @relu(%x: {T}) -> {T} {{
%zero = arith.constant dense<0.0> : {T} %r = arith.maximumf %x, %zero : {T}
return %r : {T} }}"""
    options = heirlog.Options(scheme="ckks")
    report = heirlog.compile(heirlog.parse(text), options, backend="lattigo", fit_tolerance=1).report
    [each] = report["validation"]["fits"]
    # The best cubic on [-2, 2] is off by 1/8.
    assert tuple(each["domain"]) == (-6, 6) and 0.05 < each["error"] <= 0.125

import os
import re

import pytest
from support import CASES, cli, heir_opt, needs_heir

from heirlog.driver.compiler import Job
from heirlog.heir.tools import find_tool

THREE_PRODUCTS = """func.func @f(%a: i16 {secret.secret}, %b: i16 {secret.secret}, %c: i16 {secret.secret}) -> i16 {
  %ab = arith.muli %a, %b : i16
  %bc = arith.muli %b, %c : i16
  %ca = arith.muli %c, %a : i16
  %s = arith.addi %ab, %bc : i16
  %r = arith.addi %s, %ca : i16
  return %r : i16
}
"""
LOOP = """!t = tensor<8xf32>
func.func @f(%a: !t {secret.secret}, %b: !t {secret.secret}) -> !t {
  %r:2 = affine.for %i = 0 to 12 iter_args(%sum = %a, %walk = %a) -> (!t, !t) {
    %p = arith.mulf %walk, %b : !t
    %next = arith.addf %sum, %p : !t
    %moved = arith.addf %walk, %b : !t
    affine.yield %next, %moved : !t, !t
  }
  return %r#0 : !t
}
"""
NO_KERNEL = "--heir-options=--apply-config-override=config=hasKernelLinearTransform=0"
OPENFHE = pytest.param("openfhe", r"->Relinearize\w*\(", marks=needs_heir)


def compile(text, *options, scheme="bgv", backend="lattigo"):
    return cli("compile", "-", "--scheme", scheme, "--backend", backend, "--engine", "clingo", *options, input=text)


@needs_heir
def test_three_products_need_one_relinearization_where_heir_emits_three():
    done = compile(THREE_PRODUCTS)
    assert "\npackage main\n" in done.stdout and done.stdout.count("p.Relinearize(") == 1
    assert "<stdin>: ciphertext ops executed" in done.stderr
    alone = heir_opt(THREE_PRODUCTS, *Job(scheme="bgv", backend="lattigo").flags(), "--scheme-to-lattigo")
    assert alone.count("lattigo.bgv.relinearize") == 3


@pytest.mark.parametrize(("backend", "call"), [("lattigo", r"\.Relinearize\w*\("), OPENFHE])
def test_a_ckks_loop_stays_rolled(backend, call, tmp_path):
    done = compile(LOOP, "-o", tmp_path / "code", "--keep", tmp_path, scheme="ckks", backend=backend)
    code = (tmp_path / "code").read_text()
    assert re.search(r"relinearizations +12 -> 1\n", done.stderr) and len(re.findall(call, code)) == 1
    assert "affine.for" in next(tmp_path.glob("*-optimised.mlir")).read_text()


@needs_heir
def test_a_bgv_loop_is_unrolled_where_that_is_faster():
    """Unrolled, its rotations follow each other, and HEIR merges them."""
    loop = LOOP.replace("f32", "i16").replace("f %", "i %").replace("%sum = %a", "%sum = %b")
    loop = loop.replace("arith.addi %walk, %b : !t", "tensor_ext.rotate %walk, %one : !t, index")
    loop = loop.replace("  %r:2", "  %one = arith.constant 1 : index\n  %r:2").replace("to 12", "to 4")
    done = compile(loop, "--emit", "scheme", "--heir-options", "min-slot-count=8 enable-arithmetization=false")
    assert done.stdout.count("bgv.relinearize") == 1 and "loops unrolled: 1" in done.stderr


@needs_heir
def test_a_bgv_matrix_product_lowers_after_a_pass_of_the_users_that_needs_the_backend():
    matrix = [[(3 * row + column) % 5 for column in range(8)] for row in range(8)]
    source = f"""!t = tensor<8xi16>
    func.func @f(%v: !t {{secret.secret}}) -> !t {{
      %m = arith.constant dense<{matrix}> : tensor<8x8xi16>
      %zero = arith.constant dense<0> : !t
      %r = linalg.matvec ins(%m, %v : tensor<8x8xi16>, !t) outs(%zero : !t) -> !t
      return %r : !t
    }}"""
    done = compile(source, "--emit", "scheme", NO_KERNEL)
    assert done.stdout.count("bgv.mul_plain") == 8


def test_a_loop_with_a_public_weight_is_seen_as_a_map():
    source = """!t = tensor<16xf32>
    func.func @f(%x: !t {secret.secret}, %w: !t) -> !t {
      %r = affine.for %i = 0 to 16 iter_args(%sum = %x) -> !t {
        %turned = tensor_ext.rotate %x, %i : !t, index
        %term = arith.mulf %turned, %w : !t
        %next = arith.addf %sum, %term : !t
        affine.yield %next : !t
      }
      return %r : !t
    }"""
    done = compile(source, "--emit", "managed", "--max-rotation-keys", 4, scheme="ckks")
    assert re.search(r"rotations +15 -> [4-7]\n", done.stderr) and "proved the same" in done.stderr


@needs_heir
def test_emit_managed_and_header():
    managed = compile(THREE_PRODUCTS, "--emit", "managed").stdout
    assert managed.count("mgmt.relinearize") == 1 and "loc(" not in managed
    assert "CiphertextT> f(" in compile(THREE_PRODUCTS, "--emit", "header", backend="openfhe").stdout


def test_a_series_is_written_out_in_the_fewest_levels():
    expanded = compile((CASES / "poly_degree7_depth.mlir").read_text(), "--emit", "managed", scheme="ckks")
    assert max(map(int, re.findall(r"level = (\d+)", expanded.stdout))) == 3
    assert "polynomial at line 9," in expanded.stderr


@pytest.mark.parametrize(("radius", "options"), [(3, ""), (3, "scaling-mod-bits=40"), (30, "")])
def test_a_series_on_a_wide_domain_stays_precise_up_to_its_ends(radius, options):
    domain = f"degree = 5 : i32, domain_lower = -{radius}.0 : f64, domain_upper = {radius}.0 : f64"
    source = (
        f"func.func @f(%x: f32 {{secret.secret}}) -> f32 {{ %r = math.tanh %x {{{domain}}} : f32 return %r : f32 }}"
    )
    flags = ("--heir-options", options, "--fit-tolerance", 1, "--input-range", -radius, radius)
    summary = compile(source, "--emit", "managed", *flags, scheme="ckks").stderr
    assert re.search("levels used: [34]\n", summary) and float(re.search(r"(\S+) from CKKS", summary)[1]) < 1e-4


def test_a_float_polynomial_that_heir_cannot_read_back():
    source = (CASES / "poly_tiny_coefficient_wide_domain.mlir").read_text()
    done = compile(source, "--input-range", 0, 100, scheme="ckks")
    assert done.exit_code == 0 and "chebyshev on [0, 100]: degree 8" in done.stderr


def test_bad_source_is_reported_under_its_own_name():
    done = compile(THREE_PRODUCTS.replace("%bc : i16", "%nowhere : i16"))
    assert done.exit_code == 1 and done.stderr.startswith("<stdin>:5:") and "%nowhere" in done.stderr


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("", ["--mlir-to-ckks"]),
        ("min-slot-count=8 first-mod-bits=60", ["--mlir-to-ckks=min-slot-count=8 first-mod-bits=60"]),
        ("--inline", ["--inline", "--mlir-to-ckks"]),
        ("--cse '--torch-linalg-to-ckks=a=1 b=2'", ["--cse", "--torch-linalg-to-ckks=a=1 b=2"]),
    ],
)
def test_heir_options(text, flags):
    job = Job(scheme="ckks", backend="openfhe", heir_options=text)
    assert job.flags() == ["--annotate-module=backend=openfhe scheme=ckks", *flags]


def fake_heir(folder, failing_pass, action):
    """Tools that copy their input, except that heir-opt does `action` when its flags mention `failing_pass`.

    The options given also stop at the scheme level, since Go does not pass through HEIR's lowering.
    """
    passes = r"builtin.module(\n  secret-insert-mgmt-bgv{a=1},\n  func.func(\n    cse\n  ),\n  generate-param-bgv,\n"
    passes += r"  populate-scale-bgv\n)\n"
    script = f"""#!/bin/sh
for last; do :; done
case "$*" in
  *--dump-pass-pipeline*) printf '{passes}' >&2;;
  *{failing_pass}*) {action};;
esac
cat "$last"
"""
    for name in ("heir-opt", "heir-translate"):
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return "--heir-bin", folder, "--emit", "scheme"


@pytest.mark.parametrize(
    ("failing_pass", "action", "message"),
    [
        ("--inline", "kill -KILL $$", "stage 'prepare' failed: heir-opt crashed (Killed)"),
        ("--inline", "echo '%' && exit", "stage 'prepare' failed: heirlog stopped"),
        ("populate-scale", "exec sleep 30", "stage 'lower to bgv' failed: heir-opt did not finish in 2 s"),
        ("populate-scale", "echo 'x.mlir:3:1: error: no' >&2", "exited with status 0\n  x.mlir:3:1: error: no"),
        (
            "lower-affine",
            "echo why >&2; exit 4",
            "'lower to openfhe' failed: heir-opt exited with status 4\n  why",
        ),
        ("emit-openfhe", "exit 0", "stage 'translate' failed: heir-translate wrote nothing"),
    ],
    ids=["crash", "garbage", "stall", "quiet error", "status", "no output"],
)
def test_a_failure_names_its_stage_and_writes_nothing(failing_pass, action, message, tmp_path):
    output = tmp_path / "out.go"
    output.write_text("old")
    tools = fake_heir(tmp_path, failing_pass, action)
    tools += ("--heir-options=--inline",) * (failing_pass == "--inline")
    tools += ("--backend", "openfhe", "--emit", "code") if failing_pass in ("lower-affine", "emit-openfhe") else ()
    done = compile(THREE_PRODUCTS, *tools, "-o", output, "--stage-time-limit", 2, "--keep", tmp_path / "kept")
    assert done.exit_code == 1 and message in done.stderr and output.read_text() == "old"
    assert (tmp_path / "kept" / "01-source.mlir").read_text() == THREE_PRODUCTS


def test_a_warning_that_quotes_the_word_error_is_no_failure(tmp_path):
    tools = fake_heir(tmp_path, "populate-scale", r"printf 'x.mlir:1:1: warning: hm\n  %%a = b // error: c\n' >&2")
    done = compile(THREE_PRODUCTS, *tools)
    assert done.stdout.count("mgmt.relinearize") == 1 and "x.mlir:1:1: warning: HEIR: hm" in done.stderr


def test_a_failure_of_heirs_says_how_to_keep_the_files(tmp_path):
    assert "--keep FOLDER" in compile(THREE_PRODUCTS, *fake_heir(tmp_path, "populate-scale", "exit 1")).stderr


@pytest.mark.parametrize(
    ("signature", "scheme", "message"),
    [
        ("(%a: tensor<?xf32> SECRET) -> tensor<?xf32>", "ckks", "a secret of type tensor<?xf32> cannot be packed"),
        ("(%a: i32, %x: f32 SECRET) -> i32", "ckks", "CKKS computes approximately"),
        ("(%a: f32, %x: i32 SECRET) -> f32", "bgv", "BGV and BFV compute with integers"),
    ],
)
def test_a_fault_of_the_source_is_told_at_its_line_and_blames_no_stage(signature, scheme, message):
    source = f"func.func @f{signature} {{ return %a : {signature.split()[-1]} }}".replace("SECRET", "{secret.secret}")
    done = compile(source, scheme=scheme)
    assert done.exit_code == 1 and done.stderr.startswith(f"<stdin>:1:1: error: {message}")


def test_both_sides_of_the_summary_count_each_ciphertext_of_a_tensor():
    done = compile("""func.func @f(%a: tensor<4x4096xi16> {secret.secret}) -> tensor<4x4096xi16> {
      %p = arith.muli %a, %a : tensor<4x4096xi16>
      return %p : tensor<4x4096xi16>
    }""")
    count = re.search(r"pack: (\d+) ciphertexts in", done.stderr)[1]
    assert re.search(rf"products +{count} -> {count}\n +relinearizations +{count} -> {count}\n", done.stderr)


def test_a_tool_on_path_is_preferred(tmp_path, monkeypatch):
    fake_heir(tmp_path, "nothing", ":")
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert find_tool("heir-opt") == tmp_path / "heir-opt"


def test_refusals(tmp_path):
    assert "no program named heir-opt" in compile(THREE_PRODUCTS, "--emit", "scheme", "--heir-bin", tmp_path).stderr
    assert "no header to emit for lattigo" in compile(THREE_PRODUCTS, "--emit", "header").stderr
    assert "No closing quotation" in compile(THREE_PRODUCTS, "--heir-options=--cse '").stderr
    assert cli("compile", "-", "--backend", "lattigo").exit_code == 2
    kept = tmp_path / "01-source.mlir"
    kept.write_text(THREE_PRODUCTS)
    assert "could overwrite" in cli("compile", kept, "--scheme=bgv", "--backend=lattigo", "--keep", tmp_path).stderr


def test_a_failure_with_the_wrong_scheme_for_the_numbers_says_so(tmp_path):
    source = "func.func @f(%x: f32 {secret.secret}) -> f32 { return %x : f32 }"
    assert "floats need --scheme ckks" in compile(source, *fake_heir(tmp_path, "populate-scale", "exit 1")).stderr

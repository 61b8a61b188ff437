"""What HEIR prints at the scheme level, with locations, and in files of several parts."""

import re
from functools import cache

import pytest
from support import ROOT, heir_opt, needs_heir

from benchmarks import round_trip
from heirlog import HeirlogError, parse
from heirlog.ir.syntax import parts
from heirlog.ir.syntax.printer import print_module

GENERIC = "--mlir-print-op-generic"
TEXT = (ROOT / "tests" / "scheme_forms.mlir").read_text()


@cache
def expected():
    return heir_opt(TEXT, GENERIC)


@needs_heir
@pytest.mark.parametrize("flags", [None, (), (GENERIC,), ("--mlir-print-debuginfo",), ("--mlir-print-local-scope",)])
def test_each_printing_comes_back_the_same_in_both_forms(flags):
    module = parse(TEXT if flags is None else heir_opt(TEXT, *flags))
    assert heir_opt(str(module), GENERIC) == expected()
    assert heir_opt(print_module(module, generic=True), GENERIC) == expected()
    assert not re.search(r'"(ckks|bgv|lwe|kernel|preprocessing|tensor_ext|comb)\.\w+"\(', str(module))


@needs_heir
def test_both_forms_give_an_op_the_same_properties():
    def properties(text):
        module = parse(text)
        ops = (op for op in module.walk() if op.name.startswith(("ckks.", "bgv.", "lwe.", "preprocessing.")))
        return [(op.name, {name: module.resolve(text) for name, text in op.props.items()}) for op in ops]

    custom = properties(heir_opt(TEXT))
    assert custom == properties(expected()) and ("ckks.bootstrap", {"targetLevel": "1 : i64"}) in custom


@pytest.mark.parametrize(
    "line",
    [
        '%0 = "ckks.negate"(%a) : (i8) -> i1',
        '%0 = "ckks.rotate"(%a, %b, %b) : (i8, i1, i1) -> i8',
        '%0 = "ckks.bootstrap"(%a) <{targetLevel = 1 : i32}> : (i8) -> i8',
        '%0 = "bgv.relinearize"(%a) <{from_basis = "all"}> : (i8) -> i8',
        '%0 = "bgv.add"(%a, %a) <{new = 1}> : (i8, i8) -> i8',
        '%0 = "comb.and"(%a, %b) : (i8, i1) -> i8',
    ],
)
def test_what_a_custom_form_cannot_say_stays_generic(line):
    assert line in str(parse(f"func.func @f(%a: i8, %b: i1) {{\n{line}\nreturn\n}}"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("%0 = comb.and %a, %b : i8", "%b has type i1"),
        ("%0 = ckks.rotate %a, %b : index : i8", "%b has type i1"),
        ("%0 = ckks.relinearize %a <from_basis = [x]> : (i8) -> i8", "expected a list of integers"),
        ("%0 = linalg.quantized_matmul ins(%b, %b, %b, %b : i1, i1, i1, i1) outs(%b : i1) -> i1", "generic form only"),
    ],
)
def test_a_bad_form_is_named_with_its_line(line, cause):
    with pytest.raises(HeirlogError, match=rf"^bad.mlir:2:\d+: error: .*{cause}"):
        parse(f"func.func @f(%a: i8, %b: i1) {{\n{line}\nreturn\n}}", "bad.mlir")


def test_a_loop_variable_keeps_its_location():
    text = 'func.func @f() {\n  affine.for %i loc("a.py":1:2) = 0 to 4 {\n  } loc(unknown)\n  return\n}\n'
    assert str(parse(text)) == text


@needs_heir
def test_every_form_is_read_with_locations():
    text = (ROOT / "tests" / "every_form.mlir").read_text()
    assert heir_opt(str(parse(heir_opt(text, "--mlir-print-debuginfo"))), GENERIC) == heir_opt(text, GENERIC)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_parts_keep_the_lines_of_their_file(ending):
    found = parts.split(ending.join(["a", "// -----", " // only this", "  // -----", "", "b"]))
    assert [part.blank for part in found] == [False, True, False]
    assert found[2].text.splitlines().index("b") == 5


@needs_heir
def test_the_benchmark_counts_only_what_heir_parses_and_tells_a_change(tmp_path, capsys):
    good = "func.func private @f(i8 {secret.secret})\n"
    backend = "func.func @g(%k: !tfhe_rust.server_key, %secret: !tfhe_rust.eui8) {\n{}\nreturn\n}"
    xor = "%0 = tfhe_rust.bitxor %k, %secret, %secret : (!tfhe_rust.server_key, !tfhe_rust.eui8, !tfhe_rust.eui8)"
    texts = {"good": good + parts.SEPARATOR, "public": "module {}", "broken": "secret"}
    texts["refused"] = backend.replace("{}", xor + " -> !tfhe_rust.eui8")
    (tmp_path / "tests").mkdir()
    for name, text in texts.items():
        (tmp_path / "tests" / f"{name}.mlir").write_text(text)
    assert round_trip.main(tmp_path) == 0
    assert "as written: 1 of 2 the same (50.0%), 1 refused, 0 changed" in capsys.readouterr().out
    assert round_trip.fault(good, "good", heir_opt(good.replace("i8", "i9"), GENERIC)) == "changed: good"

import random
import re

import pytest
from support import CASES, CORPUS, ROOT, cli, corpus_index, heir_opt, needs_corpus, needs_heir

from heirlog import HeirlogError, Options, optimise, parse
from heirlog.ir.syntax.printer import print_module

GENERIC = "--mlir-print-op-generic"
SAMPLES = [*sorted(CASES.glob("*.mlir")), ROOT / "tests" / "every_form.mlir"]


def function(body, signature="(%a: i32, %b: i32) -> i32"):
    return f"func.func @f{signature} {{\n{body}\n}}\n"


@needs_corpus
@needs_heir
@pytest.mark.parametrize("name", [row["file"] for row in corpus_index()])
def test_corpus_is_unchanged_by_no_passes(name):
    done = cli("opt", CORPUS / name, "--passes", "none", "--engine", "clingo")
    assert heir_opt(done.stdout, GENERIC) == heir_opt((CORPUS / name).read_text(), GENERIC)


@needs_heir
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_both_printed_forms_mean_the_same_to_heir(path):
    module, expected = parse(path.read_text()), heir_opt(path.read_text(), GENERIC)
    assert heir_opt(print_module(module), GENERIC) == expected
    assert heir_opt(print_module(module, generic=True), GENERIC) == expected
    if path.stem != "poly_tiny_coefficient_wide_domain":  # heir-opt cannot read back its own printing of this one
        assert heir_opt(str(parse(expected)), GENERIC) == expected


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("  ", "\t").replace(" = ", "\t=\t"),
    "comments": lambda text: text.replace("\n", ' // 注释 "é {%x <\n'),
    "one line": lambda text: " ".join(re.sub("//.*", "", text).split()),
    "generic": lambda text: print_module(parse(text), generic=True),
    "locations": lambda text: re.sub(r"(?m)^(\s+%\w+ = arith.*)$", r'\1 loc("a//b.py":1:2)', text),
}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_how_a_file_was_saved_makes_no_difference(path, tmp_path):
    passes = ["--engine", "clingo", "--passes", "place" if path.stem.startswith("relin") else "none"]
    clean, saved = cli("opt", path, *passes).stdout, tmp_path / path.name
    for way, changed in SAVED_AS.items():
        saved.write_bytes(changed(path.read_text()).encode())
        assert cli("opt", saved, *passes).stdout.replace(' loc("a//b.py":1:2)', "") == clean != "", way


def test_aliases_locations_names_and_resources_survive():
    text = """\
!t = tensor<2xi32>
#here = loc("x.py":1:2)
func.func @"a b"(%x: !t loc(#here)) -> (!t, !t) {
  %w = arith.constant dense_resource<weights> : !t loc(#here)
  %p, %q = "my.op"(%x, %w) <{k = 1}> {note = "}"} : (!t, !t) -> (!t, !t)
  return %p, %q : !t, !t
}

{-# dialect_resources: {builtin: {weights: "0x040000000100000002000000"}} #-}
"""
    assert str(parse(text)) == text


@needs_heir
def test_heir_reads_the_output_for_input_with_locations():
    located = heir_opt((CASES / "relin_baby_giant.mlir").read_text(), "--mlir-print-debuginfo")
    output = cli("opt", "-", input=located).stdout
    assert "loc(" in output and heir_opt(output).count("mgmt.relinearize") == 1


def test_older_spellings_are_printed_in_the_current_one():
    old = """
    func.func @f(%s: !secret.secret<i32>) -> !secret.secret<i32> {
      %r = secret.generic ins(%s : !secret.secret<i32>) attrs = {__argattrs = [{mgmt.mgmt = #mgmt.mgmt<level = 2>}]} {
      ^bb0(%x: i32):
        %y = mgmt.level_reduce %x {levelToDrop = 2 : i64} : i32
        secret.yield %y : i32
      } -> !secret.secret<i32>
      return %r : !secret.secret<i32>
    }"""
    text = str(parse(old))
    assert "secret.generic(%s: !secret.secret<i32> {mgmt.mgmt = #mgmt.mgmt<level = 2>}) {" in text
    assert "mgmt.level_reduce %x <levelToDrop = 2> : i32" in text


@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        ("return %c : i32", 2, "%c is not defined"),
        ("%a = arith.addi %b, %b : i32\nreturn %a : i32", 2, "%a is defined twice"),
        ("%c = arith.addi %a, %b : i64\nreturn %a : i32", 2, "%a has type i32"),
        ("%c = arith.constant 1 : i64\n%d = arith.addi %a, %c : i32\nreturn %a : i32", 3, "%c has type i64"),
        ("%c = arith.addf %a, %b : i32\nreturn %a : i32", 2, "it takes floats"),
        ("%c:2 = arith.addi %a, %b : i32\nreturn %a : i32", 2, "1 results, but 2 are named"),
        ("%c = affine.for %i = 0 to 2 iter_args(%x = %a) -> i32 {\n}\nreturn %c : i32", 2, "expected 1, found 0"),
        ("affine.for %i = 0 to 2 {\n%c = arith.addi %a, %b : i32\n}\nreturn %c : i32", 5, "%c is not defined"),
        ("affine.for %i = 0 to 2 step 0 {\n}\nreturn %a : i32", 2, "step must be positive"),
        ("return %a, %b : i32, i32", 1, "expected 1, found 2"),
        ("%c = arith.addi %a, %b : i32", 1, "must end with func.return"),
        ("%c = my.op %a : i32\nreturn %a : i32", 2, "--mlir-print-op-generic"),
        ("%c = call @g(%a) : (i32) -> i32\nreturn %c : i32", 2, "@g is not defined"),
        ("%c = call @f(%a) : (i32) -> i32\nreturn %c : i32", 2, "the call has type"),
        ('%c = "arith.addi"(%a) : (i32) -> i32\nreturn %c : i32', 2, "operands: expected 2"),
        ("%c = arith.addi %a, %b {mgmt.mgmt = 3} : i32\nreturn %c : i32", 2, "expected #mgmt.mgmt"),
        ("%c = arith.constant 1 : !u\nreturn %a : i32", 2, "!u is not defined"),
        ("return %a : i32\n^next:\nreturn %b : i32", 3, "several blocks"),
    ],
)
def test_bad_input_is_named_with_its_line(body, line, cause):
    with pytest.raises(HeirlogError, match=rf"(?s)^bad.mlir:{line}:\d+: error: .*{re.escape(cause)}"):
        parse(function(body), "bad.mlir")


def test_nesting_up_to_the_limit_is_optimised():
    opening = "".join(f"%r{i} = scf.if %b -> i32 {{\n" for i in range(195))
    closing = "".join(f"scf.yield %r{i + 1} : i32\n}} else {{\nscf.yield %a : i32\n}}\n" for i in reversed(range(195)))
    body = f"{opening}%r195 = arith.muli %a, %a : i32\n{closing}return %r0 : i32"
    result = optimise(parse(function(body, "(%a: i32 {secret.secret}, %b: i1) -> i32")), Options(engine="clingo"))
    assert str(result.module).count("mgmt.relinearize") == 1


def test_a_long_chain_needs_no_recursion():
    chain = "".join(f"%v{i + 1} = arith.addi %v{i}, %v0 : i32\n" for i in range(6000))
    body = f"%v0 = arith.muli %a, %a : i32\n{chain}return %v6000 : i32"
    result = optimise(parse(function(body, "(%a: i32 {secret.secret}) -> i32")), Options(engine="clingo"))
    assert result.report["after"]["relinearizations"] == 1


def mutate(text, rng):
    """Delete, repeat or replace a few tokens."""
    tokens = re.findall(r"\s+|[%#!@^]?[\w.]+|.", re.sub("//.*", "", text))
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        similar = [token for token in tokens if token[:1] == tokens[at][:1]]
        tokens[at] = rng.choice(
            ["", tokens[at] * 2, rng.choice(tokens), rng.choice(similar), rng.choice(similar), "-1"]
        )
    return "".join(tokens)


def test_fuzzed_programs_are_read_or_refused():
    rng, read = random.Random(0), 0
    texts = [path.read_text() for path in SAMPLES]
    texts += [print_module(parse(text), generic=True) for text in texts]
    for _ in range(1500):
        try:
            printed = str(parse(mutate(rng.choice(texts), rng), "fuzz.mlir"))
        except HeirlogError as fault:
            assert re.match(r"fuzz.mlir:\d+:\d+: error: ", str(fault))
        else:
            read += 1
            assert str(parse(printed)) == printed
    assert 100 < read < 1400


@needs_heir
def test_a_partly_annotated_generic_keeps_each_annotation_in_its_place():
    text = """func.func @f(%p: i16, %s: !secret.secret<i16>) {
      %r:2 = "secret.generic"(%p, %s) ({ ^body(%a: i16, %b: i16): secret.yield %a, %b : i16, i16 })
        {__argattrs = [{}, {a.b}], __resattrs = [{}, {a.c}]}
        : (i16, !secret.secret<i16>) -> (!secret.secret<i16>, !secret.secret<i16>)
      return
    }"""
    assert heir_opt(str(parse(text)), GENERIC) == heir_opt(text, GENERIC)

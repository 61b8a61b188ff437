import json
import sqlite3
import subprocess

import clingo
import pytest
from conftest import needs_souffle
from support import CASES, CORPUS, ROOT, cli, corpus, corpus_index, needs_corpus

from heirlog import Options, parse
from heirlog.analysis.relations import Analysis

NAME = 'say "größe"\t\\ 名; DROP TABLE op'
ODD_NAMES = """
func.func @"say \\22größe\\"\\t\\\\ \\E5\\90\\8D; DROP TABLE op"(%größe: i32 {secret.secret}) -> i32 {
  return %größe : i32
}""".replace("%größe", "%x.größe")
ESCAPED = NAME.replace("\\", "\\\\").replace("\t", "\\t")


def export(source, path, *options):
    done = cli("facts", source, "-o", path, *options, input=ODD_NAMES)
    assert done.exit_code == 0, done.stderr
    return path


def query(source, relation, *options):
    done = cli("query", source, relation, *options, input=ODD_NAMES)
    assert done.exit_code == 0, done.stderr
    return [line.split("\t") for line in done.stdout.splitlines()]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "secrets"),
    [
        ("secretness_control_dependence", "%age %n %minor %fee %count %i %k %k1 %steps %j %j0 %more %j1"),
        ("distribute_swapping_loop", "%sa %sb %out %a %b %r#1 %r#2 %left %right %turned %mixed %sum"),
        ("relin_call", "%a %b %p %sx %sy %out %x %y %xy %square"),
        ("relin_while_sum", "%sx %sy %out %x %y %start %r#0 %sum %walk %sum0 %moved %term %sum1"),
        ("hoist_product_maybe_empty_loop", "%sa %sb %out %a %b %r %acc %ab %next"),
    ],
)
def test_query_secret(name, secrets, engine):
    assert [row[0] for row in query(CASES / f"{name}.mlir", "secret", "--engine", engine)] == secrets.split()


def test_query_gives_names_and_lines_or_numbers():
    assert query(CASES / "relin_loop_product_and_sum.mlir", "trip_count") == [["affine.for", "15", "6"]]
    assert query(CASES / "relin_loop_product_and_sum.mlir", "trip_count", "--ids") == [["5", "6"]]
    done = cli("query", CASES / "relin_call.mlir", "secrets")
    assert done.exit_code == 1 and "did you mean: secret" in done.stderr


def test_names_survive_query_and_the_souffle_format(tmp_path, engine):
    assert query("-", "function_name", "--engine", engine) == [["func.func", "2", ESCAPED]]
    folder = export("-", tmp_path / "facts", "--derived", "--engine", engine)
    assert (folder / "function_name.facts").read_text(encoding="utf-8") == f"0\t{ESCAPED}\n"
    assert (folder / "value_name.facts").read_text(encoding="utf-8") == "0\t%x.größe\n"


def test_names_survive_the_clingo_format(tmp_path):
    control = clingo.Control()
    control.load(str(export("-", tmp_path / "facts.lp", "--format", "clingo", "--derived")))
    control.ground([("base", [])])
    rows = {atom.symbol.name: atom.symbol.arguments for atom in control.symbolic_atoms}
    assert (rows["function_name"][1].string, rows["value_name"][1].string) == (NAME, "%x.größe")
    assert rows["manifest"][0].number == 1 and "secret" in rows


def test_names_survive_the_sqlite_format(tmp_path):
    database = sqlite3.connect(export("-", tmp_path / "facts.db", "--format", "sqlite", "--derived"))
    assert database.execute("SELECT name FROM function_name").fetchall() == [(NAME,)]
    assert database.execute("SELECT name FROM secret NATURAL JOIN value_name").fetchall() == [("%x.größe",)]
    assert database.execute("SELECT format FROM manifest").fetchall() == [(1,)]


def test_a_folder_has_every_relation_and_no_stale_one(tmp_path):
    export(CASES / "relin_call.mlir", tmp_path, "--derived")
    assert (tmp_path / "secret.facts").exists()
    manifest = json.loads((export("-", tmp_path) / "manifest.json").read_text())
    assert manifest["format"] == 1 and manifest["relations"]["callee"]["rows"] == 0
    assert {path.stem for path in tmp_path.glob("*.facts")} == manifest["relations"].keys()
    assert "secret" not in manifest["relations"]


def test_a_users_declaration_hides_heirlogs_unless_it_is_an_input(tmp_path, engine):
    (tmp_path / "mine.dl").write_text(
        """.decl secret(v: number)
        .input secret
        .decl flows(name: symbol)
        flows(Name) :- secret(Value), value_name(Value, Name), Name = "%p"."""
    )
    assert query(CASES / "relin_call.mlir", "flows", "--rules", tmp_path / "mine.dl", "--engine", engine) == [["%p"]]


def test_the_rotation_key_example(engine):
    rules = ("--rules", ROOT / "examples" / "rotation_keys.dl", "--engine", engine)
    assert query(CASES / "relin_baby_giant.mlir", "rotation_key", *rules) == [[str(shift)] for shift in range(1, 8)]
    assert query(CASES / "relin_baby_giant.mlir", "computed_shift", *rules) == [["34"]]


@needs_souffle
def test_plain_souffle_runs_the_exported_folder(tmp_path):
    source, rules = CASES / "relin_baby_giant.mlir", ROOT / "examples" / "rotation_keys.dl"
    folder = export(source, tmp_path / "facts", "--derived")
    for program in (folder / "derive.dl", rules):
        subprocess.run(["souffle", "-w", "-F", folder, "-I", folder, "-D", tmp_path, program], check=True)
    assert (tmp_path / "secret.csv").read_bytes() == (folder / "secret.facts").read_bytes()
    assert (tmp_path / "rotation_key.csv").read_text() == cli("query", source, "rotation_key", "--rules", rules).stdout


@needs_souffle
@pytest.mark.parametrize("included", ["schema.dl", "heirlog.dl"])
def test_plain_souffle_sees_symbols_without_escapes(tmp_path, included):
    folder, rules = export("-", tmp_path / "facts"), tmp_path / "mine.dl"
    rules.write_text(f'.include "{included}"\n.decl name(n: symbol)\nname(N) :- function_name(_, N).\n.output name')
    subprocess.run(["souffle", "-w", "-F", folder, "-I", folder, "-D", tmp_path, rules], check=True)
    assert (tmp_path / "name.csv").read_text(encoding="utf-8") == NAME + "\n"


def test_only_relations_with_escapes_have_a_quoted_file(tmp_path):
    assert sorted(path.stem for path in export("-", tmp_path).glob("*.quoted")) == ["attribute", "function_name"]
    assert not list(export(CASES / "relin_call.mlir", tmp_path).glob("*.quoted"))


@needs_souffle
@needs_corpus
@pytest.mark.parametrize("name", [row["file"] for row in corpus_index()])
def test_both_engines_export_the_same_bytes(name, tmp_path):
    engines = ("souffle", "clingo")
    first, second = (contents(export(CORPUS / name, tmp_path / e, "--derived", "--engine", e)) for e in engines)
    assert first == second


@needs_souffle
@needs_corpus
@pytest.mark.parametrize(
    "name", ["mnist_nokernel.ckks.mlir", "loop.ckks.mlir", "cross_level.bgv.mlir", "lenet.poly.mlir"]
)
def test_both_engines_agree_on_the_internal_relations_too(name):
    first, second = (Analysis(corpus(name), Options(engine=engine)) for engine in ("souffle", "clingo"))
    for analysis in (first, second):
        analysis.need(*analysis.program.relations)
    assert [r for r in first.program.relations if first.numbered(r) != second.numbered(r)] == []


def test_an_export_never_replaces_its_program_or_takes_a_file_for_a_folder(tmp_path):
    program, other = tmp_path / "a.mlir", tmp_path / "b"
    program.write_text("module {}")
    other.write_text("kept")
    before = program.read_text()
    assert cli("facts", program, "-o", program, "--format", "clingo").exit_code == 2
    assert "this is not a folder" in cli("facts", CASES / "relin_call.mlir", "-o", other).stderr
    assert (program.read_text(), other.read_text()) == (before, "kept")


def test_the_uses_of_a_value_are_chained_in_source_order():
    text = """func.func @f(%x: i8, %y: i8) -> i8 {
      %square = arith.muli %x, %x : i8
      %sum = arith.addi %square, %y : i8
      %less = arith.subi %sum, %x : i8
      return %less : i8
    }"""
    rows = Analysis(parse(text), Options()).named("next_use")
    assert rows == [("%x", 1, "arith.muli", 2, "arith.muli", 2), ("%x", 1, "arith.muli", 2, "arith.subi", 4)]

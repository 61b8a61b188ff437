"""The Soufflé subset: both engines give it one meaning, and the rest is refused with its line."""

import random
import re

import pytest
from conftest import needs_souffle
from programs import random_program
from support import CASES, ROOT

from heirlog import HeirlogError, Options, parse
from heirlog.analysis.relations import Analysis
from heirlog.datalog import clingo_engine, engines
from heirlog.datalog.aggregates import check_aggregates
from heirlog.datalog.parser import load_program

NUMBERS = """
.decl pair(a: number, b: number)
pair(1, 5). pair(2, 5). pair(3, -7).
.decl nothing(a: number)
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "mine.dl").write_text(text, encoding="utf-8")
        return load_program([tmp_path / "mine.dl"])

    return write_and_load


def test_arithmetic_negation_and_aggregates(load, engine):
    program = load(
        NUMBERS
        + """.decl Out(name: symbol, value: number)
        Out("count", n) :- n = count : { pair(_, _) }.
        Out("sum", n) :- n = sum b : { pair(_, b), b > 0 }.
        Out("least", n) :- n = min b : pair(_, b).
        Out("empty count", n) :- n = count : nothing(_).
        Out("empty max", n) :- n = max a : { nothing(a) }.
        Out("grouped", b * n) :- pair(1, b), n = count : { pair(_, b) }.
        Out("quotient", b / 2) :- pair(3, b).
        Out("remainder", b % 2) :- pair(3, b).
        Out("min", min(a, b) - max(a, -b) * 2) :- pair(a, b), a >= 3.
        Out("last", a) :- pair(a, _), !pair(a + 1, _).
        Out("bound", c) :- pair(1, b), c = b + 1."""
    )
    assert dict(engines.Engine(engine, program).derive({}, ["Out"])["Out"]) == {
        "count": 3,
        "sum": 10,
        "least": -7,
        "empty count": 0,
        "grouped": 10,
        "quotient": -3,
        "remainder": -1,
        "min": -21,
        "last": 3,
        "bound": 6,
    }


def test_the_aggregates_next_to_those_refused(load, engine):
    program = load(
        NUMBERS
        + """.decl out(name: symbol, value: number)
        out("named", n) :- n = sum b : { pair(a, b), pair(c, b) }.
        out("extreme", n) :- n = max b : { pair(a, _), pair(a, b) }.
        out("negated", n) :- n = count : { pair(a, _), !pair(a + 1, _) }.
        out("own variable", n) :- pair(x, -7), n = sum a : { pair(a, _), a = x }.
        out("chained", n) :- m = max b : pair(_, b), n = count : pair(_, m)."""
    )
    rows = dict(engines.Engine(engine, program).derive({}, ["out"])["out"])
    assert rows == {"named": 13, "extreme": 5, "negated": 1, "own variable": 3, "chained": 2}


def test_wildcards_in_a_join_are_refused_at_the_first_line():
    with pytest.raises(HeirlogError, match=r"rule_aggregate.dl:12:1: error: in a sum that joins"):
        load_program([CASES / "rule_aggregate.dl"])


def test_no_shipped_aggregate_would_be_refused():
    program = load_program()
    clauses = [clause for name in program.relations for clause in program.clauses_of(name)]
    for clause in clauses:
        check_aggregates(clause)
    assert any("count :" in clause.text for clause in clauses)


def test_min_and_max_at_the_ends_of_the_range(load, engine):
    ends = [-(2**31), 1 - 2**31, -1, 0, 1, 2**30, 2**31 - 1]
    program = load(
        f""".decl end(a: number)
        end(-2147483647 - 1). {" ".join(f"end({end})." for end in ends[1:])}
        .decl out(a: number, b: number, least: number, most: number, below: number)
        out(a, b, min(a, b), max(min(a, b), max(a, b)), n) :-
            end(a), end(b), n = count : {{ end(c), c < min(a, b) }}."""
    )
    rows = [(a, b, min(a, b), max(a, b), ends.index(min(a, b))) for a in ends for b in ends]
    assert engines.Engine(engine, program).derive({}, ["out"])["out"] == rows


def test_symbols_stay_text(load, engine):
    program = load(
        r""".decl copy(name: symbol)
        copy(Name) :- scheme(Name).
        .decl hit(name: symbol)
        hit(Name) :- scheme(Name), Name = "a\"b\\c"."""
    )
    names = ['a"b\\c', '"). evil(1', "tab\there", "two\nlines", "größe 名", "", "\\", "a,b", " x ", "%s", "cr\rlf"]
    rows = engines.Engine(engine, program).derive({"scheme": [(name,) for name in names]}, ["copy", "hit"])
    assert rows == {"copy": sorted((name,) for name in names), "hit": [('a"b\\c',)]}


def test_leaving_out_dead_clauses_changes_no_relation(monkeypatch):
    def everything(module):
        analysis = Analysis(module, Options(engine="clingo"))
        analysis.need(*analysis.program.relations)
        return {name: analysis.numbered(name) for name in analysis.program.relations}

    for path in [ROOT / "tests" / "every_form.mlir", *sorted(CASES.glob("[rs]*.mlir"))]:
        whole = everything(parse(path.read_text()))
        with monkeypatch.context() as patch:
            patch.setattr(clingo_engine, "_ROWS_WORTH_PRUNING", 0)
            assert everything(parse(path.read_text())) == whole


def test_an_engine_that_is_asked_again_answers_as_a_new_one_would(engine):
    """Facts change, and relations are assumed, between questions that share some of what they rest on."""
    module, rng = parse(random_program(3)), random.Random(0)
    analysis = Analysis(module, Options(engine=engine, scheme="bgv"))
    levels = [(value, 3) for (value,) in analysis.numbered("entry_argument")]
    assumptions = [{}, {"declared_level": levels}, {"secret_type": [], "marked_secret": []}, {"reads_secret": []}]
    assumptions.append({"operand": analysis.facts.rows("operand")[::2]})
    answers = set()
    for _ in range(30 if engine == "clingo" else 4):
        wanted = rng.sample(["secret", "ciphertext_op", "level", "high_degree", "sum_op", "reads_secret"], 2)
        facts = analysis.assuming(**rng.choice(assumptions)).inputs(wanted)
        found = analysis.engine.derive(facts, wanted)
        assert found == engines.Engine(engine, analysis.program).derive(facts, wanted)
        answers.add(str(found))
    assert len(answers) > 2


def test_clingo_derives_no_relation_twice_from_the_same_facts(monkeypatch):
    translated, translate = [], clingo_engine.translate_clause
    monkeypatch.setattr(clingo_engine, "translate_clause", lambda c: translated.append(c.head.relation) or translate(c))
    analysis = Analysis(parse(random_program(3)), Options(engine="clingo"))
    analysis.need("ciphertext_op")
    assert "reads_secret" in translated
    translated.clear()
    analysis.assuming(declared_level=[(0, 1)]).need("level", "reads_secret")
    assert "level" in translated and "reads_secret" not in translated


def test_atoms_are_read_whatever_their_strings_hold():
    text = """a,p'1(1,"x"),p'1(-2,""),p'1(3,"),p'1("),p'1(4,"y)"),q(1),qq(2),a()"""
    rows = [(1, "x"), (-2, ""), (3, "),p'1("), (4, "y)")]
    assert clingo_engine.read_atoms(text) == {"a": [(), ()], "p'1": rows, "q": [(1,)], "qq": [(2,)]}


def test_includes_are_read_once(load, tmp_path):
    (tmp_path / "other.dl").write_text('\ufeff#include "mine.dl"\r\n' + NUMBERS, encoding="utf-8")
    program = load('#include "heirlog.dl"\n.include "other.dl"\n.include "other.dl"\n.output pair(IO=stdout)')
    assert len(program.clauses["pair"]) == 3


@pytest.mark.parametrize(
    ("clause", "cause"),
    [
        ("nothing(a) :- pair(a, _); pair(_, a).", "found ';'"),
        ("nothing(a) :- missing(a).", "missing is not declared"),
        ("nothing(a) :- pair(a).", "2 columns, not 1"),
        ("nothing(a) :- !pair(a, _).", "a is not bound"),
        ("nothing(c) :- pair(a, _).", "c of the head is not bound"),
        ("nothing(a) :- pair(a, _), !nothing(a).", "depends on itself"),
        ('nothing("x").', "a symbol is used where a number"),
        ("nothing(1) :- scheme(a), scheme(b), a < b.", "a symbol is used where a number"),
        ("nothing(strlen(a)) :- scheme(a).", "found 'strlen'"),
        ("nothing(4294967296).", "32 bits"),
        ("nothing(n) :- n = sum b : { pair(a, _), pair(a, b) }.", "merges the rows of pair"),
        ("nothing(n) :- n = count : { triple(a, a, _) }.", "merges the rows of triple"),
        ("nothing(n) :- pair(a, b), a = b, n = count : { triple(a, b, _) }.", "merges the rows of triple"),
        ("nothing(n) :- n = max a : { pair(a, a), !pair(_, a) }.", "cannot run '_' in !pair"),
        ("nothing(n) :- pair(a, _), n = sum a : { pair(a, _) }.", "a is used outside this sum"),
        ("nothing(n) :- pair(a, b), n = count : { pair(a, _), a = b }.", "only variables from outside"),
        ("nothing(n) :- m = count : pair(_, _), n = count : { pair(a, a), a < m }.", "cannot use m"),
        ("nothing(n) :- m = count : pair(_, _), n = count : { pair(a, _), m = a + 1 }.", "cannot use m"),
        ("nothing(n) :- n = count : { pair(n, _) }.", "depends on its own result"),
        ("nothing(n) :- m = count : pair(k, _), n = count : pair(m, _), k = n + 1.", "depends on its own result"),
        (".decl pair(a: number)", "already declared in mine.dl"),
        (".decl operand(a: symbol) .input operand", "not the columns that heirlog exports"),
        (".decl real(a: float)", "found 'float'"),
        (".input nothing", "exports no such relation"),
        ('.include "absent.dl"', "there is no file"),
        ("nothing(" + "(" * 5000 + "1", "deeper than the limit"),
        ("nothing(" + "1+" * 5000 + "1", "longer than the limit"),
    ],
)
def test_what_is_outside_the_subset_is_named_with_its_line(load, clause, cause):
    with pytest.raises(HeirlogError, match=rf"mine.dl:5:\d+: error: .*{re.escape(cause)}"):
        load(NUMBERS + clause)


def fuzzed_rules(seed, attempts):
    rng = random.Random(seed)
    text = (ROOT / "examples" / "rotation_keys.dl").read_text() + NUMBERS
    text += ".decl out(a: number)\nout(n + a) :- pair(a, b), !pair(b, _), n = sum c * 2 : { pair(d, c), d <= a }."
    tokens = re.findall(r"\s+|\.?\w+|.", re.sub(r"//.*|/\*.*\*/", "", text))
    for _ in range(attempts):
        changed = list(tokens)
        changed[-1 - int(rng.expovariate(1 / 90)) % len(tokens)] = rng.choice(["", rng.choice(tokens[-90:]), "_", "0"])
        yield "".join(changed)


def accepted(load, texts):
    for text in texts:
        try:
            program = load(text)
        except HeirlogError as fault:
            assert re.search(r"mine.dl:\d+", str(fault))
        else:
            if "out" in program.relations and not program.inputs.keys() & set(program.needed(["out"])):
                yield program


def test_fuzzed_rules_are_run_or_refused(load):
    results = [
        engines.Engine("clingo", program).derive({}, ["out"]) for program in accepted(load, fuzzed_rules(0, 200))
    ]
    assert len(results) > 20 and len({str(rows) for rows in results}) > 1


@needs_souffle
def test_fuzzed_rules_mean_the_same_on_both_engines(load):
    programs = list(accepted(load, fuzzed_rules(1, 100)))
    assert programs
    for program in programs:
        assert engines.Engine("clingo", program).derive({}, ["out"]) == engines.Engine("souffle", program).derive(
            {}, ["out"]
        )

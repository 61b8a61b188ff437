"""What the tests of the loop passes share."""

import numpy as np

from heirlog.analysis.relations import Analysis
from heirlog.ir.syntax.reader import parse
from heirlog.passes import registry
from heirlog.passes.context import Context
from heirlog.running.interpreter import run
from heirlog.support.options import Options
from heirlog.validate.checks import check

PASSES = {name: registry.PASSES[name] for name in ("zero-trip", "hoist", "peel", "unroll", "distribute")}
OPTIONS = Options(engine="clingo")
SECRET = "{secret.secret}"


def apply(name, program, named=True, **options):
    """The context after one pass on a copy. Its module has been printed and read again."""
    module = parse(program) if isinstance(program, str) else program.clone()
    context = Context(module, Options(engine="clingo", passes=(name,) if named else None, **options))
    PASSES[name].run(context)
    context.module = parse(str(context.module))
    return context


def function(parameters, body, result="i32"):
    """A function that returns `%r`, and has `%c0` to `%c3` and `%one` at hand."""
    constants = "".join(f"%c{number} = arith.constant {number} : index\n" for number in range(4))
    constants += "%zero = arith.constant 0 : i32\n%one = arith.constant 1 : i32"
    return f"func.func @f({parameters}) -> {result} {{\n{constants}\n{body}\nreturn %r : {result}\n}}"


def ops(module, name):
    return [op for op in module.walk() if op.name == name]


def enclosing(op):
    """The names of the ops around `op`, from the outside in, without its function."""
    parent = op.block.parent
    return [] if parent.name == "func.func" else [*enclosing(parent), parent.name]


def assert_same_results(module, original, *argument_lists):
    original = parse(original) if isinstance(original, str) else original
    for arguments in argument_lists:
        got, wanted = run(module, None, arguments).results, run(original, None, arguments).results
        assert all(map(np.array_equal, got, wanted)), arguments


def assert_sound(module):
    verdict = check(Analysis(module, OPTIONS), OPTIONS, prove=False)
    assert verdict.status == "holds", str(verdict)

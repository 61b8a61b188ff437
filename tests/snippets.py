"""Small programs in shorthand, for the tests of check and explain."""

import re

_SHORT = {"mul": "arith.muli", "add": "arith.addi", "sub": "arith.subi", "relin": "mgmt.relinearize"}
_SHORT |= {name: f"mgmt.{name}" for name in ("modreduce", "level_reduce", "level_reduce_min", "bootstrap", "init")}
_SHORT["adjust_scale"] = "mgmt.adjust_scale"


def mgmt(level, dimension=2, scale=None):
    assigned = f", scale = {scale}" if scale else ""
    return f"mgmt.mgmt = #mgmt.mgmt<level = {level}, dimension = {dimension}{assigned}>"


def function(body, level=None, others="", scale=None):
    """`@f` of the secrets %x and %y. Statement number N of `body`, split at `;`, is on line N + 1.

    `mul %x, %y @2` is an `arith.muli` annotated with level 2, `@2/3` adds a dimension and `@2~45` a scale.
    `T` is the one type. `others` holds functions to write after `@f`.
    """
    marks = "{secret.secret}" if level is None else f"{{secret.secret, {mgmt(level, scale=scale)}}}"
    lines = [f"func.func @f(%x: T {marks}, %y: T {marks}, %p: T, %n: index, %flag: i1) -> T {{"]
    for statement in map(str.strip, [*body.split(";"), "}", *others.split(";")]):
        statement = re.sub(
            r"@(\d+)(?:/(\d))?(?:~(\d+))?", lambda at: f"{{{mgmt(at[1], at[2] or 2, at[3])}}}", statement
        )
        if found := re.match(r"(%\w+ = )(\w+) ", statement):
            typed = "T, index" if found[2] == "rotate" else "T"
            statement = f"{found[1]}{_SHORT.get(found[2], 'tensor_ext.rotate')} {statement[found.end() :]} : {typed}"
        elif re.match(r"(return|\w+\.yield) [^:]*$", statement):
            statement += " : " + ", ".join("T" * statement.count("%"))
        lines.append(statement)
    return re.sub(r"\bT\b", "tensor<4xi32>", "\n".join(lines))


def marked(text, *attributes):
    """`text` in a module with these attributes, on the same lines."""
    return f"module attributes {{{', '.join(attributes)}}} {{ {text} }}"


def series(result, operand, terms, annotation=""):
    return f"{result} = kernel.eval_chebyshev {operand} <coefficients = {[0.5] * terms}> {annotation} : T -> T"


def loop(init, body, trips=3):
    """Statements for `%r`, a loop that carries `%a`."""
    return f"%r = affine.for %i = 0 to {trips} iter_args(%a = {init}) -> T {{; {body}; }}"

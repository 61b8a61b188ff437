"""Short ways to write facts for the tests of rules."""


def ops(*rows, block="body"):
    """Facts for ops given as (op, name, operands, results), with the lists as words."""
    return {
        "op": [(op, name, block) for op, name, _, _ in rows],
        "operand": [(op, index, value) for op, _, values, _ in rows for index, value in enumerate(values.split())],
        "result": [(op, index, value) for op, _, _, values in rows for index, value in enumerate(values.split())],
    }


def holder(op, name, operands, results, *regions, block="body"):
    """Facts for an op with regions, each given as (arguments, terminator's operands)."""
    facts = ops((op, name, operands, results), block=block)
    for index, (arguments, yielded) in enumerate(regions):
        inner, end = f"{op}.{index}", f"{op}.{index}.end"
        structure = {"region": [(op, index, inner)], "last_op": [(inner, end)]}
        structure["argument"] = [(inner, number, value) for number, value in enumerate(arguments.split())]
        facts = merged(facts, structure, ops((end, "yield", yielded, ""), block=inner))
    return facts


def merged(*parts):
    return {name: [row for part in parts for row in part.get(name, ())] for name in set().union(*parts)}


def pairs(text):
    return {tuple(pair.split(">")) for pair in text.split()}


FOR = holder("for", "scf.for", "lo hi step a b", "r s", ("i x y", "x2 y2"))
WHILE = holder("while", "scf.while", "w", "w3 k3", ("w1", "more w1 k"), ("w2 k2", "next"))
IF = holder("if", "scf.if", "test", "chosen", ("", "left"), ("", "right"))
CALL = merged(
    holder("callee", "func.func", "", "", ("formal", "returned"), block="top"),
    ops(("call", "func.call", "actual", "got"), ("extern", "func.call", "given", "taken")),
    {"callee": [("call", "callee"), ("extern", "declared")], "region": [("declared", 0, "empty")]},
)

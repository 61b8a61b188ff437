"""Seeded random programs, for property tests."""

import random
import re
from typing import NamedTuple

CONTROL = ("affine.for", "scf.for", "scf.if", "affine.if", "scf.while")
TYPES = ("i32", "tensor<4xi32>", "tensor<8xi16>")


def random_program(seed, size=12, *, secrets=2, type=None, generic=None, control=CONTROL, depth=2, relinearize="any"):
    """The text of `@main(secrets..., %n: index, %flag: i1)`, with about `size` statements. It returns one secret.

    `generic` chooses a `secret.generic` or `{secret.secret}` arguments; the seed decides it and `type` when None.
    `control` lists the region ops to use, up to `depth` deep. No secret decides control flow.
    `relinearize` is "eager" (after each product: a valid program), "none", or "any" (also missing and misplaced).
    """
    rng = random.Random(seed)
    type = type or rng.choice(TYPES)
    generic = rng.random() < 0.7 if generic is None else generic
    inputs = [f"%x{number}" for number in range(secrets)]
    writer = _Writer(rng, type, control, relinearize, inputs)
    scope = _Scope(list(inputs), ["%zero", "%p0", "%p1"], ["%c1", "%c2", "%n"], ["%n"])
    writer.indent += generic
    writer.statements(scope, size, depth)
    result = writer.gather(scope.secrets[secrets:] or inputs)

    head = [f"  %c{number} = arith.constant {number} : index" for number in range(6)]
    for name, number in (("%zero", 0), ("%p0", rng.randint(2, 5)), ("%p1", -rng.randint(1, 3))):
        head.append(f"  {name} = arith.constant {f'dense<{number}>' if 'x' in type else number} : {type}")
    if generic:
        returned = f"!secret.secret<{type}>"
        parameters = ", ".join(f"%s{name[1:]}: {returned}" for name in inputs)
        head += [f"  %out = secret.generic({parameters}) {{", f"  ^body({writer.typed(inputs)}):"]
        tail = [f"    secret.yield {result} : {type}", f"  }} -> {returned}", f"  return %out : {returned}"]
    else:
        returned = type
        parameters = ", ".join(f"{name}: {type} {{secret.secret}}" for name in inputs)
        tail = [f"  return {result} : {type}"]
    signature = f"func.func @main({parameters}, %n: index, %flag: i1) -> {returned} {{"
    return "\n".join([signature, *head, *writer.lines, *tail, "}", ""])


def random_arguments(text, trips, flag=True, seed=0):
    """Arguments for a program from `random_program`, as plain numbers and lists."""
    rng = random.Random(seed)
    parameters = text[: text.index("%n: index")]
    width = re.search(r"tensor<(\d+)x", parameters)

    def secret():
        return [rng.randint(-4, 4) for _ in range(int(width[1]))] if width else rng.randint(-4, 4)

    return [*(secret() for _ in range(parameters.count("%"))), trips, flag]


class _Scope(NamedTuple):
    """The values in sight. `dimensions` are the indices that affine ops may use."""

    secrets: list
    publics: list
    indices: list
    dimensions: list

    def inner(self, secrets=(), indices=(), dimensions=()):
        return _Scope(
            [*self.secrets, *secrets], [*self.publics], [*self.indices, *indices], [*self.dimensions, *dimensions]
        )


class _Writer:
    def __init__(self, rng, type, control, relinearize, inputs):
        self.rng, self.type, self.control, self.relinearize, self.inputs = rng, type, control, relinearize, inputs
        self.lines, self.indent, self.names = [], 1, 0

    def name(self, stem):
        self.names += 1
        return f"%{stem}{self.names}"

    def line(self, text):
        self.lines.append("  " * self.indent + text)

    def op(self, text, type=None):
        name = self.name("v")
        self.line(f"{name} = {text} : {type or self.type}")
        return name

    def typed(self, names):
        return ", ".join(f"{name}: {self.type}" for name in names)

    def types(self, values):
        return ", ".join([self.type] * len(values))

    def recent(self, values):
        return self.rng.choice(values[-3:] if self.rng.random() < 0.6 else values)

    def gather(self, values):
        """The sum of the last few values, so that little of the program is dead."""
        total = values[-1]
        for value in values[-3:-1]:
            total = self.op(f"arith.addi {total}, {value}")
        return total

    def statements(self, scope, size, depth):
        while size > 0:
            if depth and self.control and size > 2 and self.rng.random() < 0.3:
                inner = self.rng.randint(2, max(2, size * 2 // 3))
                name = self.rng.choice(self.control)
                write = self.branch if name.endswith(".if") else self.counted if name.endswith(".for") else self.repeat
                scope.secrets.extend(write(name, scope, inner, depth - 1))
                size -= inner
            else:
                self.arithmetic(scope)
            size -= 1

    def arithmetic(self, scope):
        rng = self.rng
        kind = rng.choices(["mul", "sum", "plain", "public", "rotate"], [4, 4, 1.5, 0.7, 1.5 * ("x" in self.type)])[0]
        left, right, public = self.recent(scope.secrets), rng.choice(scope.secrets), rng.choice(scope.publics)
        operator = rng.choice(["addi", "subi", "muli"])
        if kind == "public":
            scope.publics.append(self.op(f"arith.{operator} {public}, {rng.choice(scope.publics)}"))
            return
        if kind == "mul":
            value = self.op(f"arith.muli {left if rng.random() < 0.6 else rng.choice(self.inputs)}, {right}")
        elif kind == "sum":
            operator = "addi" if left == right or rng.random() < 0.7 else "subi"
            value = self.op(f"arith.{operator} {left}, {right}")
        elif kind == "plain":
            value = self.op(f"arith.{operator} {', '.join(rng.sample([left, public], 2))}")
        else:
            value = self.op(f"tensor_ext.rotate {left}, {self.recent(scope.indices)}", f"{self.type}, index")
        after_product, elsewhere = {"eager": (1, 0), "none": (0, 0), "any": (0.6, 0.1)}[self.relinearize]
        if rng.random() < (after_product if kind == "mul" else elsewhere):
            value = self.op(f"mgmt.relinearize {value}")
        scope.secrets.append(value)

    def results(self, count):
        name = self.name("r")
        return (name, [name]) if count == 1 else (f"{name}:{count}", [f"{name}#{index}" for index in range(count)])

    def branch(self, name, scope, size, depth):
        rng = self.rng
        if name == "affine.if":
            test = rng.choice(["d0 - 1 >= 0", "d0 mod 2 == 0", "2 - d0 >= 0"])
            condition = f"affine_set<(d0) : ({test})>({self.recent(scope.dimensions)})"
        elif rng.random() < 0.5:
            condition = "%flag"
        else:
            predicate = rng.choice(["slt", "eq", "sge"])
            condition = self.op(f"arith.cmpi {predicate}, {self.recent(scope.indices)}, %c2", "index")
        head, results = self.results(rng.choice([1, 1, 2]))
        self.line(f"{head} = {name} {condition} -> ({self.types(results)}) {{")
        first = rng.randint(1, size)
        for share, closer in ((first, "} else {"), (size - first, "}")):
            inner = scope.inner()
            self.indent += 1
            self.statements(inner, share, depth)
            values = [inner.secrets[-1], *(self.recent(inner.secrets) for _ in results[1:])]
            if closer == "}" and rng.random() < 0.1:
                values[0] = rng.choice(inner.publics)
            self.line(f"{name.partition('.')[0]}.yield {', '.join(values)} : {self.types(values)}")
            self.indent -= 1
            self.line(closer)
        return results

    def inits(self, scope):
        count = self.rng.choice([1, 1, 2, 2, 3])
        return [self.recent(scope.secrets) if self.rng.random() < 0.65 else self.public(scope) for _ in range(count)]

    def public(self, scope):
        return "%zero" if self.rng.random() < 0.5 else self.rng.choice(scope.publics)

    def yields(self, scope, inner, inits, carried):
        """What a trip hands on. Every carried value turns secret in the end, perhaps only by way of another."""
        rng, values = self.rng, []
        for index, (init, own) in enumerate(zip(inits, carried, strict=True)):
            term, draw = inner.secrets[-1] if index == 0 else self.recent(inner.secrets), rng.random()
            if index and draw < 0.4:
                values.append(carried[index - 1])
            elif init in scope.publics:
                if not index or draw < 0.7:
                    term = self.op(f"arith.addi {term}, {rng.choice(self.inputs)}")
                    values.append(self.op(f"arith.addi {own}, {term}"))
                else:
                    values.append(rng.choice(self.inputs))
            else:
                values.append(self.op(f"arith.addi {own}, {term}") if draw < 0.75 else term)
        return values

    def counted(self, name, scope, size, depth):
        rng, counter, inits = self.rng, self.name("i"), self.inits(scope)
        lower, step = rng.choice([0, 0, 0, 1]), rng.choice([1, 1, 1, 2])
        upper = rng.choice([0, 1, 2, 3, 3, 4, 4, 5]) if rng.random() < 0.6 else None
        if name == "scf.for":
            bounds = f"%c{lower} to {'%n' if upper is None else f'%c{upper}'} step %c{step}"
        else:
            bound = f"affine_map<(d0) -> (d0)>({self.recent(scope.dimensions)})" if rng.random() < 0.5 else "%n"
            bounds = f"{lower} to {bound if upper is None else upper} step {step}"
        carried = [self.name("a") for _ in inits]
        assignments = ", ".join(map("{} = {}".format, carried, inits))
        head, results = self.results(len(inits))
        self.line(f"{head} = {name} {counter} = {bounds} iter_args({assignments}) -> ({self.types(inits)}) {{")
        inner = scope.inner(carried, [counter], [counter] * (name == "affine.for"))
        self.indent += 1
        self.statements(inner, size, depth)
        values = self.yields(scope, inner, inits, carried)
        self.line(f"{name.partition('.')[0]}.yield {', '.join(values)} : {self.types(values)}")
        self.indent -= 1
        self.line("}")
        return results

    def repeat(self, name, scope, size, depth):
        rng, inits = self.rng, self.inits(scope)
        counter, kept = self.name("k"), self.name("k")
        carried, received = [self.name("a") for _ in inits], [self.name("b") for _ in inits]
        assignments = ", ".join(map("{} = {}".format, [counter, *carried], ["%c0", *inits]))
        head, results = self.results(len(inits) + 1)
        types = f"index, {self.types(inits)}"
        self.line(f"{head} = {name} ({assignments}) : ({types}) -> ({types}) {{")
        self.indent += 1
        before, passed = scope.inner(carried, [counter]), list(carried)
        if rng.random() < 0.4:
            self.statements(before, 1, 0)
            passed[0] = self.op(f"arith.addi {carried[0]}, {before.secrets[-1]}")
        more = self.op(f"arith.cmpi slt, {counter}, {rng.choice(['%n', '%n', '%c3'])}", "index")
        self.line(f"scf.condition({more}) {counter}, {', '.join(passed)} : {types}")
        self.lines.append("  " * (self.indent - 1) + "} do {")
        self.lines.append("  " * (self.indent - 1) + f"^bb0({kept}: index, {self.typed(received)}):")
        inner = scope.inner(received, [kept])
        self.statements(inner, size, depth)
        values = [self.op(f"arith.addi {kept}, %c1", "index"), *self.yields(scope, inner, inits, received)]
        self.line(f"scf.yield {', '.join(values)} : {types}")
        self.indent -= 1
        self.line("}")
        return results[1:]

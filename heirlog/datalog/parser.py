"""The subset of Soufflé that both engines run. Anything else is an error with its file and line."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from heirlog.datalog.aggregates import check_aggregates
from heirlog.datalog.program import (
    Aggregate,
    Atom,
    Call,
    Clause,
    Comparison,
    Literal,
    Program,
    Relation,
    Term,
    Variable,
)
from heirlog.ir.core import Source
from heirlog.support.errors import HeirlogError, Position
from heirlog.support.files import read_text

T = TypeVar("T")
RULES = Path(__file__).parent.parent / "rules"
_TOKEN = re.compile(
    r'(?:\s+|//[^\n]*|/\*.*?\*/)*+("(?:[^"\\\n]|\\.)*"|(?<![\w)])[.#][a-z]+\b(?!\()|\w+|:-|<:|[!<>]=|.|$)',
    re.DOTALL | re.ASCII,
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")
_AGGREGATES = ("count", "min", "max", "sum")
_RESERVED = re.compile(
    "as|autoinc|band|bnot|bor|brie|bshl|bshr|bshru|btree|bxor|cat|contains|count|eqrel|false|inline|input|land|lnot|lor"
    "|lxor|magic|match|max|mean|min|nil|ord|output|overridable|printsize|range|strlen|substr|sum|to_float|to_number"
    "|to_string|to_unsigned|true"
)
_SHIPPED = ("heirlog.dl", "schema.dl")
_MAX_CLAUSE_TOKENS = 300
_MAX_BRACKETS = 20


@cache
def shipped_program() -> Program:
    program = Program()
    _Parser(RULES / "heirlog.dl", program, set(), None).file()
    return program


def load_program(extra: Sequence[Path] = ()) -> Program:
    """The shipped rules with the user's own. The user's includes of `heirlog.dl` and `schema.dl` are already met."""
    if not extra:
        return shipped_program()
    program = shipped_program().copy()
    seen: set[Path] = set()
    for path in extra:
        _Parser(path, program, seen, shipped_program()).file()
    for name, position in program.inputs.items():
        if name not in shipped_program().public:
            raise HeirlogError(f"{name} is an input, but heirlog exports no such relation", position)
    program.inputs = shipped_program().inputs
    program.validate()
    return program


class _Parser:
    """Adds one file to `program`. For a user's file, `shipped` is what was there before any of them."""

    def __init__(self, path: Path, program: Program, seen: set[Path], shipped: Program | None) -> None:
        self.path, self.program, self.seen, self.shipped = path, program, seen, shipped
        self.source = Source(str(path), "" if path.resolve() in seen else read_text(path))
        seen.add(path.resolve())
        self.matches = list(_TOKEN.finditer(self.source.text))
        self.tokens = [*[match[1] for match in self.matches], "", "", ""]
        self.index = self.start = 0
        if shipped:
            self.claim_names(shipped)

    def claim_names(self, shipped: Program) -> None:
        """A name that the user declares is theirs, whatever heirlog calls so, unless they load it with `.input`."""
        following = list(pairwise(self.tokens))
        for directive, name in following:
            if directive == ".decl" and (".input", name) not in following:
                self.program.public[name] = name + "__mine" if name in shipped.relations else name

    def position(self) -> Position:
        return self.source.position(self.matches[min(self.index, len(self.matches) - 1)].start(1))

    def unexpected(self, wanted: str) -> HeirlogError:
        found = repr(self.peek()) if self.peek() else "the end of the file"
        remedy = "docs/relations.md lists the part of Soufflé that heirlog runs"
        return HeirlogError(f"expected {wanted}, found {found}", self.position(), remedy)

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.index + ahead]

    def accept(self, *tokens: str) -> str:
        token = self.tokens[self.index]
        if token not in tokens:
            return ""
        self.index += 1
        if self.index - self.start > _MAX_CLAUSE_TOKENS:
            raise HeirlogError(f"a clause is longer than the limit of {_MAX_CLAUSE_TOKENS} tokens", self.position())
        return token

    def expect(self, *tokens: str) -> str:
        if not (token := self.accept(*tokens)):
            raise self.unexpected(" or ".join(map(repr, tokens)))
        return token

    def name(self) -> str:
        if not _IDENTIFIER.fullmatch(self.peek()) or _RESERVED.fullmatch(self.peek()):
            raise self.unexpected("a name")
        return self.expect(self.peek())

    def string(self) -> str:
        if (
            len(self.peek()) < 2
            or self.peek()[0] != '"'
            or re.search(r'\\[^"\\nt]|\0', self.peek().replace("\\\\", ""))
        ):
            raise self.unexpected(r"a string whose only escapes are \" \\ \n \t")
        return str(json.loads(self.expect(self.peek()), strict=False))

    def separated(self, item: Callable[[], T]) -> tuple[T, ...]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return tuple(items)

    def parenthesised(self, item: Callable[[], T]) -> tuple[T, ...]:
        self.expect("(")
        items = () if self.peek() == ")" else self.separated(item)
        self.expect(")")
        return items

    def file(self) -> None:
        while self.peek():
            if not self.shipped and self.peek()[0].isalpha():
                # Most commands need few of the shipped clauses, so each is read when it is first asked for.
                self.program.unread.setdefault(self.peek(), []).append(partial(self.clause, self.index))
                self.index = self.tokens.index(".", self.index) + 1
                continue
            self.start, position = self.index, self.position()
            if self.accept(".decl"):
                self.declaration(position)
            elif self.accept(".type"):
                self.subtype(position)
            elif self.accept(".include", "#include"):
                path = self.path.parent / self.string()
                if not (self.shipped and path.name in _SHIPPED):
                    if not path.is_file():
                        raise HeirlogError(f"there is no file {path} to include", position)
                    _Parser(path, self.program, self.seen, self.shipped).file()
            elif directive := self.accept(".input", ".output"):
                names = self.separated(self.name)
                if self.peek() == "(":
                    self.parenthesised(lambda: (self.name(), self.expect("="), self.expect(self.peek() or "a value")))
                self.program.inputs |= dict.fromkeys(names if directive == ".input" else (), position)
                self.program.public |= {} if self.shipped else {name: name for name in names}
            elif self.accept("#pragma"):
                self.expect("once")
            elif not self.accept(".once"):
                clause = self.clause(self.index)
                check_aggregates(clause)
                self.program.clauses.setdefault(clause.head.relation, []).append(clause)

    def subtype(self, position: Position) -> None:
        name = self.name()
        self.expect("<:", "=")
        base = self.program.types[self.expect(*self.program.types)]
        if self.program.types.setdefault(name, base) != base:
            raise HeirlogError(f"type {name} is declared twice", position)

    def declaration(self, position: Position) -> None:
        def column() -> tuple[str, str]:
            name = self.expect(self.peek()) if _IDENTIFIER.fullmatch(self.peek()) else self.name()
            self.expect(":")
            return name, self.expect(*self.program.types)

        name, columns = self.relation(), self.parenthesised(column)
        names, types = tuple(name for name, _ in columns), tuple(type for _, type in columns)
        if len(set(names)) < len(names):
            raise HeirlogError(f"relation {name} has two columns of one name", position)
        if self.shipped and name in self.shipped.relations:
            if [self.program.types[type] for type in types] != self.shipped.primitive_types(name):
                raise HeirlogError(f"these are not the columns that heirlog exports for {name}", position)
            return
        if earlier := self.program.relations.get(name):
            raise HeirlogError(f"relation {name} is already declared in {Path(earlier.position.file).name}", position)
        comment = self.matches[self.start][0].partition("/**")[2].partition("*/")[0]
        doc = " ".join(comment.replace("\n *", " ").split())
        self.program.relations[name] = Relation(name, names, types, doc, position)

    def clause(self, start: int) -> Clause:
        self.start = self.index = start
        position, head = self.position(), self.atom()
        body = self.separated(self.literal) if self.accept(":-") else ()
        self.expect(".")
        text = " ".join(self.tokens[self.start : self.index])
        return Clause(head, body, text, position)

    def relation(self) -> str:
        name = self.name()
        self.tokens[self.index - 1] = self.program.public.get(name, name)
        return self.tokens[self.index - 1]

    def atom(self, negated: bool = False) -> Atom:
        return Atom(self.relation(), self.parenthesised(self.term), negated)

    def literal(self) -> Literal:
        if self.peek(1) != "=" or self.peek(2) not in _AGGREGATES or self.peek(3) == "(":
            return self.simple_literal()
        result = Variable(self.name())
        self.expect("=")
        function = self.expect(*_AGGREGATES)
        term = 1 if function == "count" else self.term()
        self.expect(":")
        if not self.accept("{"):
            return Aggregate(result, function, term, (self.atom(),))
        body = self.separated(self.simple_literal)
        self.expect("}")
        return Aggregate(result, function, term, body)

    def simple_literal(self) -> Atom | Comparison:
        if self.accept("!"):
            return self.atom(negated=True)
        if self.peek(1) == "(" and self.peek() not in ("min", "max", "(", "-"):
            return self.atom()
        left, operator = self.term(), self.expect(*_COMPARISONS)
        return Comparison(operator, (left, self.term()))

    def term(self) -> Term:
        term = self.product()
        while operator := self.accept("+", "-"):
            term = Call(operator, (term, self.product()))
        return term

    def product(self) -> Term:
        term = self.factor()
        while operator := self.accept("*", "/", "%"):
            term = Call(operator, (term, self.factor()))
        return term

    def factor(self) -> Term:
        token = self.peek()
        opened = self.tokens[self.start : self.index] if token == "(" else []
        if opened.count("(") - opened.count(")") > _MAX_BRACKETS:
            raise HeirlogError(f"brackets nest deeper than the limit of {_MAX_BRACKETS}", self.position())
        if self.accept("-"):
            negated = self.factor()
            return -negated if isinstance(negated, int) else Call("-", (0, negated))
        if self.accept("("):
            term = self.term()
            self.expect(")")
            return term
        if self.accept("min", "max"):
            if len(arguments := self.parenthesised(self.term)) != 2:
                raise HeirlogError(f"{token} takes two arguments here", self.position())
            return Call(token, arguments)
        if token.isascii() and token.isdigit():
            if len(token) > 10 or int(token) >= 2**31:
                raise self.unexpected("a number of 32 bits")
            return int(self.expect(token))
        if token.startswith('"'):
            return self.string()
        return Variable(f"_#{self.index}" if self.name() == "_" else token)

"""Go text as gofmt would lay it out, and the constants that go with it as data."""

import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from heirlog.heir.job import GO_KEYWORDS
from heirlog.ir.arrays import Array

_RESERVED = frozenset(
    [
        *GO_KEYWORDS,
        *("any", "bool", "false", "float32", "float64", "int", "int8", "int16", "int32", "int64", "max", "min", "nil"),
        *("true", "uint32", "uint64", "_", "arguments", "p"),
        *("fhe", "math", "bgv", "bootstrapping", "ckks", "ring", "rlwe"),
    ]
)
"""A variable with a package's name would be taken for a use of that package."""
NOT_CODE = r'"(?:\\.|[^"\\\n])*"|//.*'
_INLINE_ELEMENTS = 8
_VARIABLE = re.compile(r"(?<![\w.])[a-z]\w*", re.ASCII)


def quoted(text: str) -> str:
    """JSON's escapes are Go's too, but for surrogates."""
    printable = (
        json.dumps(c)[1:-1] if c.isascii() else f"\\U{ord(c):08x}" for c in re.sub("[\ud800-\udfff]", "?", text)
    )
    return f'"{"".join(printable)}"'


def number(value: float) -> str:
    if isinstance(value, int | np.integer):
        return str(int(value))
    if math.isfinite(value) and (value or math.copysign(1, value) > 0):
        return repr(float(value))
    return "math.NaN()" if math.isnan(value) else f"math.Inf({value > 0 or -1:d})" if value else "math.Copysign(0, -1)"


def call(function: str, *arguments: object) -> str:
    return f"{function}({listed(arguments)})"


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def literal(head: str, fields: Mapping[str, object], depth: int = 0) -> str:
    """A composite literal with a field on each line."""
    width, indent = max(map(len, fields)) + 1, "\t" * depth
    lines = (f"{indent}\t{f'{name}:':<{width}} {value},\n" for name, value in fields.items())
    return f"{head}{{\n{''.join(lines)}{indent}}}"


def imports(code: str, packages: Iterable[str]) -> str:
    """A declaration of those packages that the code names, with the standard library's first."""
    bare = re.sub(NOT_CODE, "", code)
    used = sorted({path for path in packages if re.search(rf"(?<![\w.]){path.rpartition('/')[2]}\.", bare)})
    groups = ([path for path in used if ("." in path.partition("/")[0]) == far] for far in (False, True))
    text = "\n".join("".join(f'\t"{path}"\n' for path in group) for group in groups if group)
    return f"import (\n{text})\n\n" if text else ""


class Data:
    """Tensors as one zlib stream. `name` is that of the Go function which gives its bytes."""

    def __init__(self, name: str) -> None:
        self.name, self.declarations = name, list[str]()
        self._bytes, self._getters = bytearray(), dict[tuple[str, tuple[int, ...], bytes], str]()

    def getter(self, array: Array) -> str:
        """A Go function that gives the tensor. Its elements are stored in the narrowest type that holds them."""
        kinds = ("float32", "float64") if array.dtype.kind == "f" else ("int8", "int16", "int32", "int64")
        with np.errstate(over="ignore"):
            stored = next(kind for kind in kinds if np.array_equal(array.astype(kind), array, equal_nan=True))
        key = stored, array.shape, array.astype(np.dtype(stored).newbyteorder("<")).tobytes()
        if key not in self._getters:
            name = self._getters[key] = f"{self.name}{len(self._getters)}"
            made = call(f"fhe.Constant[{kinds[-1]}, {stored}]", self.name, len(self._bytes), *array.shape)
            self.declarations.append(f"var {name} = {made}\n")
            self._bytes += key[2]
        return self._getters[key]

    def tensor(self, array: Array) -> str:
        """An expression for the tensor."""
        element, flat = "float64" if array.dtype.kind == "f" else "int64", array.ravel()
        if flat.size and flat.tobytes() == flat[:1].tobytes() * flat.size:
            return call(f"fhe.Filled[{element}]", number(flat[0]), *array.shape)
        if flat.size <= _INLINE_ELEMENTS:
            return call("fhe.Of", f"[]{element}{{{listed(map(number, flat))}}}", *array.shape)
        return f"{self.getter(array)}()"

    @property
    def compressed(self) -> bytes:
        return zlib.compress(self._bytes)


class Statements:
    """The body of one function. Go refuses a variable that is never read, so `read` notes the others, in order."""

    def __init__(self) -> None:
        self.read: dict[str, None] = {}
        self._lines: list[tuple[str, str, bool]] = []
        self._names, self._depth = dict.fromkeys(_RESERVED, 0), 1

    def fresh(self, hint: str = "") -> str:
        """A new name, like `hint`. With no two underscores in a row and no capital first, it hides no global."""
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:40]
        name = stem = stem if stem[:1].islower() else f"v{stem}"
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] = 0
        return name

    def line(self, text: str, written: str = "") -> None:
        """`written` goes first, and reads no variable."""
        self.read |= dict.fromkeys(_VARIABLE.findall(text))
        self._lines.append(("\t" * self._depth + written + text, "", False))

    def declared(self, names: Sequence[str]) -> None:
        self._lines += [("\t" * self._depth + f"_ = {name}", name, False) for name in names]

    def define(self, expression: str, hint: str = "") -> str:
        self.line(expression, f"{(name := self.fresh(hint))} := ")
        self.declared([name])
        return name

    def offer(self, expression: str, hint: str = "") -> str:
        """A definition that reads no variable, and is left out if nothing reads it."""
        name = self.fresh(hint)
        self._lines.append(("\t" * self._depth + f"{name} := {expression}", name, True))
        return name

    def temporary(self, expression: str) -> str:
        return self.define(expression, "t")

    @contextmanager
    def block(self, head: str, written: str = "", tail: str = "}") -> Iterator[None]:
        self.line(f"{head} {{", written)
        self._depth += 1
        yield
        self._depth -= 1
        if tail:
            self.line(tail)

    def __str__(self) -> str:
        return "".join(f"{text}\n" for text, name, if_read in self._lines if not name or (name in self.read) == if_read)

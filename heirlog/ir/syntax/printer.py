"""A module to MLIR text."""

from heirlog.ir.attributes import format_dictionary
from heirlog.ir.core import Block, Module, Op
from heirlog.ir.syntax.forms import ELEMENTWISE, FORMS
from heirlog.ir.syntax.pieces import Unwritable
from heirlog.ir.syntax.scopes import Output

_SHORT_NAMES = {"builtin.module": "module", "func.return": "return"}


def print_module(module: Module, generic: bool = False) -> str:
    printer = _Printer(module, generic)
    lines = [f"{name} = {text}" for name, text in module.aliases.items()]
    lines += map(printer.op, module.body.ops)
    return "".join(line + "\n" for line in lines) + (module.resources and "\n" + module.resources)


class _Printer(Output):
    def __init__(self, module: Module, generic: bool) -> None:
        super().__init__(module)
        self.generic = generic
        self.indent = ""

    def region(self, block: Block, header: bool = False, terminator: bool = True) -> str:
        size, outer = len(self.visible), self.indent
        lines = ["{"]
        if header and (block.args or (not block.ops and block.parent.name == "builtin.module")):
            arguments = ", ".join(map(self.argument, block.args))
            lines.append(f"{outer}{block.label or '^bb0'}{arguments and f'({arguments})'}:")
        ops = block.ops
        if not terminator and not (ops[-1].operands or ops[-1].attrs):
            ops = ops[:-1]
        self.indent += "  "
        lines += map(self.op, ops)
        self.indent = outer
        self.leave(size)
        lines.append(outer + "}")
        return "\n".join(lines)

    def op(self, op: Op) -> str:
        if op.name in ELEMENTWISE and not (op.props or self.generic):
            result = op.results[0]
            text = f"{op.name} {self.values(op.operands)}{self.attributes(op.attrs)} : {self.type(result.type)}"
        else:
            size = len(self.visible)
            text = self._body(op)
            self.leave(size)
        return f"{self.indent}{self._results(op)}{text}{op.loc and ' '}{op.loc}"

    def _body(self, op: Op) -> str:
        if op.name in FORMS and not self.generic:
            try:
                return _SHORT_NAMES.get(op.name, op.name) + FORMS[op.name].write(self, op)
            except Unwritable:
                pass
        props = f" <{format_dictionary(op.props)}>" if op.props else ""
        regions = ", ".join([self.region(region, header=True) for region in op.regions])
        head = f'"{op.name}"({self.values(op.operands)}){props}{regions and f" ({regions})"}'
        return f"{head}{self.attributes(op.attrs)} : {self.signature(op)}"

    def _results(self, op: Op) -> str:
        if len(op.results) < 2:
            return self.name(op.results[0]) + " = " if op.results else ""
        stem = op.results[0].name.partition("#")[0]
        if any(value.name.partition("#")[0] not in (stem, "") for value in op.results):
            return ", ".join(map(self.name, op.results)) + " = "
        stem = self.claim(stem)
        for index, value in enumerate(op.results):
            self.names[value] = f"{stem}#{index}"
        return f"{stem}:{len(op.results)} = "

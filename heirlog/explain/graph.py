"""The dataflow of the secrets as a Graphviz graph: regions are boxes, degrees are colours."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from itertools import islice

from heirlog.explain.relations import Relations, nearest_first
from heirlog.ir.attributes import symbol_name
from heirlog.ir.core import Block, Op, Value
from heirlog.support.errors import HeirlogError
from heirlog.validate.checks.wording import counted, name

MAX_DRAWN_NODES = 1500
NEIGHBOURS = 200
_MANAGEMENT = ("relinearize", "modreduce", "level_reduce", "level_reduce_min", "adjust_scale")
_FILLS = ("#eeeeee", "#cfe3f7", "#ffc27a", "#f28b82")
_LINES = ("#999999", "#3b6ea5", "#d9730d", "#c5221f")
_BOOTSTRAP_FILL = "#d9b8f0"
_DEGREES = ("public", "degree 1", "degree 2", "degree 3 or more")
_REGION_NAMES = {"branch": (" then", " else"), "while": (" before", " after")}
_ESCAPES = {**dict.fromkeys(range(32), "?"), **str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})}
_HEADER = """digraph heirlog {
graph [fontname="Helvetica", fontsize=11, labeljust=l, nodesep=0.25, ranksep=0.3, newrank=true];
node [fontname="Helvetica", fontsize=11, shape=box, style="filled,rounded", margin="0.1,0.04", height=0.3];
edge [fontname="Helvetica", fontsize=9, arrowsize=0.7];"""


class Graph:
    """A node for each secret, for each public value that meets one, and for each op that only consumes secrets.

    With a `focus`, only those values and the nearest that they come from.
    """

    def __init__(self, relations: Relations, focus: Sequence[Value] = ()) -> None:
        self.relations, self.facts, self.focus = relations, relations.analysis.facts, focus
        edges = dict.fromkeys(self._edges())
        shown: set[Value | Op] = {*relations.secret, *(end for edge in edges for end in edge[:2])}
        if focus:
            nearest = islice(nearest_first(focus, relations.reasons.__getitem__), NEIGHBOURS)
            shown = shown.intersection(nearest).union(focus)
        self.nodes = shown
        self.edges = [edge for edge in edges if edge[0] in shown and edge[1] in shown]

    def _edges(self) -> Iterator[tuple[Value, Value | Op, str]]:
        relations, analysis = self.relations, self.relations.analysis
        back = set(analysis.rows("back_edge"))
        for op, index, target in analysis.rows("forwards"):
            # A counted loop's results are drawn as coming from its body alone.
            if target in relations.secret and not (target.owner is op and relations.trips.get(op) != 0):
                yield op.operands[index], target, "back" if (op, index, target) in back else ""
        for op in relations.roles:
            targets: Sequence[Value | Op] = op.results if op.results else (op,)
            yield from ((source, target, "") for target in targets for source in op.operands)
        for value, source, reason in analysis.rows("depends_on"):
            if reason != "flow" and source in relations.secret:
                yield source, value, "" if reason == "operand" else "indirect"
        for function in relations.module.functions():
            for op in function.regions[0].ops[-1:]:
                yield from ((source, op, "") for source in op.operands if source in relations.secret)

    def dot(self) -> str:
        lines = [_HEADER, *self._block(self.relations.module.body)]
        for source, target, kind in self.edges:
            style = {"back": ", style=dashed, constraint=false", "indirect": ", style=dotted", "": ""}[kind]
            lines.append(f'{self._id(source)} -> {self._id(target)} [color="{_LINES[self._shade(source)]}"{style}];')
        return "\n".join([*lines, self._legend(), "}\n"])

    def svg(self, seconds: float) -> str:
        remedy = "give --graph a .dot file, or name a %value to draw only what it comes from"
        if len(self.nodes) > MAX_DRAWN_NODES:
            raise HeirlogError(f"{len(self.nodes)} nodes are past the limit of {MAX_DRAWN_NODES} for SVG", help=remedy)
        if not (program := shutil.which("dot")):
            raise HeirlogError("SVG needs Graphviz's dot on PATH", help="install Graphviz, or give --graph a .dot file")
        try:
            done = subprocess.run([program, "-Tsvg"], input=self.dot().encode(), capture_output=True, timeout=seconds)
        except subprocess.TimeoutExpired:
            raise HeirlogError(f"dot took longer than --time-limit, {seconds:g} s", help=remedy) from None
        if done.returncode:
            raise HeirlogError(f"dot failed: {done.stderr.decode(errors='replace').strip()[:300]}", help=remedy)
        return done.stdout.decode()

    def _block(self, block: Block) -> Iterator[str]:
        yield from (self._node(value) for value in block.args if value in self.nodes)
        for op in block.ops:
            for index, region in enumerate(op.regions):
                if not (inner := list(self._block(region))) or op.name == "builtin.module":
                    yield from inner
                    continue
                yield f"subgraph cluster_{self.facts.block_ids[region]} {{"
                yield f'label={_label(self._title(op, index))}; style=rounded; color="#888888";'
                yield from (*inner, "}")
            yield from (self._node(value) for value in op.results if value in self.nodes)
            if op in self.nodes:
                yield f'{self._id(op)} [label={_label(op.name)}, fillcolor=white, color="#555555"];'

    def _title(self, op: Op, index: int) -> str:
        if op.name == "func.func":
            return f"@{symbol_name(op)}"
        side = _REGION_NAMES.get(self.relations.kinds.get(op, ""))
        trips = self.relations.trips.get(op)
        return f"{op.name}{side[index] if side else ''}{'' if trips is None else ', ' + counted(trips, 'trip')}"

    def _node(self, value: Value) -> str:
        op, shade, level = value.op, self._shade(value), self.relations.levels.get(value)
        lines = [name(value), op.name] if value.owner is op and not op.regions else [name(value)]
        if level is not None:
            lines.append(f"level {level}")
        style = f'fillcolor="{_FILLS[shade]}", color="{_LINES[shade]}"'
        if self.relations.role(value) == "bootstrap":
            style = f'fillcolor="{_BOOTSTRAP_FILL}", shape=octagon, style=filled, penwidth=3, margin=0'
        elif self.relations.role(value) in _MANAGEMENT:
            style = f'fillcolor="{_FILLS[shade]}", shape=hexagon, style=filled, penwidth=2, margin=0'
        if value in self.focus:
            style += ", peripheries=2"
        return f'{self._id(value)} [label={_label(*lines)}, tooltip="line {self.relations.line(op)}", {style}];'

    def _shade(self, value: Value) -> int:
        return min(self.relations.degrees.get(value, 1), 3) if value in self.relations.secret else 0

    def _id(self, node: Value | Op) -> str:
        return f"v{self.facts.value_ids[node]}" if isinstance(node, Value) else f"op{self.facts.op_ids[node]}"

    def _legend(self) -> str:
        shades = sorted({self._shade(node) for node in self.nodes if isinstance(node, Value)})
        cells = "".join(f'<td bgcolor="{_FILLS[shade]}">{_DEGREES[shade]}</td>' for shade in shades)
        if any(isinstance(node, Value) and self.relations.role(node) == "bootstrap" for node in self.nodes):
            cells += f'<td bgcolor="{_BOOTSTRAP_FILL}">octagon: bootstrap</td>'
        cells += "<td>hexagon: management op</td><td>dashed: next trip</td>"
        return f'labeljust=c; label=<<table border="0" cellpadding="4"><tr>{cells}</tr></table>>;'


def _label(*lines: str) -> str:
    return '"' + "\\n".join(line[:200].translate(_ESCAPES) for line in lines) + '"'

"""Writing polynomials' circuits into the IR. It is apart from `lower_poly` so that NumPy loads only when needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from heirlog.ir import annotations, types
from heirlog.ir.constants import constant
from heirlog.ir.core import NOWHERE, Block, Module, Op, Value
from heirlog.passes.context import Context
from heirlog.polynomials import records
from heirlog.polynomials.arithmetic import Reals, Unfit, arithmetic_of
from heirlog.polynomials.bases import in_chebyshev_basis, lost_at_scale
from heirlog.polynomials.circuit import Circuit, Constant, X
from heirlog.polynomials.planner import Lowering, Planner, sample_points
from heirlog.polynomials.pricing import Platform
from heirlog.polynomials.records import Record
from heirlog.polynomials.series import Series, read_series

_TOLERANCE = 1e-3
"""That of `run`: a part of the largest value, if that is above 1."""


class Planners:
    """A planner for each element type, set up as the options say."""

    def __init__(self, context: Context) -> None:
        self.method = context.options.poly_method
        self.platform = Platform(context.analysis.target, context.analysis.scheme, context.options.objective)
        self._planners: dict[str, Planner] = {}

    def __getitem__(self, type: str) -> Planner:
        arithmetic = arithmetic_of(type)
        if arithmetic.name not in self._planners:
            self._planners[arithmetic.name] = Planner(arithmetic, self.method, self.platform)
        return self._planners[arithmetic.name]


@contextmanager
def blaming(context: Context, op: Op, job: str) -> Iterator[None]:
    try:
        yield
    except Unfit as fault:
        raise context.module.error(op, f"cannot {job} {op.name}: {fault}", fault.help) from None


def lower(context: Context, evaluations: Sequence[Op]) -> None:
    context.analysis.need("secret", "has_levels")
    secret, planners, log = context.analysis.members("secret"), Planners(context), _Log(context)
    for op in evaluations if context.analysis.rows("has_levels") else ():
        if op.operands[0] in secret or annotations.read(op.attrs):
            message = "cannot lower polynomial.eval: the program's levels are fixed already, and leave it none to use"
            raise context.module.error(op, message, "lower polynomials before levels are assigned")

    made: dict[tuple[Value, Block], dict[int, Value]] = {}
    with context.rewrite() as rewriter:
        for op in evaluations:
            x = rewriter.current(op.operands[0])
            values = {X: x}
            for block in _blocks_between(op.block, x.block):
                values |= made.get((x, block), {})
            series = read_series(context.module, op)
            with blaming(context, op, "lower"):
                planner = planners[x.type]
                if planner.platform.scheme == "ckks" and op.operands[0] in secret and lost_at_scale(series):
                    series = in_chebyshev_basis(series)
                lowering = planner.lower(series, frozenset(values))
            emitter = _Emitter(op, planner.circuit, values)
            if series.degree == 0 and op.operands[0] not in secret:
                result = emitter.constant(planner.circuit.arithmetic.number(series.coefficients[0]))
            else:
                made.setdefault((x, op.block), {}).update(emitter.compute(lowering.result))
                result = values[lowering.result]
            if emitter.ops:
                emitter.ops[-1].results[0].name = op.results[0].name
            rewriter.replace(op, emitter.ops, [result])
            log.add(op, series, planner, lowering, op.operands[0] in secret)
    _drop_unused_aliases(context.module)
    log.publish()


def _drop_unused_aliases(module: Module) -> None:
    """Those of polynomials, if none is in use any more: heir-opt cannot read every spelling that it prints."""
    stale = {name for name, text in module.aliases.items() if text[1:].startswith("polynomial")}
    texts = {text for name, text in module.aliases.items() if name not in stale}
    for op in module.walk() if stale else ():
        texts.update(op.attrs.values(), op.props.values(), [op.loc], (value.type for value in op.results))
        texts.update(value.type for region in op.regions for value in region.args)
    if not any(name in text for name in (*stale, "!polynomial", "#polynomial") for text in texts):
        module.aliases = {name: text for name, text in module.aliases.items() if name not in stale}


def _blocks_between(inner: Block, outer: Block) -> Iterator[Block]:
    yield inner
    while inner is not outer:
        inner = inner.parent.block
        yield inner


class _Emitter:
    """The ops that take the place of one `polynomial.eval`. `values` holds the nodes that it can use."""

    def __init__(self, op: Op, circuit: Circuit, values: dict[int, Value]) -> None:
        self.op, self.circuit, self.values = op, circuit, values
        self.type = values[X].type
        self.ops: list[Op] = []
        self._constants: dict[float, Value] = {}
        self._sizes: list[Value] = []

    def compute(self, result: int) -> dict[int, Value]:
        """Make a node, and return all that are new."""
        values, nodes = self.values, self.circuit.needed(result, self.values)
        for node in nodes:
            kind, operands = self.circuit.steps[node]
            inputs = [self.constant(each.number) if isinstance(each, Constant) else values[each] for each in operands]
            values[node] = self._add(Op(f"arith.{kind}{self.circuit.arithmetic.suffix}", inputs, [self.type]))
        return {node: values[node] for node in nodes}

    def constant(self, number: float) -> Value:
        if number not in self._constants:
            dynamic = [axis for axis, size in enumerate(types.shape(self.type)) if size is None]
            for axis in dynamic[len(self._sizes) :]:
                index = self._add(constant(axis, "index", NOWHERE))
                self._sizes.append(self._add(Op("tensor.dim", [self.values[X], index], ["index"])))
            value = self._add(constant(number, types.element(self.type) if dynamic else self.type, NOWHERE))
            if dynamic:
                value = self._add(Op("tensor.splat", [value, *self._sizes], [self.type]))
            self._constants[number] = value
        return self._constants[number]

    def _add(self, op: Op) -> Value:
        self.ops.append(op)
        return op.results[0]


class _Log:
    """The records of the report. One that `approximate` began is completed, for each copy of its op."""

    def __init__(self, context: Context) -> None:
        self.context = context
        earlier: list[Record] = context.sections.get(records.SECTION, [])
        self.records = [each for each in earlier if each["lowered"]]
        self.waiting = [
            (each, n) for each in earlier if not each["lowered"] for n in each.get("stages", [each["degree"]])
        ]
        self.fits: dict[tuple[int, int, Series], Record] = {}
        self.drawn: set[tuple[Series, str]] = set()

    def _begun(self, key: tuple[int, int, Series], degree: int) -> Record | None:
        """One op may have led to several fits. A new polynomial there is the next of them that has its degree."""
        for at, (fit, wanted) in enumerate(() if key in self.fits else self.waiting):
            if (fit["line"], fit["column"]) == key[:2] and wanted in (degree, key[2].degree):
                self.fits[key] = self.waiting.pop(at)[0]
                break
        return self.fits.get(key)

    def add(self, op: Op, series: Series, planner: Planner, lowering: Lowering, secret: bool) -> None:
        context, arithmetic = self.context, planner.circuit.arithmetic
        position = context.module.position(op)
        record = records.record(position, series, arithmetic.name, planner.method, lowering, secret)
        fit = self._begun(key := (position.line, position.column, series), lowering.degree)
        if fit and "stages" in fit:  # One record stands for all polynomials of a composite.
            record = fit
        elif fit:
            record = {**fit, **record, "domain": fit["domain"], "max_error": fit["fit_error"] + (lowering.error or 0)}
            self.fits[key] = {name: fit[name] for name in fit if name != "curve"}
            if fit["fit_error"] <= (context.options.max_error or 0) < record["max_error"] / (1 + 1e-6):
                message = f"rounding in {arithmetic.name} takes the error to {record['max_error']:.4g}"
                raise context.module.error(op, f"{message}, which is past --max-error", "use a wider type")
        elif isinstance(arithmetic, Reals) and (series, arithmetic.name) not in self.drawn:
            self.drawn.add((series, arithmetic.name))
            domain, count = series.domain or (-1, 1), records.curve_size(series)
            x, errors = planner.errors(series, lowering.result, arithmetic, domain, count)
            record["curve"] = records.curve(x, series.evaluate(x), errors)
        if (record := {**record, "lowered": True}) not in self.records or "stages" not in record:
            self.records.append(record)
        if series.basis == "chebyshev" and series.domain is None:
            message = "this Chebyshev series states no domain, so its argument is the operand itself, as on [-1, 1]"
            context.warn(op, message, "add domain_lower and domain_upper")
        if lowering.imprecise:
            message = f"in {arithmetic.name}, rounding changes this polynomial by up to {lowering.error:.3g}"
            remedy, values = "use a wider type, or a Chebyshev series", sample_points(series.domain or (-1, 1), 257)
            if (lowering.error or 0) > _TOLERANCE * abs(series.evaluate(values)).max(initial=1):
                raise context.module.error(op, message, remedy)
            context.warn(op, message, remedy)

    def publish(self) -> None:
        records.publish(self.records, self.context.sections, self.context.summary)

"""What a pass is given."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from heirlog.analysis.costs import Tally
from heirlog.analysis.executions import Executions, count_executions
from heirlog.analysis.relations import Analysis
from heirlog.analysis.state import State
from heirlog.datalog.engines import Engine
from heirlog.datalog.parser import load_program
from heirlog.ir.core import LOOP_OPS, Module, Op, Value
from heirlog.ir.rewriter import Rewriter
from heirlog.passes.annotate import Annotator, remove_annotations
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options

T = TypeVar("T")
_READ_BY_ANNOTATION = (*LOOP_OPS, "scf.if", "affine.if")
"""Annotations tell which values of a copied trip were ciphertexts, and tie the degrees of a branch's results."""


class Placed(NamedTuple):
    """How relinearizations were placed, and what the program then executed, at this `revision`."""

    solver: str
    optimal: bool
    revision: int
    tally: Tally
    executions: Executions


class Emission(NamedTuple):
    """What the code that is made from the program can do: share the work of key switches as our Go runtime does, and
    call a linear transform. A level is taken to be worth `level_weight` times the time of the whole program.
    """

    fuses: bool = False
    kernels: bool = False
    level_weight: float | None = None


class Context:
    """A pass reads `analysis`, and changes `module` inside `rewrite`.

    `summary` holds lines for standard error, and `sections` JSON data for the report, by key. `ahead` names
    the relations that will be read of the program as this pass leaves it, which can share a run of the engine.
    While `annotates_later`, a program that is given levels gets only the annotations that follow from no others,
    from which the rules derive the same states. Whoever sets it must clear it, and then rewrite with `sources`.
    """

    def __init__(self, module: Module, options: Options, emission: Emission | None = None) -> None:
        self.module, self.options, self.emission = module, options, emission or Emission()
        self.engine = Engine(options.engine, load_program(options.rules))
        self.traded_time_for_levels = False
        self.warnings: list[Diagnostic] = []
        self.summary: list[str] = []
        self.sections: dict[str, Any] = {}
        self.placed: Placed | None = None
        self.ahead: tuple[str, ...] = ()
        self.annotates_later = self._owes_annotations = False
        self._rewriter = Rewriter(module)
        self._remembered: tuple[int, dict[Callable[[Context], Any], Any]] = 0, {}

    @property
    def named(self) -> bool:
        """Whether the user named the passes, so that each runs wherever it applies, paying or not."""
        return self.options.passes is not None

    @property
    def revision(self) -> int:
        """Rises whenever the module changes."""
        return self._rewriter.revision

    def remember(self, compute: Callable[["Context"], T]) -> T:
        """`compute(self)`, worked out once for each revision."""
        if self._remembered[0] != self.revision:
            self._remembered = self.revision, {}
        results = self._remembered[1]
        if compute not in results:
            results[compute] = compute(self)
        result: T = results[compute]
        return result

    @property
    def analysis(self) -> Analysis:
        return self.remember(_analysis)

    @property
    def executions(self) -> Executions:
        return self.remember(_executions)

    @property
    def op_names(self) -> set[str]:
        return self.remember(_op_names)

    @contextmanager
    def rewrite(self, sources: Mapping[Value, State] | None = None, annotated: bool = True) -> Iterator[Rewriter]:
        """Change the module. On leaving, the changes are committed and its annotations, if it has any, are inferred.

        `sources` are the states of values that follow from no others, such as arguments. If they are given,
        annotations are inferred even where no op changed, and a program that had none gets them.
        Unless `annotated`, the program loses its annotations.
        """
        revision, facts = self.revision, self.analysis.facts
        inferring = annotated and (sources or facts.declared)
        annotator = Annotator(self.analysis, sources or {}, self._owes_annotations) if inferring else None
        sparse = self.annotates_later and (self._owes_annotations or not facts.declared)
        if not annotated:
            remove_annotations(self._rewriter, self.analysis)
        yield self._rewriter
        self._rewriter.commit()
        if self.revision != revision:  # make room for the next rows, even where an `attempt` keeps the analysis
            self.engine.forget()
            facts.exported.clear()
        if annotator and (sources is not None or self.revision != revision):
            self._owes_annotations = sparse and self.op_names.isdisjoint(_READ_BY_ANNOTATION)
            annotator.run(self.analysis, self._rewriter, self._owes_annotations)
            self._rewriter.commit()

    def attempt(self, change: Callable[[], bool]) -> bool:
        """Make a change, and undo it with all that it reported unless it returns True."""
        saved = [*self.warnings], [*self.summary], dict(self.sections), self.placed, self._remembered
        self._rewriter.checkpoint()
        if change():
            self._rewriter.keep()
            return True
        self._rewriter.roll_back()
        self.warnings, self.summary, self.sections, self.placed, self._remembered = saved
        return False

    def warn(self, op: Op | None, message: str, help: str = "") -> None:
        warning = Diagnostic(message, self.module.position(op) if op else None, "warning", help=help)
        if warning not in self.warnings:
            self.warnings.append(warning)


def _analysis(context: Context) -> Analysis:
    return Analysis(context.module, context.options, context.engine)


def _executions(context: Context) -> Executions:
    return count_executions(context.analysis, context.options.assumed_trips)


def _op_names(context: Context) -> set[str]:
    return {op.name for op in context.analysis.facts.ops}

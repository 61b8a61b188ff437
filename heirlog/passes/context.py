"""What a pass is given."""

from dataclasses import dataclass, field
from typing import Any

from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Module, Op
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options


@dataclass
class Context:
    """A pass changes `module` in place and then calls `changed`.

    `summary` holds lines for standard error, and `sections` JSON data for the report, by key.
    """

    module: Module
    options: Options
    warnings: list[Diagnostic] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    sections: dict[str, Any] = field(default_factory=dict)
    revision: int = 0
    _analysis: Analysis | None = None

    @property
    def named(self) -> bool:
        """Whether the user named the passes, so that each runs wherever it applies, paying or not."""
        return self.options.passes is not None

    @property
    def analysis(self) -> Analysis:
        if self._analysis is None:
            self._analysis = Analysis(self.module, self.options)
        return self._analysis

    def changed(self) -> None:
        self._analysis = None
        self.revision += 1

    def warn(self, op: Op | None, message: str, help: str = "") -> None:
        warning = Diagnostic(message, self.module.position(op) if op else None, "warning", help=help)
        if warning not in self.warnings:
            self.warnings.append(warning)

    def fork(self) -> "Context":
        """An independent copy, on which to try a pass."""
        sections = dict(self.sections)
        fork = Context(self.module.clone(), self.options, [*self.warnings], [*self.summary], sections, self.revision)
        fork._analysis = self.analysis.of_clone(fork.module, self.options)
        return fork

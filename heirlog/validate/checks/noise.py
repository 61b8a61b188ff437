"""The noise budget, in the words of `check` and `explain`."""

from heirlog.analysis.noise import noise_budget
from heirlog.analysis.relations import Analysis
from heirlog.ir.core import Value
from heirlog.support.errors import Diagnostic
from heirlog.support.options import Options
from heirlog.validate.checks.wording import name


class Noise:
    """Has nothing to say if the parameters are not known."""

    def __init__(self, analysis: Analysis, options: Options) -> None:
        self._module = analysis.module
        budget = noise_budget(analysis, options)
        self._remaining = budget.remaining if budget else {}
        self._what = budget.parameters.budget_name if budget else ""
        self.errors = list(budget.diagnostics) if budget else []
        self.warnings = list(budget.doubts) if budget else []
        if not budget and (options.ring_size or options.prime_bits or options.plaintext_modulus):
            help = "it needs a scheme, --ring-size, --prime-bits and, unless under CKKS, --plaintext-modulus"
            self.warnings.append(Diagnostic("the noise model was not run", None, "warning", "noise_unknown", help=help))

    def of(self, value: Value) -> list[str]:
        return [f"{self._what} left: {self._remaining[value]:.1f} bits"] if value in self._remaining else []

    def least(self) -> list[str]:
        if not self._remaining:
            return []
        value = min(self._remaining, key=self._remaining.__getitem__)
        place = f"{name(value)} (line {self._module.position(value.op).line})"
        return [f"least {self._what} left: {self._remaining[value]:.1f} bits, in {place}"]

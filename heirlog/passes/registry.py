"""Every pass, and the default pipeline.

A pass's module is loaded only for a program that holds one of its `ops`. It has `run(context)`. It may have
`RELATIONS`, which the pipeline derives in one run with those of other passes, and `applies(context)`, which reads them.
Where they depend on the program, it has `relations(context)` in their place.
"""

from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from heirlog.ir.core import LOOP_OPS
from heirlog.ir.kernels import ROTATING_OPS
from heirlog.passes.context import Context

_SUMS = ("arith.addi", "arith.addf", "arith.subi", "arith.subf")


@dataclass(frozen=True)
class Pass:
    """`ops` is None for a pass that may act on any program. `options` are those of `Options` that only it reads.

    A pass that `lowers` makes a program fit to run. The others make it faster, and only they count as a speed-up.
    """

    name: str
    help: str
    module: str
    ops: Collection[str] | None = None
    options: tuple[str, ...] = ()
    lowers: bool = False

    def _load(self) -> ModuleType:
        return import_module(f"heirlog.passes.{self.module}")

    def finds_ops(self, context: Context) -> bool:
        return self.ops is None or not context.op_names.isdisjoint(self.ops)

    def relations(self, context: Context) -> tuple[str, ...]:
        """Those that it reads first on this program."""
        if not self.finds_ops(context):
            return ()
        module = self._load()
        return tuple(module.relations(context) if hasattr(module, "relations") else getattr(module, "RELATIONS", ()))

    def applies(self, context: Context) -> bool:
        """Whether `run` may have something to do. It changes nothing."""
        if not self.finds_ops(context):
            return False
        context.analysis.need(*self.relations(context))
        return not hasattr(self._load(), "applies") or bool(self._load().applies(context))

    def run(self, context: Context) -> None:
        if self.applies(context):
            self._load().run(context)


_ALL = (
    Pass(
        "approximate",
        "Replace functions of a secret by minimax polynomials.",
        "polynomial.approximate",
        options=("degree", "domain", "max_error"),
        lowers=True,
    ),
    Pass("pack", "Lay a source's tensors out in the slots of ciphertexts.", "packing.pack", lowers=True),
    Pass(
        "lower-poly",
        "Write each polynomial as sums and products.",
        "polynomial.lower_poly",
        ("polynomial.eval",),
        lowers=True,
    ),
    Pass(
        "linear",
        "Rotate less, and spend no level on a product that can be folded.",
        "linear.linear",
        (*ROTATING_OPS, "arith.muli", "arith.mulf"),
        options=("max_rotation_keys",),
    ),
    Pass("manage", "Give levels to a program that has none.", "levels.manage", lowers=True),
    Pass("levels", "Choose levels, rescales and bootstraps anew.", "levels.assignment", lowers=True),
    Pass("zero-trip", "Guard each loop that may make no trip.", "loops.zero_trip", LOOP_OPS),
    Pass("hoist", "Move invariant ops out of loops.", "loops.hoist", LOOP_OPS),
    Pass("peel", "Copy out the trips on which a carried value is still public.", "loops.peel", LOOP_OPS),
    Pass("unroll", "Replace loops by their trips.", "loops.unroll", options=("unroll_factor",)),
    Pass("regroup", "Add the terms of one degree and level first.", "regroup.regrouping", _SUMS),
    Pass("place", "Place relinearizations and modreduces optimally.", "place.placement"),
    Pass("distribute", "Give each op its own secret.generic.", "loops.distribute", options=("distribute_through",)),
)
PASSES = {each.name: each for each in _ALL}

DEFAULT_START = ("lower-poly", "linear", "manage")
DEFAULT_TRIALS = (("hoist",), ("peel", "regroup"), ("regroup",))
"""Each group is tried if its first pass applies, and kept if the program is then cheaper after placement."""
DEFAULT_FINISH = ("place",)

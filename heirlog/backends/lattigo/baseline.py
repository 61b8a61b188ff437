"""The Go that HEIR emits alone: its parameters, its keys, and what it executes."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from heirlog.backends.following import STEP_LIMIT, Follower
from heirlog.backends.lattigo.trace import Trace, Unfollowable, steered
from heirlog.heir.protocol import Protocol, ProtocolBuilder, no_entry
from heirlog.ir import attributes
from heirlog.ir.core import Module, Op
from heirlog.ir.kernels import Chebyshev, LinearMap
from heirlog.targets import kernels
from heirlog.targets.bootstraps import Bootstrap, bootstrapping_primes
from heirlog.targets.parameters import SchemeParameters, switching_key_bytes
from heirlog.targets.security import Ring

_CONFIGURE = "__configure"
_ROTATION_GENERATOR = 5
_ROWS = {"rescale": "modreduce", "rotate_columns": "rotate", "apply_linear_transform": "kernel", "chebyshev": "kernel"}


@dataclass
class HeirsGo:
    """`module` is in HEIR's lattigo dialect, and `code` is its translation."""

    module: Module
    code: str

    @cached_property
    def _configure(self) -> Op:
        """The function that makes parameters and keys. HEIR writes one only if it finds an entry function."""
        for op in self.module.functions():
            if attributes.symbol_name(op).endswith(_CONFIGURE) and not op.regions[0].args:
                return op
        raise no_entry(self.module)

    def _configured(self, key: str) -> list[str]:
        return [self.module.resolve(op.props[key]) for op in self._configure.regions[0].ops if key in op.props]

    @property
    def entry_name(self) -> str:
        return attributes.symbol_name(self._configure).removesuffix(_CONFIGURE)

    @cached_property
    def parameters(self) -> SchemeParameters:
        return SchemeParameters.read(self._configured("paramsLiteral")[0])

    @property
    def bootstraps(self) -> bool:
        return bool(self._configured("btParamsLiteral"))

    @property
    def rings(self) -> list[Ring]:
        return self.parameters.rings(self.bootstraps)

    @cached_property
    def rotation_keys(self) -> list[int]:
        """The shifts that get a key. A key serves every shift that is equal to it modulo half the ring size."""
        size, elements = self.parameters.ring_size, set(map(attributes.integer, self._configured("galoisElement")))
        shifts = range(-size // 4 + 1, size // 4 + 1) if elements else ()
        return [shift for shift in shifts if pow(_ROTATION_GENERATOR, shift % (size // 2), 2 * size) in elements]

    @property
    def key_bytes(self) -> dict[str, int]:
        chosen, names = self.parameters, [op.name for op in self._configure.regions[0].ops]
        refreshing = switching_key_bytes(chosen.log_n, *bootstrapping_primes(len(chosen.q))) * self.bootstraps
        return {
            "relinearization": chosen.key_bytes * ("lattigo.rlwe.gen_relinearization_key" in names),
            "rotation": chosen.key_bytes * len(self.rotation_keys),
            "bootstrapping": refreshing * (Bootstrap.full(chosen.log_n).rotation_keys + 2),
        }

    @cached_property
    def protocol(self) -> Protocol:
        context_types = [value.type for value in self._configure.regions[0].ops[-1].operands]
        return ProtocolBuilder(self.module, self.entry_name).build(self._configure, context_types)

    def trace(self, assumed_trips: int, arguments: Sequence[Any] = ()) -> Trace:
        """Only its counts: it is judged by running it."""

        def follow(scalars: dict[int, Any]) -> Trace:
            (counter := _Counter(self, assumed_trips)).run(self.protocol, scalars)
            return counter.found

        return steered(follow, self.protocol.arguments, assumed_trips, arguments)


class _Element(NamedTuple):
    """A ciphertext, or at degree 0 a plaintext or a transform, with the `steps` that the latter takes."""

    level: int
    degree: int
    steps: dict[str, int] | None = None


class _Counter(Follower):
    """All elements of one piece of memory stand for each other only where an index is not known."""

    loops = ("scf.for",)

    def __init__(self, go: HeirsGo, assumed_trips: int) -> None:
        super().__init__(go.module, assumed_trips, lambda value: "!lattigo." in value.type)
        self.found, self._top, self._bfv = Trace(), len(go.parameters.q) - 1, "scheme.bfv" in go.module.attributes()

    def too_long(self, op: Op) -> Exception:
        return Unfollowable(f"it runs more than {STEP_LIMIT:,} ops")

    def undecided(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        self.found.assumed, weight = True, self.weight
        if op.name in self.loops:
            self.found.assumed_trips = True
            return self.trips(op, [None] * self.assumed_trips, operands)
        if op.name != "scf.if":
            raise Unfollowable(f"it has a {op.name}")
        self.weight = Fraction(weight, 2)
        results = [self.block(region) for region in reversed(op.regions)][-1]
        self.weight = weight
        return results

    def apply(self, op: Op, operands: list[Any]) -> Any:
        if op.name.startswith("lattigo."):
            return self._call(op, op.name.rpartition(".")[2].removesuffix("_new"), operands)
        parts: list[Any] = [op.name, *operands]
        match parts:
            case "memref.alloc", *_:
                return {}
            case "memref.store", item, memory, *index:
                memory[tuple(index)] = memory[None] = item
            case "memref.load", memory, *index:
                return memory.get(tuple(index), memory.get(None))
            case "memref.copy", source, target:
                target.update(source)
            case "arith.select", condition, first, second:
                return second if condition == 0 else first
            case _, first, *_:
                return first
        return None

    def _call(self, op: Op, method: str, operands: list[Any]) -> Any:
        def integer(key: str, default: int = 0) -> int:
            return default if key not in op.props else attributes.integer(op.props[key]) or 0

        if method == "new_plaintext":
            return _Element(integer("level", self._top), 0)
        if method == "prepare_linear_transform":
            shape = LinearMap(self.module, op).diagonals, 1 << integer("logSlots"), integer("logBabyStepGiantStepRatio")
            return _Element(integer("levelQ"), 0, kernels.transform_steps(*shape))
        inputs = [each for each in operands if isinstance(each, _Element)]
        if not inputs or method in ("encode", "encrypt"):
            return inputs[0]._replace(degree=int(method == "encrypt")) if inputs else None
        inputs = inputs[: 1 + (method in ("add", "sub", "mul", "apply_linear_transform"))]
        level, degree = min(each.level for each in inputs), max(each.degree for each in inputs)
        row = f"{'mul' if method == 'mul' else 'add'}_plain" if not inputs[-1].degree else method
        steps, lost = (
            {_ROWS.get(method, row): 1, **(inputs[-1].steps or {})},
            int(method == "rescale" and not self._bfv),
        )
        if method == "chebyshev":
            series = len(Chebyshev(self.module, op).written) - 1
            steps["chebyshev"], lost = kernels.series_products(series), series.bit_length()
        level = self._top if method == "bootstrap" else level
        for name, times in steps.items() if self.weight else ():
            self.found.work[name, max(level, 0), degree] += times * self.weight
        lost = integer("levelToDrop", 1) if method == "drop_level" else lost
        return _Element(level - lost, 1 if method == "relinearize" else 2 if row == "mul" else degree)

"""Networks that square their activations: heirlog beside HEIR, and beside Orion.

    python -m benchmarks.networks ../shared/networks.py [NAME...]
        [--precision 1e-3] [--inputs 30] [--orion PYTHON] [--no-heir]

heirlog compiles each twice: with no flag, and with samples and --precision. Each side keeps its keys in a process of
its own. After a warm-up they take turns, on the same fresh inputs. Times are processor time on one thread, for the
evaluation alone, and a speed-up is the median ratio over the inputs. Errors are against NumPy in float64.
Compiling is processor time too, without Go's build; only Orion's includes making keys.
Our public keys are counted as they are sent, with seeds, and HEIR's as Lattigo holds them.

PYTHON is that of an environment with orion-fhe 1.0.2. The exit status is 1 if our code is off by more than the
precision, or by more than Orion.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from types import ModuleType
from typing import Any

import numpy as np

from heirlog.backends.lattigo.serving import Server
from heirlog.driver.compiler import Job, compiling
from heirlog.driver.conditions import Conditions
from heirlog.driver.encrypted import Encrypted
from heirlog.driver.lowering import lower_alone
from heirlog.ir.arrays import Array
from heirlog.ir.core import Source
from heirlog.support.errors import HeirlogError
from heirlog.support.options import Options
from heirlog.support.units import byte_size

SLOTS_FOR_HEIR = {"mlp": 1024, "lola": 2048, "lola5": 2048}
ORION_RINGS = {"Orion": "ConjugateInvariant", "Orion, standard ring": "Standard"}
"""The first is its authors' choice. The second can be faster, and err less."""
PEERS = "HEIR", *ORION_RINGS
WARM_UPS = 3
FRESH_SEED = 2
"""The weights are drawn with seed 0, and the samples with seed 1."""
HEIR_SECONDS = 3600
ONE_THREAD = {"GOMAXPROCS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Network:
    """`maker` is the module that draws the weights and writes the MLIR."""

    def __init__(self, maker: ModuleType, name: str) -> None:
        self._maker, self.name, self.layers = maker, name, maker.NETWORKS[name]
        self.weights = maker.draw(self.layers)
        self.samples = maker.samples(self.weights)
        self.source = Source(f"{name}.mlir", maker.mlir(name, self.layers, self.weights, fold=True))

    def fresh_inputs(self, count: int) -> Array:
        return np.random.default_rng(FRESH_SEED).uniform(0, 1, (count, *self.samples.shape[1:])).astype(np.float32)

    def exact(self, given: Array) -> Array:
        x = given.astype(np.float64)
        for index, layer in enumerate(self.layers):
            x = self._maker.apply(layer, x, self.weights[f"w{index}"], self.weights[f"b{index}"])
            if index + 1 < len(self.layers):
                gain, shift = (self._maker.per_channel(self.weights[f"{key}{index}"], x.ndim) for key in "gh")
                x = (x * gain + shift) ** 2
        return x


@dataclass
class Side:
    """`evaluate` gives the decrypted result and the seconds of the evaluation."""

    evaluate: Callable[[Array], tuple[Any, float]]
    ring_size: int
    key_bytes: int | None
    compiling_seconds: float
    seconds: list[float] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)

    @property
    def error(self) -> float:
        return float(np.max(self.errors))

    def speedup_over(self, other: "Side") -> float:
        return median(theirs / mine for theirs, mine in zip(other.seconds, self.seconds, strict=True))

    def cells(self) -> list[str]:
        keys = byte_size(self.key_bytes) if self.key_bytes else ""
        measured = [f"{1000 * median(self.seconds):.0f}", f"{self.error:.2g}"]
        return [*measured, str(self.ring_size), keys, f"{self.compiling_seconds:.0f}"]


def _childrens_seconds() -> float:
    used = os.times()
    return used.children_user + used.children_system


@contextmanager
def heirlog_side(network: Network, conditions: Conditions) -> Iterator[Side]:
    start = time.process_time() + _childrens_seconds()
    with compiling(network.source, Job(scheme="ckks", backend="lattigo"), Options(scheme="ckks")) as compiler:
        compiler.compile(conditions)
        seconds = time.process_time() + _childrens_seconds() - start
        model = Encrypted(compiler, threads=1)

    def evaluate(given: Array) -> tuple[Any, float]:
        result = model(given)
        assert model.seconds is not None
        return result, model.seconds

    with model:
        parameters = model.report["parameters"]
        yield Side(evaluate, parameters["ring_size"], parameters["file_bytes"]["public_keys"], seconds)


@contextmanager
def heir_side(network: Network) -> Iterator[Side]:
    """Only the time of HEIR's own tools counts as compiling."""
    flags = f"--torch-linalg-to-ckks=min-slot-count={SLOTS_FOR_HEIR[network.name]}"
    job, start = Job(scheme="ckks", backend="lattigo", heir_options=flags), _childrens_seconds()
    with compiling(network.source, job, Options(scheme="ckks"), stage_time_limit=HEIR_SECONDS) as compiler:
        go = lower_alone(compiler.stages).emitted
    assert go
    seconds = _childrens_seconds() - start

    def evaluate(given: Array) -> tuple[Any, float]:
        if (measured := server([given])).status != "ran":
            raise HeirlogError(f"HEIR's code {measured.status}: {measured.cause}")
        return measured.results[0], measured.seconds[0]

    with closing(Server(go, threads=1)) as server:
        yield Side(evaluate, go.parameters.ring_size, sum(go.key_bytes.values()), seconds)


@contextmanager
def orion_side(network: Network, python: str, ring: str) -> Iterator[Side]:
    command, pipe = [python, "-I", str(Path(__file__).with_name("orion_side.py"))], subprocess.PIPE
    env = {**os.environ, **ONE_THREAD, "TQDM_DISABLE": "1"}

    def ask(question: object) -> Any:
        assert process.stdin and process.stdout
        print(json.dumps(question, default=np.ndarray.tolist), file=process.stdin, flush=True)
        if not (line := process.stdout.readline()):
            raise HeirlogError("Orion stopped")
        return json.loads(line)

    def evaluate(given: Array) -> tuple[Any, float]:
        answer = ask(given)
        return answer["result"], answer["seconds"]

    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as process:
        compiled = ask({"layers": network.layers, "weights": network.weights, "samples": network.samples, "ring": ring})
        yield Side(evaluate, compiled["ring_size"], None, compiled["seconds"])


def take_turns(network: Network, sides: Sequence[Side], inputs: int) -> None:
    """Each input starts with another side."""
    for given in network.samples[:WARM_UPS]:
        for side in sides:
            side.evaluate(given)
    for index, given in enumerate(network.fresh_inputs(inputs)):
        expected, first = network.exact(given), index % len(sides)
        for side in (*sides[first:], *sides[:first]):
            result, seconds = side.evaluate(given)
            side.seconds.append(seconds)
            side.errors.append(float(np.abs(np.reshape(result, expected.shape) - expected).max()))


def measure(network: Network, arguments: argparse.Namespace) -> dict[str, Side]:
    precise = Conditions(samples=network.samples, precision=arguments.precision)
    starts = {} if arguments.no_heir else {"HEIR": heir_side(network)}
    if arguments.orion:
        starts |= {label: orion_side(network, arguments.orion, ring) for label, ring in ORION_RINGS.items()}
    starts["heirlog, default"] = heirlog_side(network, Conditions())
    starts[f"heirlog, precision {arguments.precision:g}"] = heirlog_side(network, precise)
    with ExitStack() as stack:
        sides = {label: stack.enter_context(start) for label, start in starts.items()}
        take_turns(network, list(sides.values()), arguments.inputs)
    return sides


def faults(sides: dict[str, Side], precision: float) -> Iterator[str]:
    limits = {"the precision": precision} | {label: side.error for label, side in sides.items() if label in ORION_RINGS}
    for label, side in sides.items():
        for name, limit in limits.items():
            if label not in PEERS and not side.error <= limit:
                yield f"{label}: off by {side.error:.2g}, which is above the {limit:.2g} of {name}"


def _loaded(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("maker", type=Path, help="the script that writes the networks")
    parser.add_argument("names", nargs="*", help=f"only these of {', '.join(SLOTS_FOR_HEIR)}")
    parser.add_argument("--precision", type=float, default=1e-3)
    parser.add_argument("--inputs", type=int, default=30, help="how many fresh inputs each side evaluates")
    parser.add_argument("--orion", metavar="PYTHON")
    parser.add_argument("--no-heir", action="store_true", help="HEIR takes minutes to compile")
    arguments = parser.parse_args()
    if not set(arguments.names) <= SLOTS_FOR_HEIR.keys() or arguments.inputs < 1:
        parser.error(f"the networks are {', '.join(SLOTS_FOR_HEIR)}, and there must be an input")
    maker = _loaded(arguments.maker)
    peers = ["HEIR"] * (not arguments.no_heir) + list(ORION_RINGS) * bool(arguments.orion)
    header = "| Network | Side | Time, ms | Largest error | Ring size | Public keys | Compiling, s |"
    print(header + "".join(f" Against {peer} |" for peer in peers), "|---|---|" + "---:|" * (5 + len(peers)), sep="\n")
    speedups, found = dict[tuple[str, str], list[float]](), []
    for name in arguments.names or SLOTS_FOR_HEIR:
        sides = measure(Network(maker, name), arguments)
        for label, side in sides.items():
            ratios = {} if label in PEERS else {peer: side.speedup_over(sides[peer]) for peer in peers}
            cells = [f"{ratios[peer]:.2f}" if ratios else "" for peer in peers]
            print(f"| `{name}` | {' | '.join([label, *side.cells(), *cells])} |", flush=True)
            for peer, ratio in ratios.items():
                speedups.setdefault((label, peer), []).append(ratio)
        found += [f"{name}, {fault}" for fault in faults(sides, arguments.precision)]
    print()
    for (label, peer), each in speedups.items():
        print(f"{label}, against {peer}: geometric mean {geometric_mean(each):.2f}, least {min(each):.2f}")
    for fault in found:
        print(fault, file=sys.stderr)
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())

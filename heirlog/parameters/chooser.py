"""Choosing the parameters of one managed program."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from heirlog.parameters import ckks, integers
from heirlog.parameters.circuit import Circuit
from heirlog.parameters.demands import Choice, Demands
from heirlog.targets import Target

_MARGINS = (1, 4, 8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Chooser:
    """A `settled` choice is taken with no search."""

    circuit: Circuit
    demands: Demands
    target: Target
    settled: Choice | None = None

    @cached_property
    def best(self) -> Choice | None:
        """None if no ring can carry the program securely."""
        if self.demands.scheme == "ckks":
            return self.settled or ckks.choose(self.circuit, self.demands, self.target)
        return integers.choose(self.circuit, self.demands, self.target, _MARGINS[0])

    def choices(self) -> Iterator[Choice]:
        """The best, then ever roomier ones: the emitted code may have noise that the managed program does not show."""
        if not (last := self.best):
            return
        yield last
        for margin in _MARGINS[1:] if self.demands.scheme != "ckks" else ():
            if (found := integers.choose(self.circuit, self.demands, self.target, margin)) and found != last:
                yield (last := found)

    def obstacle(self) -> tuple[str, str]:
        """Why there is no choice, and what the user can do."""
        demands, levels = self.demands, self.circuit.top
        if demands.scheme == "ckks":
            cause = f"no ring with 128-bit security carries {levels} levels at scale 2^{demands.scale_bits} precisely"
            return cause, "lower scaling-mod-bits or the level budget, or give --parameters heir"
        if (demands.plaintext_modulus - 1) % (2 * (1 + self.circuit.has("rotate")) * demands.slots):
            cause = f"the plaintext modulus {demands.plaintext_modulus} does not give {demands.slots} slots"
            return cause, "take a prime that is 1 modulo four times min-slot-count"
        cause = "no ring with 128-bit security carries the program's noise"
        return cause, "lower the depth or the plaintext modulus, which must be 1 modulo twice the ring size"

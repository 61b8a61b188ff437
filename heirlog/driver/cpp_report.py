"""What the report says of C++: the ops that OpenFHE executes for it, and its parameters. See docs/openfhe.md."""

import math
from fractions import Fraction
from typing import Any

from heirlog.backends.openfhe.emitted import Cpp, rotation_keys
from heirlog.driver import report
from heirlog.driver.description import security
from heirlog.targets import load_target
from heirlog.targets.prices import Prices


def of_cpp(ours: Cpp, alone: Cpp | None) -> dict[str, Any]:
    """The keys that take the place of the optimiser's, whose modreduces are not those that OpenFHE makes."""
    if not (ours.trace and ours.settings):
        return {}
    shifts = rotation_keys(ours.module)
    data: dict[str, Any] = {"after": report.counted(ours.trace.counts), "estimate": None, "target": "openfhe"}
    data |= {"rotation_keys": report.rotation_keys(shifts, ours.settings.key_bytes), "parameters": _parameters(ours)}
    if alone and alone.trace:
        estimate = report.estimate("heir", _microseconds(alone), _microseconds(ours))
        data |= {"before": report.counted(alone.trace.counts), "estimate": estimate}
        data["heir"] = {"failure": None, "parameters": _parameters(alone)}
    return data


def _parameters(cpp: Cpp) -> dict[str, Any]:
    assert cpp.trace and cpp.settings
    settings, chosen = cpp.settings, cpp.parameters
    data = {**chosen.summary(), "prime_bits": [round(math.log2(prime)) for prime in settings.q]}
    data |= {"security": security([settings.ring]), "largest_result": chosen.largest_result()}
    data["smaller_ring"] = "none that is secure and carries the program would be faster, by estimate"
    if chosen.plaintext_modulus:
        data["least_noise_budget_bits"] = round(settings.noise_budget(cpp.trace), 1)
    return data


def _microseconds(cpp: Cpp) -> int:
    assert cpp.trace and cpp.settings
    settings = cpp.settings
    prices = Prices(load_target("openfhe", settings.scheme), 1 << settings.log_n, settings.special)
    top = len(settings.q) - 1
    work = {(row, top - used, degree): Fraction(runs) for (row, used, degree), runs in cpp.trace.work.items()}
    return round(prices.total(work))

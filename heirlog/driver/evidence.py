"""Which limits on values are proved and which rest on samples, and what the summary says of the samples."""

from collections.abc import Mapping, Sequence
from typing import Any

from heirlog.analysis.relations import Analysis
from heirlog.driver.sampling import Sampled
from heirlog.running.ranges import value_ranges
from heirlog.running.ranges.limits import Limit, domain_limits
from heirlog.support.errors import Diagnostic, Refusal
from heirlog.support.options import Options
from heirlog.validate.gate.accuracy import Accuracy


def grounds(managed: Analysis, room: Sequence[Limit], fitted: Analysis | None, options: Options) -> dict[str, str]:
    """For each kind of limit, whether intervals from the arguments' range keep all of that kind."""
    kinds = {"room": (managed, [limit for limit in room if limit.decisive])}
    kinds |= {"domains": (fitted, domain_limits(fitted))} if fitted else {}
    found = {}
    for kind, (analysis, limits) in kinds.items():
        ranges = value_ranges(analysis, options)
        kept = all(limit.excess(*ranges[limit.value]) <= 0 for limit in limits if limit.value in ranges)
        found[kind] = "proved" if kept else "samples"
    return found


def require_room(managed: Analysis, room: Sequence[Limit], samples: Sampled) -> None:
    """Parameters that the user has set may not hold the results."""
    needed = max(samples.limits, default=0)
    for limit in room:
        if limit.decisive and limit.code == "modulus_overflow" and limit.high < needed:
            cause = f"by the samples, results need room up to {needed:g}, which is outside {limit.what}"
            position, help = managed.module.position(limit.op), "use a larger first prime, or leave it to heirlog"
            raise Refusal(Diagnostic(f"{cause}, so nothing was written", position, code=limit.code, help=help))


def section(samples: Sampled, limits: Mapping[str, str], accuracy: Accuracy | None, guards: bool) -> dict[str, Any]:
    """Code that `guards` refuses arguments and results outside their ranges."""
    return {
        "count": samples.count,
        "run": len(samples.inputs),
        "held_out": samples.held_out,
        "argument_ranges": samples.ranges,
        "result_limits": samples.limits if guards else None,
        "limits": dict(limits),
        "accuracy": accuracy and accuracy._asdict(),
    }


def summarise(data: Mapping[str, Any]) -> list[str]:
    lines = []
    if found := data["accuracy"]:
        line = "accuracy on {samples} samples, with simulated noise: largest error {largest:.2g}, typical {typical:.2g}"
        line += "; the largest output is the same on {same_largest}" * (found["same_largest"] is not None)
        lines.append(line.format_map(found))
    ranges = ", ".join(f"[{low:.12g}, {high:.12g}]" for low, high in data["argument_ranges"])
    run = f"{data['run']} of {data['count']}" if data["run"] < data["count"] else data["count"]
    lines.append(f"samples: {run}, with margins checked on {data['held_out']} held out; arguments in {ranges}")
    names = {"room": "the results' room", "domains": "the fits' domains"}
    for ground, words in (("proved", "proved for all arguments in range"), ("samples", "resting on the samples")):
        kinds = [names[kind] for kind, each in data["limits"].items() if each == ground]
        if kinds := kinds + ["the error"] * (ground == "samples" and bool(found)):
            lines.append(f"{words}: {', '.join(kinds)}")
    if limits := data["result_limits"]:
        lines.append(f"decryption refuses a result beyond {', '.join(f'±{limit:g}' for limit in limits)}")
    return lines

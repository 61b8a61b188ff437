"""The report of one optimisation, as JSON data and as lines for a person. docs/commands.md gives the format."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from heirlog.analysis.costs import Tally
from heirlog.analysis.executions import Count, Executions
from heirlog.ir.core import Module
from heirlog.support.units import byte_size

FORMAT = 1
_BASELINES = {"input": "", "eager": " against a relinearization after every product", "heir": " against HEIR alone"}
_SHOWN_SHIFTS = 24
_ALWAYS_SHOWN = ("products", "relinearizations", "modreduces", "rotations")


def number(count: Count) -> int | float:
    return int(count) if count.denominator == 1 or count > 1 << 53 else float(count)


def counts(tally: Tally) -> dict[str, int | float]:
    return counted(tally.counts)


def counted(ops: Mapping[str, Count]) -> dict[str, int | float]:
    return {key: number(count) for key, count in ops.items()}


def assumptions(module: Module, executions: Executions, trips: int) -> dict[str, Any]:
    loops = [{"line": module.position(op).line, "op": op.name, "trips": trips} for op in executions.assumed_loops]
    branches = [{"line": module.position(op).line, "op": op.name} for op in executions.assumed_branches]
    return {"assumed_trip_counts": loops, "assumed_branches": branches}


def estimate(baseline: str, before: Count, after: Count) -> dict[str, Any]:
    speedup = round(float(before / after), 3) if after else None
    return {"baseline": baseline, "before_us": round(before), "after_us": round(after), "speedup": speedup}


def rotation_keys(shifts: Collection[int], key_bytes: int, unlisted: Sequence[int] = ()) -> dict[str, Any]:
    """`unlisted` are the lines of rotations whose shifts are not known."""
    return {"shifts": sorted(shifts), "bytes": len(shifts) * key_bytes, "unlisted_lines": list(unlisted)}


def _keys_line(keys: Mapping[str, Any]) -> str:
    shifts, unlisted = keys["shifts"], [{"line": line} for line in keys["unlisted_lines"]]
    shown = [*shifts[:_SHOWN_SHIFTS], "..."] if len(shifts) > _SHOWN_SHIFTS else shifts
    known = [f"{len(shifts)} ({byte_size(keys['bytes'])}), for shifts {', '.join(map(str, shown))}"] if shifts else []
    unknown = [f"one for each shift that is not known before the run, at {_lines_of(unlisted)}"] if unlisted else []
    return f"rotation keys: {'; and '.join(known + unknown)}"


def _lines_of(entries: list[dict[str, Any]]) -> str:
    lines = list(dict.fromkeys(str(entry["line"]) for entry in entries))
    shown = [*lines[:8], "..."] if len(lines) > 8 else lines
    return f"{'lines' if len(lines) > 1 else 'line'} {', '.join(shown)}"


def summarise(report: Mapping[str, Any]) -> list[str]:
    before, after = report["before"], report["after"]
    lines = [f"{report['file']}: ciphertext ops executed, before -> after"]
    for key in before:
        if key in _ALWAYS_SHOWN or before[key] != after[key] or (key == "bootstraps" and after[key]):
            lines.append(f"  {key.replace('_', ' '):<17}{before[key]:>7} -> {after[key]}")
    if (time := report["estimate"]) and time["speedup"]:
        against = _BASELINES[time["baseline"]]
        lines.append(
            f"estimated speed-up: {time['speedup']:.2f}x{against}, by the op times of --target {report['target']}"
        )
    if (keys := report.get("rotation_keys")) and (keys["shifts"] or keys["unlisted_lines"]):
        lines.append(_keys_line(keys))
    if report["solver"]:
        better = "is faster" if report["objective"] == "time" else "needs fewer relinearizations"
        proof = "proved optimal: no other" if report["optimal"] else "not proved optimal: perhaps another"
        lines.append(f"place: {proof} placement of relinearizations and modreduces {better}")
    if noise := report["noise"]:
        doubt = "" if noise["complete"] else " (with doubts: see heirlog check)"
        lines.append(f"least {noise['kind']} left: {noise['least_bits']} bits{doubt}")
    if loops := report["assumed_trip_counts"]:
        lines.append(f"the counts assume {loops[0]['trips']} trips at {_lines_of(loops)} (see --assumed-trips)")
    if branches := report["assumed_branches"]:
        lines.append(f"the counts assume each branch is taken half the time at {_lines_of(branches)}")
    return lines

"""What the report and the summary say of each polynomial. docs/polynomials.md lists the keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heirlog.polynomials.arithmetic import Floats
from heirlog.polynomials.composite import Composite
from heirlog.polynomials.planner import Lowering
from heirlog.polynomials.series import Series
from heirlog.support.errors import Position

SECTION = "polynomials"
Record = dict[str, Any]
_PREFIX = "polynomial"
_MAX_LINES, _BINS = 12, 40


def record(position: Position, series: Series, type: str, method: str, lowering: Lowering, secret: bool) -> Record:
    return {
        "line": position.line,
        "column": position.column,
        "type": type,
        "basis": series.basis,
        "domain": series.domain and list(series.domain),
        "method": method,
        "secret": secret,
        "degree": lowering.degree,
        "depth": lowering.depth,
        "products": lowering.products,
        "relinearizations": lowering.relinearizations if secret else 0,
        "max_error": lowering.error,
    }


def curve_size(series: Series | Composite) -> int:
    return 257 + 8 * min(series.degree, 256)


def curve(x: Floats, exact: Floats, errors: Floats) -> dict[str, list[float]]:
    """Points to draw: what was asked for at each, and by how much the program's value is above it."""
    finite = np.isfinite(exact) & np.isfinite(errors)
    columns = {"x": x, "exact": exact, "error": errors}
    return {name: [float(f"{number:.12g}") for number in column[finite]] for name, column in columns.items()}


def histogram(operands: Any) -> dict[str, list[float]]:
    counts, edges = np.histogram(operands[np.isfinite(operands)].astype(np.float64), _BINS)
    return {"edges": edges.tolist(), "counts": counts.tolist()}


def publish(records: Sequence[Record], sections: dict[str, Any], summary: list[str]) -> None:
    """Put `records` in the place of what an earlier pass has said."""
    sections[SECTION] = records = sorted(records, key=lambda each: (each["line"], each["column"]))
    summary[:] = [line for line in summary if not line.startswith(_PREFIX)]
    summary += map(_describe, records[:_MAX_LINES])
    if len(records) > _MAX_LINES:
        summary.append(f"{_PREFIX}s: {len(records) - _MAX_LINES} more, which --report lists")


def title(each: Record) -> str:
    subject = f"{each['function']} of {each['operand']}" if "function" in each else each["basis"]
    domain = " on [{:g}, {:g}]".format(*each["domain"]) if each["domain"] else ""
    return f"line {each['line']}, {subject}{domain}"


def _describe(each: Record) -> str:
    degrees = " then ".join(map(str, each.get("stages", [each["degree"]])))
    counts = f"degree {degrees}, " + ", ".join(
        f"{key} {each[key]}" for key in ("depth", "products", "relinearizations")
    )
    error = "not measured: no domain" if each["max_error"] is None else f"{each['max_error']:.4g}"
    remarks = ("" if each["secret"] else ", on a public value") + ("" if each["lowered"] else ", not lowered yet")
    if "gap" in each:
        error += f", but anywhere between its two results within {each['gap']:.3g} of a tie"
    return f"{_PREFIX} at {title(each)}: {counts} once placed, largest error {error}{remarks}"

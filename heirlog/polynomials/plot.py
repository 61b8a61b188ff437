"""Drawing the polynomials of a report: each function, its fit and the error."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from heirlog.polynomials.records import SECTION, title
from heirlog.support.errors import HeirlogError, Position
from heirlog.support.files import replacing

MAX_ROWS = 12
_UNDATED: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


def draw(report: Mapping[str, Any], path: Path | str) -> None:
    """Write a PNG, SVG or PDF with one row for each distinct polynomial on floats, up to `MAX_ROWS`."""
    path = Path(path)
    format = path.suffix[1:].lower()
    if format not in _UNDATED:
        raise HeirlogError("a plot's name must end in .png, .svg or .pdf", Position(str(path)))
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise HeirlogError("--plot needs matplotlib", help="pip install matplotlib") from None
    records = [each for each in report.get(SECTION, ()) if "curve" in each]
    if not records:
        help = "approximate and lower-poly report those on floats; name approximate in --passes to fit functions"
        raise HeirlogError("there is no polynomial to plot", help=help)

    rows = min(len(records), MAX_ROWS)
    with rc_context({"svg.hashsalt": "heirlog", "text.parse_math": False, "text.usetex": False}):
        figure = Figure(figsize=(11, 3.4 * rows), layout="constrained")
        if len(records) > rows:
            figure.suptitle(f"The first {rows} of {len(records)} polynomials")
        for each, (left, right) in zip(records, figure.subplots(rows, 2, squeeze=False), strict=False):
            x, exact, errors = (each["curve"][key] for key in ("x", "exact", "error"))
            left.plot(x, exact, label=each.get("function", "polynomial"))
            fitted = [value + error for value, error in zip(exact, errors, strict=True)]
            left.plot(x, fitted, "--", label=f"degree {each['degree']}, depth {each['depth']}")
            left.set_title(title(each) + ("" if each["domain"] else ", no stated domain"))
            left.legend()
            for axes in (left, right) if (seen := each.get("samples")) else ():
                behind = axes.twinx()
                behind.stairs(seen["counts"], seen["edges"], fill=True, color="grey", alpha=0.25)
                behind.set(yticks=[], ylabel="how often on the samples")
            right.plot(x, errors, color="tab:red")
            right.axhline(0, color="grey", linewidth=0.5)
            right.set_title("error" if each["max_error"] is None else f"error, at most {each['max_error']:.4g}")
        with replacing(path) as draft:
            figure.savefig(draft, format=format, metadata=_UNDATED[format])

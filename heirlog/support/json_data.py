"""Results and reports as JSON data."""

import math
from typing import Any


def json_data(data: Any) -> Any:
    """`data` in JSON's own types. JSON has no infinity or NaN, so those become strings."""
    if isinstance(data, dict):
        return {key: json_data(item) for key, item in data.items()}
    if hasattr(data, "tolist"):
        return json_data(data.tolist())
    if isinstance(data, list | tuple):
        return list(map(json_data, data))
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data

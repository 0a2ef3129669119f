"""Frame rates and pixel sizes from the numbers and units that files hold."""

import math
from typing import Any

_SECONDS = {"s": 1.0, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
_SECONDS |= dict.fromkeys(("ms", "msec", "millisecond"), 1e-3) | dict.fromkeys(("us", "usec", "microsecond"), 1e-6)
_MICROMETRES = {"um": 1, "micron": 1, "micrometer": 1, "nm": 1e-3, "nanometer": 1e-3, "mm": 1e3, "millimeter": 1e3}
_MICROMETRES |= {"cm": 1e4, "centimeter": 1e4, "m": 1e6, "meter": 1e6, "å": 1e-4, "angstrom": 1e-4}


def positive(value: Any) -> float | None:
    """The value without the dust of unit conversions, or None for the zeros and blanks that mean 'not set'."""
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return float(f"{number:.12g}") if 0 < number < math.inf else None


def seconds_in(unit: Any) -> float:
    """How many seconds a unit is; NaN if it is unknown."""
    return _scale(unit, _SECONDS)


def rate_of(interval: Any, unit: Any = "s") -> float | None:
    """Frames per second from the time between frames."""
    return positive(1 / float(interval) / seconds_in(unit)) if positive(interval) else None


def pixel_size_of(height: Any, width: Any, unit: Any = "um") -> tuple[float, float] | None:
    """A pixel's height and width in micrometres."""
    y, x = (positive(size) and positive(float(size) * _scale(unit, _MICROMETRES)) for size in (height, width))
    return (y, x) if y and x else None


def _scale(unit: Any, table: dict[str, float]) -> float:
    # ImageJ writes the micro sign as an escape.
    name = str(unit).strip().casefold().replace("\\u00b5", "u").replace("μ", "u").replace("metre", "meter")
    return table.get(name) or table.get(name.removesuffix("s"), math.nan)

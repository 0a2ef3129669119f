"""Pictures for the page, as PNG and SVG. A plotting library would take longer to import than the whole report."""

from base64 import b64encode
from dataclasses import dataclass, field

import numpy as np
from imagecodecs import png_encode

GREYS = ("#000000", "#ffffff")
BLUE_TO_RED = ("#14418b", "#6da7dc", "#ffffff", "#f0936c", "#a3122a")
HEAT = ("#ffffff", "#e4e7ec", "#fbd98a", "#ef7c3a", "#b0183d", "#3c0d4f")
MISSING = (170, 200, 170)
LONGEST_SIDE = 1024


@dataclass(frozen=True)
class Picture:
    """An image with its colour scale."""

    source: str
    low: str
    high: str
    colours: str


def picture(image: np.ndarray, low: float, high: float, colours: tuple[str, ...]) -> Picture:
    """A (y, x) image, coloured from `low` to `high`. A large one skips pixels, since averaging would hide noise."""
    step = -(-max(image.shape) // LONGEST_SIDE)
    image = image[::step, ::step].astype(float)
    anchors = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    ramp = [np.interp(np.linspace(0, len(colours) - 1, 255), range(len(colours)), channel) for channel in anchors.T]
    palette = np.vstack([np.transpose(ramp), MISSING]).round().astype(np.uint8)
    shade = np.where(np.isfinite(image), np.clip((image - low) / (high - low or 1), 0, 1) * 254, 255)
    encoded = b64encode(png_encode(palette[shade.round().astype(int)], level=1)).decode()
    return Picture(f"data:image/png;base64,{encoded}", number(low), number(high), ", ".join(colours))


def number(value: float) -> str:
    """Three significant digits, or a whole number."""
    return (f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:z.3g}").replace("-", "−")


def limits(values: np.ndarray, tail: float = 0.0) -> tuple[float, float]:
    """The range of the finite values without the share `tail` at each end; never empty."""
    finite = values[np.isfinite(values)]
    low, high = (
        np.quantile(finite[:: 1 + len(finite) // 100_000] if tail else finite, [tail, 1 - tail])
        if len(finite)
        else (0, 0)
    )
    return (float(low), float(high)) if high > low else (float(low) - (abs(low) or 1), float(high) + (abs(high) or 1))


@dataclass
class Plot:
    """A pair of axes and the SVG paths on them, which the template draws."""

    width: int
    height: int
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    x_label: str = ""
    y_label: str = ""
    paths: list[tuple[str, str]] = field(default_factory=list)
    """Each path's style and its outline."""
    x_marks: list[tuple[float, str]] | None = None
    """Positions and labels, where the axis is not linear."""

    top, right, bottom = 6, 12, 32

    @property
    def left(self) -> int:
        return 60 if self.y_label else 44

    def x(self, values: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(values, self.x_range, (self.left, self.width - self.right)))

    def y(self, values: np.ndarray | float) -> np.ndarray:
        return np.asarray(np.interp(values, self.y_range, (self.height - self.bottom, self.top)))

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        marks = self.x_marks or _round_numbers(*self.x_range, self.width / 45)
        return [(round(float(self.x(at)), 1), label) for at, label in marks]

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return [(round(float(self.y(at)), 1), label) for at, label in _round_numbers(*self.y_range, self.height / 28)]

    def line(self, style: str, x: np.ndarray, y: np.ndarray) -> None:
        """Where several points fall on one pixel, the lowest and the highest are drawn, so that no spike is lost."""
        if len(x) > 2 * self.width:
            starts = np.linspace(0, len(x), self.width, endpoint=False).astype(int)
            x, y = x[starts].repeat(2), np.c_[np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)].ravel()
        self.paths.append((style, "M" + " ".join(self._points(x, y))))

    def dots(self, style: str, x: np.ndarray, y: np.ndarray) -> None:
        self.paths.append((style, "".join(f"M{point}h0" for point in self._points(x, y))))

    def band(self, style: str, start: float, stop: float) -> None:
        """The whole height between two positions."""
        left, right = self.x(np.array([start, stop]))
        self.paths.append((style, f"M{left:.1f},{self.top}H{right:.1f}V{self.height - self.bottom}H{left:.1f}Z"))

    def _points(self, x: np.ndarray, y: np.ndarray) -> list[str]:
        return [f"{a:.1f},{b:.1f}" for a, b in zip(self.x(x).tolist(), self.y(y).tolist(), strict=True)]


def _round_numbers(low: float, high: float, most: float) -> list[tuple[float, str]]:
    least = (high - low) / most
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** np.floor(np.log10(least))) >= least)
    values = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step
    return [(value, f"{value:z.6g}".replace("-", "−")) for value in values]

"""`voltsieve info`."""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voltsieve.cli.inputs import WHOLE, InputOptions

if TYPE_CHECKING:
    from voltsieve.movie import Movie


def info(*input: Path, json: bool = False, choice: InputOptions = WHOLE) -> None:
    """Show a movie's size, frame rate and noise.

    Parameters
    ----------
    input
        The movie: a file, a folder, or its parts in order.
    json
        Print JSON.
    """
    from voltsieve.io.formats import find_format

    movie = choice.open(*input)
    format = find_format(movie.metadata.sources[0])
    facts = {
        **dict(zip(("frames", "height", "width"), movie.shape, strict=True)),
        "dtype": str(movie.dtype),
        "rate": movie.rate,
        "pixel_size": movie.pixel_size,
        "format": format.name if format else "raw binary",
        "files": len(movie.metadata.sources),
        "bytes": movie.nbytes,
        "noise": _measure(movie) if len(movie) > 1 else None,
    }
    print(dumps(facts) if json else _for_people(facts))


def _measure(movie: "Movie") -> dict[str, float | None]:
    import numpy as np

    from voltsieve.analysis.noise import measure_noise

    noise = measure_noise(movie)
    live = noise.sigma > 0
    figures = {
        "sigma": np.median(noise.sigma[live]) if live.any() else 0,
        "mean": np.median(noise.mean[live] if live.any() else noise.mean),
        "gain": noise.gain,
        "intercept": noise.intercept,
        "correlation_x": noise.along_x[0],
        "correlation_y": noise.along_y[0],
        "row_share": noise.row_share,
        "column_share": noise.column_share,
    }
    return {name: float(f"{value:.6g}") if np.isfinite(value) else None for name, value in figures.items()}


def _for_people(facts: dict[str, Any]) -> str:
    rate, size, noise = facts["rate"], facts["pixel_size"], facts["noise"]
    lines = {
        "Format": facts["format"] + (f", {facts['files']:,} files" if facts["files"] > 1 else ""),
        "Frames": f"{facts['frames']:,}" + (f" ({facts['frames'] / rate:,.5g} s)" if rate else ""),
        "Frame": f"{facts['height']} high, {facts['width']} wide",
        "Pixels": f"{facts['dtype']}, {facts['bytes'] / 1e6:,.1f} MB",
        "Rate": f"{rate:g} frames/s" if rate else "not in the file; give it with --rate",
        "Pixel size": f"{size[0]:g} x {size[1]:g} um" if size else "not in the file",
        "Noise": "cannot be measured: it takes two frames, with finite values",
    }
    if noise and None not in noise.values():
        lines["Noise"] = f"{noise['sigma']:.4g} (s.d.) at a brightness of {noise['mean']:.5g}, medians over the pixels"
        sign = "-" if noise["intercept"] < 0 else "+"
        lines["Variance"] = f"{noise['gain']:.4g} x brightness {sign} {abs(noise['intercept']):.5g}"
        lines["Correlation"] = (
            f"{noise['correlation_x']:.2f} along x, {noise['correlation_y']:.2f} along y, at one pixel"
        )
        lines["Line noise"] = (
            f"{noise['row_share']:.0%} of the variance in rows, {noise['column_share']:.0%} in columns"
        )
    return "\n".join(f"{name:12} {text}" for name, text in lines.items())

"""One figure that sets raw, denoised and true movies side by side."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from voltsieve.analysis.spikes import TOUCHING_PIXELS
from voltsieve.analysis.traces import extract_traces
from voltsieve.analysis.truth import Truth
from voltsieve.io.atomic import atomic_path
from voltsieve.movie import Movie

COLOURS = {"Raw": "#8b94a1", "Denoised": "#0b5fc4", "Truth": "#1c2430"}
SHOWN_FRAMES, BASELINE_FRAMES = 600, 30


def draw_comparison(path: Path, raw: Movie, denoised: Movie, truth: Truth, captions: Mapping[str, str]) -> None:
    """Write a PNG of one spike's frame, and of the traces of two spiking cells and a silent one.

    The truth must hold cells and spikes. `captions` go under the titles 'Raw', 'Denoised' and 'Truth'.
    """
    assert truth.rois and truth.spikes
    movies = dict(zip(COLOURS, (raw, denoised, truth.clean), strict=True))
    traces = {name: extract_traces(movie, truth.rois) for name, movie in movies.items()}
    cells = _telling_cells(truth, traces["Truth"])
    spikes = truth.spikes[cells[0]]
    frame = int(spikes[np.abs(np.diff(traces["Truth"][cells[0]], prepend=0)[spikes] * (spikes > 0)).argmax()])
    start = int(np.clip(frame - SHOWN_FRAMES // 2, 0, max(0, len(raw) - SHOWN_FRAMES)))
    shown = np.arange(len(raw))[start : start + SHOWN_FRAMES]
    nearby = slice(max(0, frame - BASELINE_FRAMES), frame + BASELINE_FRAMES)
    changes = {name: movie[frame] - np.median(movie[nearby], axis=0) for name, movie in movies.items()}
    span = 1.1 * np.abs(changes["Truth"]).max()
    spacing = 1.15 * np.ptp(traces["Raw"][cells][:, shown], axis=1).max()

    figure = Figure(figsize=(12, 5.6), dpi=110, layout="constrained")
    for (name, colour), (top, bottom) in zip(COLOURS.items(), figure.subplots(2, 3, sharey="row").T, strict=True):
        image = top.imshow(changes[name], cmap="RdBu_r", vmin=-span, vmax=span, interpolation="nearest")
        top.set_title(name, color=colour, fontweight="bold", loc="left")
        top.set_title(captions.get(name, ""), fontsize=9, loc="right")
        top.set(xticks=[], yticks=[])
        for row, cell in enumerate(cells):
            y, x = truth.rois.points(cell).mean(0)
            top.text(x, y, str(row + 1), ha="center", va="center", fontweight="bold")
            level = np.median(traces["Truth"][cell, shown]) + row * spacing
            bottom.plot(shown / (raw.rate or 1), traces[name][cell, shown] - level, color=colour, linewidth=0.7)
        bottom.axvline(frame / (raw.rate or 1), color="#ffd23f", alpha=0.5, linewidth=4, zorder=0)
        labels = [f"cell {row + 1}" + "\n(silent)" * (not len(truth.spikes[cell])) for row, cell in enumerate(cells)]
        bottom.set_yticks(-spacing * np.arange(len(cells)), labels)
        bottom.set_xlabel("time (s)" if raw.rate else "frame")
        bottom.tick_params(left=False)
        bottom.spines[["left", "top", "right"]].set_visible(False)
    figure.colorbar(image, ax=top, shrink=0.7, label="change (counts)")
    with atomic_path(path) as partial:
        figure.savefig(partial)


def _telling_cells(truth: Truth, clean: np.ndarray) -> list[int]:
    """A spiking cell, if possible one that touches a silent cell; the faintest other; and that silent cell."""
    assert truth.rois and truth.spikes
    active = sorted((cell for cell, frames in enumerate(truth.spikes) if len(frames)), key=lambda c: np.ptp(clean[c]))
    touching = truth.rois.neighbours(TOUCHING_PIXELS)
    pairs = [[cell, other] for cell in active for other in touching[cell] if other not in active]
    first, *silent = pairs[-1] if pairs else active[-1:]
    return [first, *[cell for cell in active if cell != first][:1], *silent]

"""Movies that are sums of a few images times their time courses, patch by patch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from voltsieve.movie import Metadata, Movie

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Patch:
    """One term of a movie, over a box of frames, rows and columns. Overlapping patches add up.

    `arrays()` gives `courses` (t, k) and `images` (k, y, x), float32, whose product is the term. It may also give:

    - `origins` (t, 2) integers: the images are then larger than the box, and each frame shows the part of
      their sum that starts at that row and column, as when the sample moves.
    - `spot_places` (n,) ascending flat indices into the box, and `spot_values` (n,), which are added there.
    - `weights` (y, x), which multiply all of the above.
    - `tolerance`, the rms error that storing the patch may add, in the movie's units.
    """

    box: tuple[range, range, range]
    arrays: Callable[[], Arrays]


class FactorMovie(Movie):
    """A lazy float32 movie that is the sum of its patches."""

    cheap_crops = True
    efficient_read = 64

    def __init__(self, shape: tuple[int, ...], patches: Sequence[Patch], metadata: Metadata | None = None) -> None:
        super().__init__(shape, np.float32, metadata)
        self.patches = list(patches)
        self._bounds = np.array([[(span.start, span.stop) for span in patch.box] for patch in patches]).reshape(
            -1, 3, 2
        )

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        wanted = np.array([(start, stop), (rows.start, rows.stop), (columns.start, columns.stop)])
        frames = np.zeros(wanted[:, 1] - wanted[:, 0], np.float32)
        low, high = np.maximum(self._bounds[..., 0], wanted[:, 0]), np.minimum(self._bounds[..., 1], wanted[:, 1])
        for index in np.flatnonzero((low < high).all(1)):
            patch, corner = self.patches[index], self._bounds[index, :, 0]
            inside = map(slice, low[index] - corner, high[index] - corner)
            target = tuple(map(slice, low[index] - wanted[:, 0], high[index] - wanted[:, 0]))
            _add(frames[target], patch.arrays(), tuple(map(len, patch.box)), *inside)
        return frames


def join_in_time(parts: Sequence[FactorMovie], metadata: Metadata) -> FactorMovie:
    """The movies one after another."""
    patches, start = [], 0
    for part in parts:
        for patch in part.patches:
            frames, rows, columns = patch.box
            patches.append(Patch((range(start + frames.start, start + frames.stop), rows, columns), patch.arrays))
        start += len(part)
    return FactorMovie((start, *parts[0].shape[1:]), patches, metadata)


def _add(target: np.ndarray, arrays: Arrays, shape: tuple[int, ...], time: slice, rows: slice, columns: slice) -> None:
    """Add to `target` a part of the patch of `shape` that `arrays` describes."""
    if len(arrays["images"]):
        frames = _low_rank(arrays, time, rows, columns)
        if "weights" in arrays:
            frames *= arrays["weights"][rows, columns]
        target += frames
    if "spot_places" in arrays:
        pixels = shape[1] * shape[2]
        spots = slice(*np.searchsorted(arrays["spot_places"], [time.start * pixels, time.stop * pixels]))
        t, y, x = np.unravel_index(arrays["spot_places"][spots], shape)
        values = arrays["spot_values"][spots] * (arrays["weights"][y, x] if "weights" in arrays else 1)
        shown = (y >= rows.start) & (y < rows.stop) & (x >= columns.start) & (x < columns.stop)
        target[t[shown] - time.start, y[shown] - rows.start, x[shown] - columns.start] += values[shown]


def _low_rank(arrays: Arrays, time: slice, rows: slice, columns: slice) -> np.ndarray:
    courses, height, width = arrays["courses"][time], rows.stop - rows.start, columns.stop - columns.start
    if "origins" not in arrays:
        return _product(courses, arrays["images"][:, rows, columns])
    frames, origins = np.empty((len(courses), height, width), np.float32), arrays["origins"][time]
    for origin in np.unique(origins, axis=0):
        top, left, chosen = origin[0] + rows.start, origin[1] + columns.start, (origins == origin).all(1)
        frames[chosen] = _product(courses[chosen], arrays["images"][:, top : top + height, left : left + width])
    return frames


def _product(courses: np.ndarray, images: np.ndarray) -> np.ndarray:
    # For a single frame, BLAS gains nothing, and its threads keep spinning while a viewer wants to draw.
    return np.einsum("tk,kyx->tyx", courses, images) if len(courses) == 1 else np.tensordot(courses, images, 1)

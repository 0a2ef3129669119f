"""Bounded samples of long movies: stretches of consecutive frames, binned in space."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from voltsieve.movie import Movie

# Small enough to stay in the processor's cache between reading and binning.
PIECE_PIXELS = 1 << 19


class Excerpt(Movie):
    """About `frames` frames of a movie, as stretches of `stretch` frames that are spread evenly over it.

    A movie that is no longer than that is kept whole, and its stretches may be up to half as long again.
    """

    def __init__(self, movie: Movie, frames: int, stretch: int) -> None:
        count = max(1, round(min(frames, len(movie)) / stretch))
        if len(movie) <= max(frames, count * stretch):
            self.frames = np.arange(len(movie))
        else:
            starts = np.linspace(0, len(movie) - stretch, count).astype(int)
            self.frames = (starts[:, None] + np.arange(stretch)).ravel()
        super().__init__((len(self.frames), *movie.shape[1:]), movie.dtype, movie.metadata)
        edges = np.linspace(0, len(self), count + 1).astype(int)
        self.stretches = [range(start, stop) for start, stop in pairwise(edges.tolist())]
        self._movie, self.cheap_crops = movie, movie.cheap_crops

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        frames = self.frames[start:stop]
        runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
        parts = [self._movie.read(run[0], run[-1] + 1, rows, columns) for run in runs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def pieces(stretch: range, movie: Movie) -> Iterator[tuple[int, int]]:
    """The start and stop of each small piece in which to read a stretch of frames."""
    step = max(4, PIECE_PIXELS // (movie.shape[1] * movie.shape[2]))
    return ((at, min(at + step, stretch.stop)) for at in stretch[::step])


def bin_size(shape: tuple[int, ...], least: int, most_bins: int) -> int:
    """The side of the squares that cut frames of `shape` into at most `most_bins`."""
    return max(least, math.ceil(math.sqrt(math.prod(shape) / most_bins)))


def sum_groups(array: np.ndarray, size: int, axis: int) -> np.ndarray:
    """The float32 sums of each `size` neighbours along an axis. The last group may be smaller."""
    moved = array.swapaxes(0, axis)
    total = moved[::size].astype(np.float32)
    for offset in range(1, size):
        part = moved[offset::size]
        total[: len(part)] += part
    return total.swapaxes(0, axis)


def bin_frames(frames: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The float32 sums over rectangles of (..., y, x) frames."""
    return sum_groups(sum_groups(frames, rows, -2), columns, -1)


def brief_part(frames: np.ndarray, reach: int = 7) -> np.ndarray:
    """A short (t, ...) stretch without its running mean, which leaves spikes, steep edges and noise."""
    return (_high_pass(len(frames), reach) @ frames.reshape(len(frames), -1)).reshape(frames.shape)


@lru_cache(8)
def _high_pass(frames: int, reach: int) -> np.ndarray:
    time = np.arange(frames)
    # The window shrinks evenly at the ends, so that a slope leaves nothing.
    near = np.abs(time[:, None] - time) <= np.minimum(reach, np.minimum(time, time[::-1]))[:, None]
    return (np.eye(frames) - near / near.sum(1, keepdims=True)).astype(np.float32)

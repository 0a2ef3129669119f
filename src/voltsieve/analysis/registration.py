"""Holding a denoised movie still."""

import numpy as np
import torch

from voltsieve.analysis import motion
from voltsieve.engine.executor import Executor, single_threaded_torch
from voltsieve.errors import VoltsieveError
from voltsieve.movie import Movie

SMALLEST_SIDE = 16
_SAMPLE_PIXELS, _CHUNK_PIXELS = 4_000_000, 1_000_000


class RegisteredMovie(Movie):
    """A lazy float32 movie with the sample's rigid motion undone. Edge pixels fill what moved out of view."""

    def __init__(self, movie: Movie, shifts: np.ndarray) -> None:
        super().__init__(movie.shape, np.float32, movie.metadata)
        self._movie = movie
        self.shifts = shifts
        """(t, 2): how many rows down and columns to the right the sample lay from its median place."""

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        frames = torch.tensor(self._movie.read(start, stop), dtype=torch.float32)
        return motion.translate(frames, -torch.from_numpy(self.shifts[start:stop])).numpy()[:, rows, columns]


def check_registrable(movie: Movie) -> None:
    if min(movie.shape[1:]) < SMALLEST_SIDE:
        raise VoltsieveError(f"Registration needs frames of {SMALLEST_SIDE} pixels a side or more. Leave it out.")


def register(movie: Movie, executor: Executor) -> RegisteredMovie:
    """Measure the shifts, of up to a quarter of the frame, in a movie that has little noise."""
    check_registrable(movie)
    pixels = movie.shape[1] * movie.shape[2]
    picks = np.linspace(0, len(movie) - 1, min(len(movie), 96, max(4, _SAMPLE_PIXELS // pixels))).astype(int)
    sample = _prepared(movie[picks])
    # The tracker expects noise of unit variance, and averages frames unless the picture is far above it.
    scale = 1e4 / (float(sample.std()) or 1)
    step = max(1, _CHUNK_PIXELS // pixels)

    def measure(start: int) -> torch.Tensor:
        return tracker.precisely(_prepared(movie.read(start, start + step)) * scale)

    with single_threaded_torch():
        tracker = motion.Tracker(sample * scale, min(movie.shape[1:]) // 4)
        starts = range(0, len(movie), step)
        shifts = torch.cat(list(executor.map(measure, starts, label="Registering", bytes_each=64 * step * pixels)))
    return RegisteredMovie(movie, (shifts - shifts.median(0).values).numpy())


def _prepared(frames: np.ndarray) -> torch.Tensor:
    """Frames with a mean of zero, which missing pixels take."""
    values = torch.tensor(frames, dtype=torch.float32).nan_to_num_(torch.nan, torch.nan, torch.nan)
    return values.sub_(values.nanmean((1, 2), keepdim=True)).nan_to_num_(0)

"""One pass over a bounded sample of a raw movie and its denoised version, which the checks and the page rest on.

Pixels are summed into bins, with even and odd rows kept apart. The two halves hold the same signal and
different noise, so what is found in one can be measured in the other without the bias of having been picked.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from voltsieve.analysis.excerpt import Excerpt, bin_frames, bin_size, brief_part, pieces, sum_groups
from voltsieve.analysis.traces import divide
from voltsieve.engine.executor import Executor
from voltsieve.engine.scratch import Arrays
from voltsieve.movie import Movie

STRETCH = 256
MOST_SAMPLES, FEWEST_FRAMES, MOST_FRAMES = 200_000_000, 2 * STRETCH, 64 * STRETCH
MOST_BINS = 8192
# Single pixels are examined in this many frames of each stretch, or in more if there are fewer pixels.
MOST_PIXELS, PIXEL_FRAMES = 16_384, 40
# The bins and the frames that are summed in the search for lasting signal; faint signal is wide or slow.
SCALES = {"fine": (1, 1), "wide": (4, 1), "slow": (2, 8)}


@dataclass(frozen=True)
class Survey:
    """Sums over the sample. Maps of bins are (y, x), in the order (raw, residual) where there are two."""

    sample: Excerpt
    size: int
    """The side of a bin, in pixels."""
    counts: np.ndarray
    """The pixels in each (half, y, x) bin."""
    unit: float
    """Pixel values were divided by this, to keep their powers within the range of float32."""
    sums: Arrays
    offsets: np.ndarray
    """The mean residual of each (stretch, y, x) bin, per pixel, in the movie's units."""
    loaders: list[Callable[[], Arrays]]
    """For each stretch, the (t, half, y, x) bins of 'raw' and 'denoised', and the 'level' that was taken off both."""

    def persistence(self, scale: str) -> np.ndarray:
        """The correlation of each value with the next at one of the `SCALES`, in deviations of that of noise."""
        correlation = divide(self.sums[f"{scale}_lagged"], self.sums[f"{scale}_squares"], 0)
        return np.arctanh(correlation.clip(-0.999, 0.999)) * np.sqrt(max(len(self.sample) // SCALES[scale][1] - 8, 0))

    def burstiness(self, name: str) -> np.ndarray:
        """How far each window's brief changes are from Gaussian noise, in deviations; the windows are 2×2 bins."""
        frames = len(self.sample)
        noise = self.sums[f"{name}_sizes"] / frames * np.sqrt(np.pi / 2)
        skew = divide(np.abs(self.sums[f"{name}_cubes"]), noise**3 * np.sqrt(6 * frames), 0)
        return np.maximum(skew, divide(self.sums[f"{name}_peak"], noise, 0) - 1.5)


def take_survey(raw: Movie, denoised: Movie, unit: float, executor: Executor) -> Survey:
    """Survey two movies of one shape, whose noise is of the order of `unit`."""
    height, width = raw.shape[1:]
    frames = min(max(MOST_SAMPLES // (height * width), FEWEST_FRAMES), MOST_FRAMES)
    samples = Excerpt(raw, frames, STRETCH), Excerpt(denoised, frames, STRETCH)
    size = bin_size((height, width), 4 if min(height, width) >= 32 else 2, MOST_BINS)
    # A small budget gets larger bins rather than a refusal, since the movie is already denoised.
    size = bin_size((height, width), size, max(64, executor.working_memory // (96 * STRETCH)))
    size += size % 2
    counts = split_bins(np.ones((1, height, width), np.float32), size)[0]
    sums: Arrays = {}
    offsets, loaders = [], []
    work, stretches = partial(_survey_stretch, *samples, size, unit), samples[0].stretches
    need = min(executor.working_memory, 32 * STRETCH * counts.size + 64 * height * width)
    for part, offset, bins in executor.map(work, stretches, label="Checking", bytes_each=need):
        for name, value in part.items():
            combine = np.maximum if name.endswith("_peak") else np.add
            sums[name] = combine(sums[name], value) if name in sums else value.astype(float)
        offsets.append(offset * unit / counts.sum(0))
        loaders.append(executor.scratch.keep(bins))
    return Survey(samples[0], size, counts, unit, sums, np.array(offsets), loaders)


def split_bins(frames: np.ndarray, size: int) -> np.ndarray:
    """The (t, half, y, x) bins of the even and of the odd rows. A frame of one row is both halves."""
    pairs = frames[:, : frames.shape[1] // 2 * 2] if frames.shape[1] > 1 else frames.repeat(2, axis=1)
    return bin_frames(pairs.reshape(len(frames), -1, 2, frames.shape[2]).swapaxes(1, 2), size // 2, size)


def _survey_stretch(
    raw: Movie, denoised: Movie, size: int, unit: float, stretch: range
) -> tuple[Arrays, np.ndarray, Arrays]:
    with np.errstate(invalid="ignore", over="ignore"):
        before, after = (
            np.concatenate([split_bins(movie.read(*piece), size) / np.float32(unit) for piece in pieces(stretch, raw)])
            for movie in (raw, denoised)
        )
        level, level_after = before.mean(0, dtype=float), after.mean(0, dtype=float)
        sums = _pixel_sums(raw, denoised, unit, stretch)
    present = np.isfinite(level).all(0)
    usable = present & np.isfinite(level_after).all(0)
    sums |= {"present": present, "spoilt": present & ~usable, "level": np.where(present, level, 0).sum(0)}
    for array in (before, after, level, level_after):
        array[..., ~usable] = 0
    before -= level.astype(np.float32)
    after -= level.astype(np.float32)
    offset = (level - level_after).astype(np.float32)
    residual = before - after
    residual -= offset

    fine = [movie[:, 0] + movie[:, 1] for movie in (before, residual)]
    for scale, (side, frames) in SCALES.items():
        whole = max(len(stretch) // frames, 1) * frames
        movies = fine if side == 1 else [bin_frames(sum_groups(m[:whole], frames, 0), side, side) for m in fine]
        squares = np.array([_dot(movie, movie) for movie in movies])
        # Taking the mean off a stretch of noise lowers this sum by one variance.
        lagged = np.array([_dot(movie[1:], movie[:-1]) for movie in movies]) + squares / len(movies[0])
        sums |= {f"{scale}_squares": squares, f"{scale}_lagged": lagged}

    brief = brief_part(before[:, 0])
    for name, bins in (("small", brief), ("large", bin_frames(brief, 2, 2)), ("left", brief_part(residual[:, 0]))):
        windows = sum_windows(bins)
        sizes = np.abs(windows)
        sums |= {f"{name}_sizes": sizes.sum(0), f"{name}_peak": sizes.max(0)}
        # The noise of few photons is skewed too, but in each bin by itself.
        alone = sum_windows(_dot(np.square(bins), bins)[None])[0] * (windows.shape != bins.shape)
        sums[f"{name}_cubes"] = _dot(np.square(sizes, out=sizes), windows) - alone
    return sums, offset.sum(0), {"raw": before, "denoised": after, "level": level}


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("tyx,tyx->yx", first, second)


def sum_windows(bins: np.ndarray) -> np.ndarray:
    """The sums of all squares of 2×2 neighbours in (t, y, x) bins."""
    rows = bins[:, 1:] + bins[:, :-1] if bins.shape[1] > 1 else bins
    return rows[..., 1:] + rows[..., :-1] if bins.shape[2] > 1 else rows


def examined_pixels(frames: np.ndarray) -> np.ndarray:
    """The even grid of pixels, in (..., y, x) frames, that is examined one by one."""
    step = bin_size(frames.shape[-2:], 1, MOST_PIXELS)
    return frames[..., ::step, ::step]


def _pixel_sums(raw: Movie, denoised: Movie, unit: float, stretch: range) -> Arrays:
    """Sums for single pixels, over the first frames of a stretch."""
    first = stretch[: max(PIXEL_FRAMES, PIXEL_FRAMES * MOST_PIXELS // (raw.shape[1] * raw.shape[2]))]
    before, after = (
        np.concatenate([examined_pixels(movie.read(*piece)) / np.float32(unit) for piece in pieces(first, raw)])
        for movie in (raw, denoised)
    )
    residual = before - after
    usable = np.isfinite(residual).all(0)
    steps, steps_after = np.diff(before, axis=0), np.diff(after, axis=0)
    sums = {
        "pixel_pairs": np.float32(len(steps)),
        "pixel_removed": (_dot(steps, steps) - _dot(steps_after, steps_after)) / 2,
        "pixel_total": (residual[1:].sum(0) + residual[:-1].sum(0)) / 2,
        "pixel_squares": _dot(residual[1:], residual[1:]),
        "pixel_lagged": _dot(residual[1:], residual[:-1]),
    }
    return {name: np.where(usable, value, 0) for name, value in sums.items()}

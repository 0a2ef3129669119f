"""One box of the movie, loaded and brought to a standard form: still, zero in the mean, with unit noise."""

from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F

from voltsieve.analysis import motion
from voltsieve.analysis.filters import blur, pool
from voltsieve.analysis.noise import NoiseModel, estimate_noise, pair_starts
from voltsieve.methods.sieve.images import ImageDenoiser
from voltsieve.methods.sieve.whitening import line_variances
from voltsieve.movie import Movie

# Frames handled at a time, so that they stay in the processor's cache between steps.
_CHUNK_PIXELS = 250_000
LARGEST_SHIFT = 16


@dataclass
class Tile:
    """Images are (y, x) on a canvas that moves with the sample, and is larger than the box if it does move."""

    frames: torch.Tensor
    """(t, y, x): (movie - mean) * precision."""
    noise: NoiseModel
    precision: torch.Tensor
    """One over the deviation of each pixel's own noise; zero where the pixel is constant or always missing."""
    mean: torch.Tensor
    clean_mean: torch.Tensor
    missing: torch.Tensor | None
    """(t, y, x), true where the camera saw nothing; None if that is nowhere."""
    origins: torch.Tensor | None
    """(t, 2): where on the canvas each frame of the box starts; None if the sample is still."""
    loudness: torch.Tensor = field(init=False)
    """(t,): the noise of each frame, where it is above the average of 1."""

    def __post_init__(self) -> None:
        self.loudness = _loudness(self.frames, self.precision)


def largest_shift(shape: tuple[int, ...]) -> int:
    return min(LARGEST_SHIFT, min(shape[1:]) // 4)


def chunk_length(frames: torch.Tensor) -> int:
    return max(1, _CHUNK_PIXELS // frames[0].numel())


def load_tile(movie: Movie, spans: tuple[range, range, range], device: torch.device) -> Tile:
    frames = _read(movie, spans, device)
    tile = _standardise(frames, None)
    sample = tile.frames[:: max(1, len(frames) // 256)]
    if not motion.is_moving(sample, _without_holes(tile), tile.precision):
        return tile
    origins = _find_origins(tile)
    del tile, frames, sample
    return _standardise(_read(movie, spans, device, origins), origins)


def _read(
    movie: Movie, spans: tuple[range, range, range], device: torch.device, origins: torch.Tensor | None = None
) -> torch.Tensor:
    """The box as float32. With `origins`, each frame is placed there on a larger canvas of NaN."""
    time, rows, columns = spans
    extra = [0, 0] if origins is None else origins.amax(0).tolist()
    shape = len(time), len(rows) + extra[0], len(columns) + extra[1]
    # numpy asks the system for huge pages, which makes the first touch of so much memory far cheaper.
    frames = torch.from_numpy(np.empty(shape, np.float32))
    step = 16 * chunk_length(frames)
    for at in range(0, len(time), step):
        part, target = time[at : at + step], frames[at : at + step].numpy()
        raw = movie.read(part.start, part.stop, slice(rows.start, rows.stop), slice(columns.start, columns.stop))
        if origins is None:
            target[:] = raw
        else:
            target[:] = np.nan
            for canvas, frame, (top, left) in zip(target, raw, origins[at : at + step].tolist(), strict=True):
                canvas[top : top + len(rows), left : left + len(columns)] = frame
    return frames.to(device)


def _standardise(frames: torch.Tensor, origins: torch.Tensor | None) -> Tile:
    """Turns `frames` into the tile's, in place."""
    starts = torch.from_numpy(pair_starts(len(frames), frames[0].numel()))
    noise = estimate_noise(frames[starts], frames[starts + 1])
    chunks = frames.split(chunk_length(frames))
    mean, counts, missing = frames.mean(0), torch.full_like(frames[0], len(frames)), None
    if not mean.isfinite().all():
        missing = torch.empty_like(frames, dtype=torch.bool)
        for chunk, absent in zip(chunks, missing.split(len(chunks[0])), strict=True):
            torch.logical_not(chunk.isfinite(), out=absent)
            chunk.masked_fill_(absent, 0)
            counts -= absent.sum(0)
        mean = frames.sum(0) / counts.clamp(min=1)
    precision = _precision(frames, missing, noise)
    for index, chunk in enumerate(chunks):
        chunk.sub_(mean).mul_(precision)
        if missing is not None:
            _fill_gaps(chunk, missing[index * len(chunks[0]) :][: len(chunk)], precision > 0)
    clean_mean = ImageDenoiser(noise, precision).mean(mean, counts)
    return Tile(frames, noise, precision, mean, clean_mean, missing, origins)


def _precision(frames: torch.Tensor, missing: torch.Tensor | None, noise: NoiseModel) -> torch.Tensor:
    total = noise.sigma.astype(np.float64)
    sigma = np.sqrt(np.maximum(total**2 - sum(line_variances(noise).values()), 0.05 * total**2))
    typical = np.median(sigma[sigma > 0]) if sigma.any() else 0.0
    # A pixel that counts a photon now and then has too few for its own level to be trusted.
    sigma = torch.from_numpy(np.maximum(sigma, 0.25 * typical * (sigma > 0)).astype(np.float32)).to(frames.device)
    quiet = sigma == 0
    if quiet.any():
        # The noise was measured on a sample of the frames. These pixels may change in the others.
        low, high = torch.full_like(sigma, torch.inf), torch.full_like(sigma, -torch.inf)
        step = chunk_length(frames)
        for at in range(0, len(frames), step):
            chunk, absent = frames[at : at + step], None if missing is None else missing[at : at + step]
            low = torch.minimum(low, (chunk if absent is None else chunk.masked_fill(absent, torch.inf)).amin(0))
            high = torch.maximum(high, (chunk if absent is None else chunk.masked_fill(absent, -torch.inf)).amax(0))
        sigma = torch.where(quiet & (high > low), typical or (high - low).max() / 100, sigma)
    return torch.where(sigma > 0, 1 / sigma, 0)


def _fill_gaps(chunk: torch.Tensor, absent: torch.Tensor, live: torch.Tensor) -> None:
    """Give missing pixels the broad signal around them, so that a gap's outline is not taken for a cell."""
    chunk.masked_fill_(absent, 0)
    seen = pool((~absent & live).float(), 4)
    fill = blur(pool(chunk, 4), 4.0) / (blur(seen, 4.0) + 0.1)
    fill = fill.repeat_interleave(4, 1).repeat_interleave(4, 2)[:, : chunk.shape[1], : chunk.shape[2]]
    chunk.addcmul_(fill, absent & live)


def _loudness(frames: torch.Tensor, precision: torch.Tensor) -> torch.Tensor:
    """Bleaching and steps in illumination change the noise, and most in the brightest pixels."""
    order = precision.flatten().argsort(stable=True)[int((precision == 0).sum()) :]
    if len(order) < 16:
        return frames.new_ones(len(frames))
    levels = []
    for group in order.chunk(2):
        power = frames.flatten(1)[:, group[:: max(1, len(group) // 256)].sort().values].diff(dim=0).square().mean(1)
        # A running median keeps steps sharp and ignores spikes.
        power = F.pad(power[None, None], (21, 20), mode="reflect")[0, 0].unfold(0, 41, 1).median(1).values
        levels.append(power / power.mean().clamp(min=1e-12))
    level = torch.maximum(*levels)
    chance = 0.8 / min(256, len(order) / 2) ** 0.5
    return torch.where(level > 1 + 2 * chance, level, 1).sqrt()


def _without_holes(tile: Tile) -> torch.Tensor:
    """The mean image with its constant and missing parts smoothed over: their edges stay put when the sample moves."""
    live = (tile.precision > 0).float()
    return torch.where(live > 0, tile.clean_mean, blur(tile.clean_mean * live, 4.0) / (blur(live, 4.0) + 1e-6))


def _find_origins(tile: Tile) -> torch.Tensor:
    """Whole-pixel places for the frames. Interpolating them instead would correlate their noise."""
    sigma = torch.where(tile.precision > 0, 1 / tile.precision, 0)
    typical = float(sigma[sigma > 0].median())
    sigma, mean = sigma.clamp(max=3 * typical) / typical, _without_holes(tile)
    mean = (mean - mean.mean()) / typical
    height, width = (size // 2 * 2 for size in mean.shape)
    pooled = tile.frames.new_empty(len(tile.frames), height // 2, width // 2)
    step = chunk_length(tile.frames)
    for chunk, out in zip(tile.frames.split(step), pooled.split(step), strict=True):
        out.copy_(pool(torch.addcmul(mean, chunk, sigma)[:, :height, :width], 2))
    shifts = motion.find_shifts(pooled, pooled.mean(0), 1.0, largest_shift(tile.frames.shape)).round().long()
    return (shifts.amax(0) - shifts).cpu()

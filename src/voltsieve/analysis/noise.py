"""The noise model: each pixel's noise level, and how the noise of neighbours is correlated.

Noise is taken to be independent from frame to frame, so the difference of two consecutive frames
holds twice its variance and little else.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import pool
from voltsieve.movie import Movie

MOST_PAIRS = 512
MOST_SAMPLES = 7_000_000
LONGEST_LAG = 8
# Below this, correlation between neighbours costs nothing and cannot be told from faint signal.
LEAST_CORRELATION = 0.03


@dataclass(frozen=True)
class NoiseModel:
    """Noise in the movie's units. Maps are (y, x)."""

    mean: np.ndarray
    variance: np.ndarray
    """As measured at each pixel; zero where the pixel is constant or missing."""
    gain: float
    intercept: float
    """The line `gain * mean + intercept` fits the variance."""
    sigma: np.ndarray
    """The best estimate of each pixel's deviation: the line's, or its own where it differs; zero as above."""
    along_x: np.ndarray
    along_y: np.ndarray
    """Correlation at 1 to `LONGEST_LAG` pixels, without what whole rows or columns share."""
    row_share: float
    column_share: float
    """The fraction of the variance that all pixels of a row, or of a column, share."""


def pair_starts(frames: int, pixels: int) -> np.ndarray:
    """The first frames of the pairs to measure, spread evenly over the recording."""
    count = min(frames - 1, MOST_PAIRS, max(2, MOST_SAMPLES // pixels))
    return np.linspace(0, frames - 2, count).round().astype(int)


def measure_noise(movie: Movie) -> NoiseModel:
    """The noise of a movie of two or more frames, from a sample of bounded size."""
    starts = pair_starts(len(movie), movie.shape[1] * movie.shape[2])
    pairs = np.empty((2, len(starts), *movie.shape[1:]), np.float32)
    for index, at in enumerate(starts):
        pairs[:, index] = movie.read(at, at + 2)
    return estimate_noise(*torch.from_numpy(pairs))


def estimate_noise(first: torch.Tensor, second: torch.Tensor) -> NoiseModel:
    """The noise from (n, y, x) frames and the frames that follow them. Overwrites both."""
    change, count = second.sub_(first), torch.tensor(float(len(first)))
    if not change.sum().isfinite():
        missing = ~change.isfinite()
        count = (~missing).sum(0).clamp(min=1)
        first.masked_fill_(missing, 0), change.masked_fill_(missing, 0)
    mean = ((first.sum(0) + change.sum(0) / 2) / count).cpu().numpy()
    # Pixels of tiny or huge units would leave the range of float32 when squared.
    unit = float(change[:: max(1, len(change) // 8)].abs().mean()) or float(change.abs().max()) or 1.0
    kept_share = _remove_signal(change.div_(unit), scratch=first)
    measured = torch.mul(change, change, out=first).sum(0) / (2 * count * kept_share)
    variance = measured.cpu().numpy().astype(np.float64) * unit**2
    gain, intercept = _fit_line(mean, variance)
    sigma = np.sqrt(_best_variance(variance, gain * mean.astype(np.float64) + intercept, count.cpu().numpy()))
    scale = torch.from_numpy(np.divide(unit, sigma, np.zeros_like(mean), where=sigma > 0)).to(change.device)
    sample = change[:: max(1, change.numel() // 1_000_000)] * scale
    along_x, row_share, along_y, column_share = _correlations(sample)
    return NoiseModel(
        mean, variance, gain, intercept, sigma.astype(np.float32), along_x, along_y, row_share, column_share
    )


def _remove_signal(change: torch.Tensor, scratch: torch.Tensor) -> float:
    """Take spikes and motion out of (n, y, x) differences; returns the share of the noise that is left.

    They show as time courses that many pixels share, which noise does not have.
    """
    count, height, width = change.shape
    rank = min(24, count // 8, height * width // 64)
    if rank == 0:
        return 1.0
    flat = change.flatten(1)
    spread = torch.mul(change, change, out=scratch).mean(0).sqrt().clamp(min=1e-6)
    grid = torch.cat([pool(chunk / spread, 4) for chunk in change.split(max(1, 200_000 // spread.numel()))])
    # Noise that whole rows or columns share must stay to be measured.
    for axis in (1, 2):
        if grid.shape[axis] >= 8:
            lines = grid.mean(axis, keepdim=True)
            grid -= lines - lines.mean((1, 2), keepdim=True)
    gram = grid.flatten(1) @ grid.flatten(1).T
    courses = gram[:, torch.topk(gram.diagonal(), rank).indices]
    for _ in range(3):
        courses = gram @ F.normalize(torch.linalg.qr(courses.cpu())[0].to(gram.device), dim=0)
    courses = torch.linalg.qr(courses.cpu())[0].to(gram.device)
    flat.addmm_(courses, courses.T @ flat, alpha=-1)
    return 1 - rank / count


def _fit_line(mean: np.ndarray, variance: np.ndarray) -> tuple[float, float]:
    """Gain and intercept of variance against mean, with little weight on hot and saturated pixels."""
    live = variance > 0
    if not live.any():
        return 0.0, 0.0
    step = max(1, live.sum() // 20_000)
    x, y = mean[live][::step].astype(np.float64), variance[live][::step]
    centre, typical = np.median(x), np.median(y)
    gain, level = 0.0, typical
    for _ in range(8):
        fitted = np.maximum(gain * (x - centre) + level, typical / 20)
        error = y / fitted - 1
        weight = 1 / fitted**2 / (1 + (error / (6 * np.median(np.abs(error)) + 1e-9)) ** 2)
        x0, y0 = np.average(x, weights=weight), np.average(y, weights=weight)
        spread = np.sum(weight * (x - x0) ** 2)
        gain = np.sum(weight * (x - x0) * (y - y0)) / spread if spread else 0.0
        level = y0 + gain * (centre - x0)
    return float(gain), float(level - gain * centre)


def _best_variance(variance: np.ndarray, line: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Move each pixel from the line towards its own measurement, as far as pixels really differ."""
    live = variance > 1e-12 * variance.max()
    if not live.any():
        return np.zeros_like(variance)
    line = np.where(line > 0, line, variance)
    ratio = np.divide(variance, line, np.ones_like(line), where=live)
    chance = 3 / pairs.astype(np.float64)
    real = max(0, np.average((np.minimum((ratio - 1) ** 2, 25 * chance) - chance), weights=live / chance**2))
    own = np.maximum(real / (real + chance), 1 - 9 * chance / np.maximum(np.log(ratio) ** 2, 1e-12))
    return live * line * (1 + own * (pairs > 8) * (ratio - 1))


def _correlations(noise: torch.Tensor) -> tuple[np.ndarray, float, np.ndarray, float]:
    """Short-range correlation and whole-line share along x, then along y, of standardised (n, y, x) noise."""
    height, width = noise.shape[1:]
    padded = [(size + 3 * LONGEST_LAG + 15) // 16 * 16 for size in (height, width)]

    def autocorrelation(images: torch.Tensor) -> np.ndarray:
        spectrum = torch.fft.rfft2(images, padded)
        return torch.fft.irfft2((spectrum.real**2 + spectrum.imag**2).mean(0), padded).cpu().numpy()

    overlap = autocorrelation((noise != 0).any(0, keepdim=True).float())
    products = np.divide(autocorrelation(noise), overlap, np.zeros_like(overlap), where=overlap > 0.5)
    products /= products[0, 0] or 1
    samples = len(noise) * max(float(overlap[0, 0]), 1)
    return *_along_lines(products, height, width, samples), *_along_lines(products.T, width, height, samples)


def _along_lines(correlation: np.ndarray, lines: int, length: int, samples: float) -> tuple[np.ndarray, float]:
    # Signal that is left looks the same four lines away, and noise does not. In a frame too small for
    # that comparison, the two cannot be told apart, and it is safer to call everything signal.
    if lines < 8 or length < 8:
        return np.zeros(LONGEST_LAG), 0.0
    excess = correlation[0] - np.maximum(0, (correlation[4] + correlation[-4]) / 2)
    far = excess[LONGEST_LAG + 4 : min(length // 2, 3 * LONGEST_LAG)]
    share = float(far.mean()) if len(far) else 0.0
    if share * length < 0.15 or share < 5 / np.sqrt(samples * max(1, len(far))):
        share = 0.0
    near = (excess[1 : LONGEST_LAG + 1] - share) / (1 - min(share, 0.99))
    if np.abs(near[:2]).max() < max(LEAST_CORRELATION, 5 / np.sqrt(samples)):
        return np.zeros(LONGEST_LAG), share
    last = np.flatnonzero(np.abs(near) > min(LEAST_CORRELATION, 4 / np.sqrt(samples)))[-1]
    return np.where(np.arange(LONGEST_LAG) <= min(last, length // 2), near, 0), share

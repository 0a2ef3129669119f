"""Seeded randomness: independent streams, smooth fields and photon counts."""

import zlib

import numpy as np
from scipy.signal import fftconvolve

# From this mean upwards, the expansion is within 2e-4 of the Poisson law in total variation.
EXPANSION_FROM = 12
SEARCH_STRIDE = 6


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """A generator of its own for each purpose, so that changing one option leaves the rest of a movie alone."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index)))


def smooth_field(
    rng: np.random.Generator, shape: tuple[int, ...], low: float, high: float, sigma: float | tuple[float, ...]
) -> np.ndarray:
    """Uniform noise, made oversize, smoothed by a Gaussian cut at 5 `sigma`, and scaled to span [low, high]."""
    sigmas = np.broadcast_to(sigma, len(shape))
    pads = np.ceil(5 * sigmas).astype(int)
    field = rng.random(tuple(shape + 2 * pads))
    for axis in np.argsort(sigmas):
        kernel = np.exp(-0.5 * (np.arange(-pads[axis], pads[axis] + 1) / sigmas[axis]) ** 2)
        along_axis = [-1 if other == axis else 1 for other in range(len(shape))]
        field = fftconvolve(field, kernel.reshape(along_axis), mode="valid", axes=int(axis))
    return (low + (high - low) * (field - field.min()) / (np.ptp(field) or 1)).astype(np.float32)


def poisson(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    """Poisson counts as float32, for float32 `means`.

    numpy's sampler works on one value at a time, and would take most of a simulation's time.
    """
    flat = means.ravel()
    dim = np.flatnonzero(flat < EXPANSION_FROM)
    if 2 * dim.size <= flat.size:
        normal = rng.standard_normal(flat.size, dtype=np.float32)
        counts = poisson_from_normal(np.maximum(flat, EXPANSION_FROM), normal)
    else:
        counts = np.empty_like(flat)
        bright = np.flatnonzero(flat >= EXPANSION_FROM)
        counts[bright] = poisson_from_normal(flat[bright], rng.standard_normal(bright.size, dtype=np.float32))
    counts[dim] = poisson_from_uniform(flat[dim], rng.random(dim.size))
    return counts.reshape(means.shape)


def poisson_from_normal(means: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The Poisson quantile at each standard normal deviate, by the Cornish–Fisher expansion to order 1/mean."""
    root, square = np.sqrt(means), normal * normal
    counts = ((square * (1 / 270) + 7 / 810) * square - 8 / 405) / root
    counts -= (square * (1 / 72) + 1 / 36) * normal
    counts /= root
    counts += square * (1 / 6) + 1 / 3
    counts += root * normal
    counts += means
    return np.maximum(np.floor(counts, out=counts), 0, out=counts)


def poisson_from_uniform(means: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """The exact Poisson quantile at each probability, for small means, by summing the law's terms."""
    means = means.astype(np.float64)
    # In units of the first term, so that the sum starts at 1.
    return _count_terms(means, uniform * np.exp(means), np.ones_like(means), 0)


def _count_terms(means: np.ndarray, left: np.ndarray, term: np.ndarray, done: int) -> np.ndarray:
    counts = np.zeros(means.size, np.uint8)
    for count in range(done + 1, done + SEARCH_STRIDE + 1):
        left -= term
        counts += left > 0
        term *= means
        term *= 1 / count
    # Only the few that are unfinished go on. A term that has vanished ends a sum that rounding kept short.
    going = np.flatnonzero((left > 0) & (term > 1e-16))
    if going.size:
        counts[going] += _count_terms(means[going], left[going], term[going], done + SEARCH_STRIDE)
    return counts

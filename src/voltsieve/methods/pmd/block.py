"""The decomposition of one standardised block into components, and the test that tells them from noise."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from voltsieve.methods.pmd import PmdOptions
from voltsieve.methods.pmd.solvers import TotalVariation, TrendFilter, compiled

WELCH_FRAMES = 256
PASSES_BEFORE_GIVING_UP = 6
NULL_COMPONENTS = 3
# In deviations of a trace's own noise; Gaussian noise passes it once in 500 million frames.
SPIKE_HEIGHT = 6


class Component(NamedTuple):
    """An image (y, x) of unit norm, and the unfiltered projection of the block on it."""

    image: np.ndarray
    trace: np.ndarray


class Roughness(NamedTuple):
    """White noise gives about √2 in space and √6 in time."""

    space: float
    time: float


def roughness(component: Component) -> Roughness:
    image, trace = component
    steps = [np.abs(np.diff(image, axis=axis)) for axis in (0, 1)]
    mean_step = sum(step.sum() for step in steps) / max(1, sum(step.size for step in steps))
    bend = np.abs(np.diff(trace, 2)).sum()
    return Roughness(float(mean_step / np.abs(image).mean()), float(bend / np.abs(trace).sum()))


def noise_variance(trace: np.ndarray) -> float:
    """The mean of Welch's spectrum between 0.25 and 0.5 cycles per frame, as a variance."""
    length = min(WELCH_FRAMES, len(trace))
    taper = np.hanning(length + 1)[:-1]
    segments = np.lib.stride_tricks.sliding_window_view(trace, length)[:: length // 2]
    spectrum = np.fft.rfft((segments - segments.mean(1, keepdims=True)) * taper)[:, length // 4 + 1 :]
    return float(np.mean(spectrum.real**2 + spectrum.imag**2) / (taper @ taper))


def decompose(block: np.ndarray, options: PmdOptions, limits: Roughness) -> list[Component]:
    """The components of a (t, y, x) float32 block that are smoother than `limits`. Overwrites the block."""
    kept, failures = [], 0
    for component in itertools.islice(_components(block, options, limits), options.max_components):
        if _passes(component, options, limits):
            kept.append(component)
            failures = 0
        elif (failures := failures + 1) == options.max_failures:
            break
    return kept


def null_roughness(shape: tuple[int, ...], options: PmdOptions, random: np.random.Generator) -> list[Roughness]:
    """The roughness of the first components of a block of pure noise."""
    noise = random.standard_normal(shape, np.float32)
    return list(map(roughness, itertools.islice(_components(noise, options, None), NULL_COMPONENTS)))


def _passes(component: Component, options: PmdOptions, limits: Roughness) -> bool:
    space, time = roughness(component)
    # A one-frame spike is rougher than noise, so the test in time alone would reject the cells that fire most.
    spiking = options.keep_spikes and bool(_spikes(np.diff(component.trace, 2)).any())
    return space <= limits.space and (time < limits.time or spiking)


def _spikes(trace: np.ndarray) -> np.ndarray:
    """Which frames stand far above the rest."""
    size = np.abs(trace)
    return size > SPIKE_HEIGHT * 1.4826 * np.partition(size, len(size) // 2)[len(size) // 2]


def _components(block: np.ndarray, options: PmdOptions, limits: Roughness | None) -> Iterator[Component]:
    """One component after another, each taken from what the earlier ones left."""
    frames, shape = len(block), (block.shape[1], block.shape[2])
    residual, start = block.reshape(frames, -1), _BinnedBlock(block, options)
    smooth_image = TotalVariation(shape) if options.penalties and options.total_variation else None
    window = ndimage.uniform_filter(np.ones(shape), 5, mode="constant")
    while True:
        smooth_trace = TrendFilter(frames) if options.penalties and options.trend_filter else None
        image, guide = np.zeros(residual.shape[1], np.float32), _unit(start.leading_trace())
        summed = _weighted_sum(residual, guide)
        for done in range(1, options.iterations + 1):
            before, image = (image, guide), _unit(summed)
            if smooth_image:
                noisy = image.reshape(shape)
                detail = (noisy - ndimage.uniform_filter(noisy, 5, mode="constant") / window).ravel() ** 2
                distance = detail.size * np.partition(detail, detail.size // 4)[detail.size // 4]
                image = _unit(smooth_image(noisy, distance).ravel())
            trace, summed = _project(residual, image, not smooth_trace)
            if not trace.any():
                return
            component = Component(image.reshape(shape), trace)
            hopeless = limits and done >= PASSES_BEFORE_GIVING_UP and not _passes(component, options, limits)
            if hopeless or done == options.iterations:
                break
            guide = _unit(_filtered(trace, smooth_trace, options) if smooth_trace else trace)
            if max(np.square(a - b).sum() for a, b in zip(before, (image, guide), strict=True)) < options.tolerance**2:
                break
            if smooth_trace:
                summed = _weighted_sum(residual, guide)
        yield component
        _subtract(residual, trace, image)
        start.subtract(component)


def _filtered(trace: np.ndarray, smooth: TrendFilter, options: PmdOptions) -> np.ndarray:
    filtered = smooth(trace, len(trace) * noise_variance(trace))
    # The spectrum counts brief spikes as noise, which allows the filter to remove them.
    return np.where(_spikes(trace - filtered), trace, filtered) if options.keep_spikes else filtered


def _unit(vector: np.ndarray) -> np.ndarray:
    return (vector / (np.sqrt(np.square(vector, dtype=np.float64).sum()) or 1)).astype(np.float32)


class _BinnedBlock:
    """The residual, averaged over small cells. Power iterations run on its Gram matrix, which is small."""

    def __init__(self, block: np.ndarray, options: PmdOptions) -> None:
        self._options, self._frames = options, len(block)
        self._cell = tuple(map(min, (options.time_binning, *[options.space_binning] * 2), block.shape))
        self._data = self._bin(block, self._cell)
        self._gram = self._data.T @ self._data

    @staticmethod
    def _bin(block: np.ndarray, cell: tuple[int, ...]) -> torch.Tensor:
        """(t, pixels) sums over the whole cells of a (t, y, x) block."""
        for axis, step in enumerate(cell):
            ends = block.shape[axis] // step * step
            parts = [block[(slice(None),) * axis + (slice(at, ends, step),)] for at in range(step)]
            block = sum(parts[1:], parts[0]) if step > 1 else block.copy()
        return torch.from_numpy(block).flatten(1)

    def leading_trace(self) -> np.ndarray:
        image = _leading_vector(self._gram.numpy(), self._options.start_iterations, self._options.tolerance)
        binned = _project(self._data.numpy(), image, False)[0]
        centres = (np.arange(len(binned)) + 0.5) * self._cell[0] - 0.5
        return np.interp(np.arange(self._frames), centres, binned)

    def subtract(self, component: Component) -> None:
        trace = self._bin(component.trace[:, None, None], (self._cell[0], 1, 1))[:, 0]
        image = self._bin(component.image[None], (1, *self._cell[1:]))[0]
        data = self._data.numpy()
        shared = torch.from_numpy(_weighted_sum(data, trace.numpy())) - trace.dot(trace) / 2 * image
        _subtract(data, trace.numpy(), image.numpy())
        # Taking a strong component out of the Gram matrix would leave rounding errors as large as the noise.
        if shared.norm() * image.norm() > 0.9 * self._gram.trace():
            self._gram = self._data.T @ self._data
        else:
            self._gram.addr_(shared, image, alpha=-1).addr_(image, shared, alpha=-1)


@compiled
def _project(rows: np.ndarray, image: np.ndarray, and_back: bool) -> tuple[np.ndarray, np.ndarray]:
    """`rows @ image`, and if asked the rows' sum weighted by that, while each row is still in the cache."""
    trace, summed = np.empty(len(rows), np.float32), np.zeros(len(image), np.float32)
    for t in range(len(rows)):
        row, value = rows[t], np.float32(0)
        for i in range(len(image)):
            value += row[i] * image[i]
        trace[t] = value
        if and_back:
            for i in range(len(image)):
                summed[i] += value * row[i]
    return trace, summed


@compiled
def _weighted_sum(rows: np.ndarray, trace: np.ndarray) -> np.ndarray:
    summed = np.zeros(rows.shape[1], np.float32)
    for t in range(len(rows)):
        row, weight = rows[t], trace[t]
        for i in range(len(summed)):
            summed[i] += weight * row[i]
    return summed


@compiled
def _subtract(rows: np.ndarray, trace: np.ndarray, image: np.ndarray) -> None:
    for t in range(len(rows)):
        row, weight = rows[t], trace[t]
        for i in range(len(image)):
            row[i] -= weight * image[i]


@compiled
def _leading_vector(gram: np.ndarray, iterations: int, tolerance: float) -> np.ndarray:
    """Power iterations from a constant vector."""
    vector = np.full(len(gram), 1 / np.sqrt(len(gram)), np.float32)
    for _ in range(iterations):
        product, norm, moved = _weighted_sum(gram, vector), 1e-300, 0.0
        for value in product:
            norm += np.float64(value) ** 2
        for i in range(len(vector)):
            value = product[i] / np.sqrt(norm)
            moved += (value - vector[i]) ** 2
            vector[i] = value
        if moved < tolerance**2:
            break
    return vector

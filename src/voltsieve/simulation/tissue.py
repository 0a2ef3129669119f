"""The labelled tissue, and the light that it gives off in each frame.

A source is one voltage that spreads through some pixels, arriving later and weaker with distance. All pixels
that it reaches after the same number of samples form a ring and share one signal. So a frame is one
sparse product: pixels by rings, times the rings' signals.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csc_array, hstack

from voltsieve.simulation.activity import Activity
from voltsieve.simulation.indicator import fluorescence, impulse_response, sampled, sensed
from voltsieve.simulation.settings import Settings

MARGIN = 12
"""Pixels of tissue beyond each edge of the frame, which blur and motion bring into view."""
PEAK_SLACK_SECONDS = 0.002
FAINTEST_SHARE = 0.01


def canvas_shape(settings: Settings) -> tuple[int, int]:
    return settings.shape[0] + 2 * MARGIN, settings.shape[1] + 2 * MARGIN


def ring_weights(pixels: np.ndarray, density: np.ndarray, delays: np.ndarray, size: int, rings: int) -> csc_array:
    """(canvas pixel, ring): each pixel's indicator, shared between the two rings around its delay in samples."""
    delays = np.minimum(delays, rings - 1)
    inner = np.minimum(delays.astype(np.int32), rings - 2)
    outer_share = delays - inner
    weights = np.r_[density * (1 - outer_share), density * outer_share].astype(np.float32)
    return csc_array((weights, (np.tile(pixels.astype(np.int32), 2), np.r_[inner, inner + 1])), shape=(size, rings))


@dataclass(frozen=True)
class Anatomy:
    """Sources, and the cells whose truth is wanted."""

    weights: list[csc_array]
    """For each source, its `ring_weights`."""
    activity: Callable[[int], Activity]
    """A source's voltage. It is made on demand, since all of them at full precision would fill the memory."""
    attenuation: np.ndarray
    """The share of a voltage change that reaches each ring."""
    masks: np.ndarray
    cell_sources: np.ndarray
    cell_delays: np.ndarray
    """The ring at which each cell's voltage is read."""
    head_start: int = 0
    """How many samples the voltages begin before the movie."""


class Tissue:
    """The fluorescence of an anatomy over time, with each cell's voltage, (cell, t) in mV, and spike frames."""

    def __init__(self, anatomy: Anatomy, settings: Settings) -> None:
        self._settings, self._head_start = settings, anatomy.head_start
        self._attenuation = anatomy.attenuation.astype(np.float32)
        self._edges = np.array(settings.segment_edges)
        sources = len(anatomy.weights)
        self._rest = np.empty((sources, len(self._edges) - 1), np.float32)
        self._change = np.empty((sources, anatomy.head_start + settings.samples), np.float32)
        self.voltages = np.empty((settings.cells, settings.frames), np.float32)
        self.spikes = [np.zeros(0, np.int64)] * settings.cells
        frames = np.arange(settings.frames)
        for source, weights in enumerate(anatomy.weights):
            activity = anatomy.activity(source)
            self._rest[source], self._change[source] = sensed(activity, settings)
            change = sampled(activity.change, settings)
            for cell in np.flatnonzero(anatomy.cell_sources == source):
                at = self._samples(frames, anatomy.cell_delays[cell])
                self.voltages[cell] = activity.rest[self._segments(frames)] + change[at]
                # Blur brings light from just outside the mask into it, and that light peaks at other times.
                seen = gaussian_filter(np.pad(anatomy.masks[cell], MARGIN).astype(np.float32), settings.rig.blur)
                in_soma = np.where(seen > FAINTEST_SHARE, seen, 0).ravel() @ weights
                self.spikes[cell] = self._peak_frames(source, in_soma, activity.spikes)
        self._weights = hstack(anatomy.weights, format="csc")

    def light(self, frames: np.ndarray) -> np.ndarray:
        """Fluorescence as (t, canvas pixel)."""
        signals = self._signals(slice(None), np.arange(len(self._attenuation)), frames)
        return (self._weights @ signals.reshape(-1, len(frames))).T

    def brightest(self) -> float:
        """A bound on any pixel's fluorescence."""
        extremes = np.array([self._rest.min() + self._change.min(), self._rest.max() + self._change.max()])
        return float(self._weights.sum(axis=1).max() * fluorescence(extremes, self._settings).max())

    def _samples(self, frames: np.ndarray, delays: np.ndarray) -> np.ndarray:
        return np.maximum(frames * self._settings.oversampling + self._head_start - delays, 0)

    def _segments(self, frames: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._edges, frames, side="right") - 1

    def _signals(self, sources: slice, rings: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Light per unit of indicator, as (source, ring, t)."""
        change = self._change[sources][:, self._samples(frames, rings[:, None])] * self._attenuation[rings, None]
        return fluorescence(self._rest[sources][:, None, self._segments(frames)] + change, self._settings)

    def _peak_frames(self, source: int, in_soma: np.ndarray, spikes: np.ndarray) -> np.ndarray:
        """For each spike, the frame in which the soma's own light answers most, before the next spike arrives."""
        settings, rings = self._settings, np.flatnonzero(in_soma)
        if not len(rings):
            return np.zeros(0, np.int64)
        lag = impulse_response(settings).argmax() + PEAK_SLACK_SECONDS * settings.sample_rate
        firsts = (spikes - self._head_start + rings[0]) // settings.oversampling
        lasts = np.ceil((spikes - self._head_start + rings[-1] + lag) / settings.oversampling).astype(int)
        lasts[:-1] = np.clip(firsts[1:] - 1, firsts[:-1], lasts[:-1])
        peaks = []
        for first, last in zip(firsts, lasts, strict=True):
            frames = np.arange(max(first, 0), min(last + 1, settings.frames))
            if len(frames):
                trace = in_soma[rings] @ self._signals(slice(source, source + 1), rings, frames)[0]
                peak = frames[np.argmax(settings.polarity * trace)]
                # A trace that only falls from the first frame is the tail of a spike before the movie.
                if first >= 0 or peak > 0:
                    peaks.append(peak)
        return np.unique(np.array(peaks, np.int64))

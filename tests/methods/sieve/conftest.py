"""Small scenes built from discs, which share no code with the simulator or the networks' training data."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import ndimage

GAIN, OFFSET, READ_NOISE = 2.0, 100.0, 3.0


@dataclass
class Stage:
    """A scene in photons, to which tests add cells before exposing it."""

    frames: int = 1500
    side: int = 64
    photons: float = 40.0
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        texture = ndimage.gaussian_filter(self.rng.standard_normal((self.side, self.side)), 2)
        still = self.photons * (1 + 0.15 * texture / texture.std())
        self.light = np.repeat(still[None].astype(np.float32), self.frames, 0)

    def disc(self, y, x, radius):
        rows, columns = np.indices((self.side, self.side))
        return np.hypot(rows - y, columns - x) <= radius

    def noise_of(self, region):
        """The deviation of the region's mean, in counts."""
        return np.sqrt((GAIN**2 * self.light[0][region].mean() + READ_NOISE**2) / region.sum())

    def add(self, region, signal=0.0, brighter=0.0):
        """Brighten a region, then add a (t,) signal given in deviations of its mean's noise."""
        self.light[:, region] *= 1 + brighter
        self.light[:, region] += np.float32(np.reshape(signal, (-1, 1)) * self.noise_of(region) / GAIN)

    def spiking(self, region, height, count=30):
        """Add a cell with spikes and a slow wander; returns the frames of its spikes."""
        spikes = np.sort(self.rng.choice(np.arange(20, self.frames - 20, 12), count, replace=False))
        wander = ndimage.gaussian_filter1d(self.rng.standard_normal(self.frames), 10)
        signal = 0.1 * height * wander / wander.std()
        signal[spikes] += height
        self.add(region, signal, brighter=0.6)
        return spikes

    def three_cells(self, height=8):
        regions = [self.disc(18, 16, 6), self.disc(44, 24, 7), self.disc(28, 46, 5)]
        return regions, [self.spiking(region, height) for region in regions]

    def move(self, shifts):
        for frame, shift in zip(self.light, shifts, strict=True):
            frame[:] = ndimage.shift(frame, shift, order=1, mode="reflect")

    def expose(self, read_noise=READ_NOISE):
        """The noisy movie and its expectation, in counts."""
        noisy = GAIN * self.rng.poisson(self.light.clip(0)) + read_noise * self.rng.standard_normal(self.light.shape)
        return (noisy + OFFSET).astype(np.float32), GAIN * self.light + np.float32(OFFSET)

    @staticmethod
    def gain(noisy, denoised, clean):
        """The fall in squared error, in dB."""
        return 10 * np.log10(np.nanmean((noisy - clean) ** 2) / np.nanmean((np.asarray(denoised) - clean) ** 2))

    @staticmethod
    def heights(movie, region, frames):
        """How far the region's mean stands above that of the frames around."""
        trace = np.asarray(movie)[:, region].mean(1, dtype=float)
        return (trace - ndimage.median_filter(trace, 15))[frames]


@pytest.fixture
def stage():
    return Stage

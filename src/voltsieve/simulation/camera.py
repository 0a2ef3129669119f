"""From expected photons to counts, with and without noise."""

import numpy as np
from scipy.signal import lfilter

from voltsieve.simulation.chance import poisson, stream
from voltsieve.simulation.settings import Settings

OFFSET = 500
NOISIEST_PIXEL = 5
"""No pixel's read noise is more than this many times the median, nor less than its inverse."""
HOT_COUNTS = (300, 3000)
SAFE_DEVIATIONS = 8


class Camera:
    """A detector. Its flaws stay where they are when the sample moves."""

    def __init__(self, settings: Settings, most_photons: float) -> None:
        self._settings, self.gain = settings, settings.rig.gain
        rng = stream(settings.seed, "camera")
        spread = np.exp(settings.read_noise_spread * rng.standard_normal(settings.shape))
        self._read_noise = (settings.read_noise * spread.clip(1 / NOISIEST_PIXEL, NOISIEST_PIXEL)).astype(np.float32)
        self._dark = np.zeros(settings.shape, np.float32)
        hot = rng.choice(self._dark.size, int(np.ceil(settings.hot_pixels * self._dark.size)), replace=False)
        self._dark.flat[hot] = rng.uniform(*HOT_COUNTS, len(hot)) / self.gain
        # Clipping at either end would make the clean movie differ from the noisy one's expectation. So the offset
        # rises above large noise, and counts that might not fit 16 bits are stored as floats.
        floor = SAFE_DEVIATIONS * float(np.hypot(self._read_noise.max(), settings.row_noise))
        self.offset = max(OFFSET, int(floor))
        most = most_photons + self._dark.max()
        fits = self.gain * (most + SAFE_DEVIATIONS * np.sqrt(most)) + self.offset + floor < np.iinfo(np.uint16).max
        self.dtype = np.dtype(np.uint16 if fits and not settings.rig.ideal_camera else np.float32)

    def expect(self, photons: np.ndarray) -> np.ndarray:
        """The mean of `record` over its noise, (t, y, x)."""
        return self._bleed(self.gain * (photons + self._dark)) + self.offset

    def record(self, photons: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Noisy counts, (t, y, x)."""
        counts = poisson(rng, photons + self._dark)
        counts *= self.gain
        counts += self._read_noise * rng.standard_normal(counts.shape, dtype=np.float32)
        if self._settings.row_noise:
            counts += self._settings.row_noise * rng.standard_normal((*counts.shape[:2], 1), dtype=np.float32)
        counts = np.maximum(self._bleed(counts) + self.offset, 0)
        return counts if self._settings.rig.ideal_camera else np.rint(counts, out=counts)

    def _bleed(self, counts: np.ndarray) -> np.ndarray:
        """A slow amplifier's lag along each line, settled on the line's first pixel."""
        carried = self._settings.line_bleed
        if not carried:
            return counts
        numerator, denominator = np.array([[1 - carried, 0], [1, -carried]], np.float32)
        return lfilter(numerator, denominator, counts, zi=carried * counts[..., :1])[0]

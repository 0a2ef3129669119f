"""From the tissue's light to the photons that each pixel expects: background, bleaching, motion and blur."""

from itertools import pairwise

import numpy as np

from voltsieve.simulation.chance import smooth_field, stream
from voltsieve.simulation.settings import Settings
from voltsieve.simulation.tissue import MARGIN, Tissue, canvas_shape

TEXTURE_SIGMA = 5
FLICKER_PATTERNS = 20
FLICKER_SIGMA = (100, 10)
FLICKER_HERTZ = 100


class Microscope:
    """Looks at a tissue. `shifts` is the sample's displacement, (t, y and x) in pixels."""

    def __init__(self, tissue: Tissue, settings: Settings) -> None:
        rig, canvas, rng = settings.rig, canvas_shape(settings), stream(settings.seed, "background")
        self._tissue, self._settings = tissue, settings
        self._static = rig.background + smooth_field(rng, canvas, 0, rig.background_texture, TEXTURE_SIGMA).ravel()
        count = FLICKER_PATTERNS if rig.background_flicker else 0
        self._patterns = np.empty((count, self._static.size), np.float32)
        for pattern in self._patterns:
            pattern[:] = smooth_field(rng, canvas, -1, 1, FLICKER_SIGMA).ravel() * rig.background_flicker
            pattern -= pattern.mean()
        self._flicker = np.empty((settings.frames, count), np.float32)
        for start, stop in pairwise(settings.segment_edges):
            for course in self._flicker[start:stop].T:
                course[:] = smooth_field(rng, course.shape, -0.5, 0.5, settings.rate / FLICKER_HERTZ)
        remaining = (1 - settings.bleaching) ** np.linspace(0, 1, settings.frames)
        self._photons = (rig.photons[settings.level - 1] * remaining).astype(np.float32)
        radius = max(2, round(3 * rig.blur))
        blur = np.exp(-0.5 * (np.arange(-radius, radius + 1) / rig.blur) ** 2)
        self._blur = blur / blur.sum()
        self.shifts = _displacements(settings)

    def photons(self, start: int, stop: int) -> np.ndarray:
        """Expected photons, (t, y, x) float32."""
        # einsum, unlike matmul, starts no threads to compete with the executor's.
        light = np.einsum("tk,kp->tp", self._flicker[start:stop], self._patterns)
        light += self._static
        light += self._tissue.light(np.arange(start, stop))
        light = light.reshape(-1, *canvas_shape(self._settings))
        if self._settings.motion:
            seen = np.stack([self._view(*frame) for frame in zip(light, self.shifts[start:stop], strict=True)])
        else:
            seen = self._view(light, self.shifts[0])
        seen *= self._photons[start:stop, None, None]
        return np.maximum(seen, 0, out=seen)

    def most_photons(self) -> float:
        """A bound on any pixel's expected photons."""
        flicker = 0.5 * np.abs(self._patterns).max(axis=1).sum()
        return float(self._photons[0] * (self._tissue.brightest() + self._static.max() + flicker))

    def _view(self, canvas: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """The part of the canvas in view, displaced and blurred by one filter along each axis."""
        for axis, size, distance in zip((-2, -1), self._settings.shape, shift.tolist(), strict=True):
            whole, part = divmod(-distance, 1)
            taps = np.convolve(self._blur, _cubic_taps(part))
            first = MARGIN + int(whole) - len(self._blur) // 2 - 1
            lines = np.moveaxis(canvas, axis, 0)
            # Beyond the margin, the tissue continues as its mirror image.
            if beyond := max(0, -first, first + len(taps) - 1 + size - len(lines)):
                lines = np.pad(lines, [(beyond, beyond)] + [(0, 0)] * (lines.ndim - 1), mode="symmetric")
            terms = (
                tap * lines[at : at + size] for at, tap in enumerate(taps.tolist(), first + beyond) if abs(tap) > 1e-9
            )
            total = next(terms)
            for term in terms:
                total += term
            canvas = np.moveaxis(total, 0, axis)
        return canvas


def _cubic_taps(part: float) -> np.ndarray:
    """Catmull–Rom weights of the pixels at -1, 0, 1 and 2, for the value at `part` of the way from 0 to 1."""
    return np.array([[0, -1, 2, -1], [2, 0, -5, 3], [0, 1, 4, -3], [0, 0, -1, 1]]) @ part ** np.arange(4) / 2


def _displacements(settings: Settings) -> np.ndarray:
    """Drift, breathing and heartbeat, with zero mean, and the rms length that was asked for."""
    if not settings.motion:
        return np.zeros((settings.frames, 2), np.float32)
    rng, seconds = stream(settings.seed, "motion"), np.arange(settings.frames) / settings.rate
    knots = np.arange(0, seconds[-1] + 0.3, 0.15)
    shifts = np.transpose([np.interp(seconds, knots, smooth_field(rng, knots.shape, -1, 1, 1.5)) for _ in range(2)])
    for hertz, size in ((rng.uniform(2, 3), 0.6), (rng.uniform(8, 11), 0.3)):
        heading, phase = rng.uniform(0, 2 * np.pi, 2)
        shifts += size * np.outer(np.sin(2 * np.pi * hertz * seconds + phase), [np.sin(heading), np.cos(heading)])
    shifts -= shifts.mean(axis=0)
    return (shifts * settings.motion / np.sqrt((shifts**2).sum(axis=1).mean())).astype(np.float32)

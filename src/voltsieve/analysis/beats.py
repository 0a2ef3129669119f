"""Long action potentials, as of heart muscle. They fill too much of a trace to stand out as peaks.

Their upstrokes do stand out: steep, all of one size, and steeper than the way back, unlike a stimulus step.
"""

import numpy as np
from scipy import ndimage

from voltsieve.analysis.peaks import Peaks, local_maxima
from voltsieve.analysis.traces import around_events

# The frames that an upstroke may take, tried in turn.
UPSTROKES = (3, 9)
FEWEST_BEATS = 3


def find_beats(trace: np.ndarray, upstroke: int) -> Peaks | None:
    """The peaks that end the upstrokes of a finite trace, if it has long action potentials."""
    smooth = ndimage.uniform_filter1d(trace, upstroke, mode="mirror")
    half = (upstroke + 1) // 2
    padded = np.pad(smooth, half, "edge")
    rise = padded[2 * half :] - padded[: -2 * half]
    rise -= np.median(rise)
    sign = 1 if np.sum((rise / (np.abs(rise).max() or 1)) ** 3) > 0 else -1
    rise *= sign
    frames = local_maxima(rise, 3 * upstroke)
    if len(frames) < FEWEST_BEATS:
        return None
    frames = frames[rise[frames] > 0.6 * np.sort(rise[frames])[-FEWEST_BEATS]]
    low, size, high = np.quantile(rise[frames], [0.1, 0.5, 0.9])
    noise = max(np.quantile(np.abs(rise), 0.25) / 0.32, 1e-4 * abs(np.median(trace)))
    falls = np.sum(rise[local_maxima(-rise, 3 * upstroke)] < -0.75 * size)
    if size < 4 * noise or high - low > 0.3 * size + min(2.6 * noise, 0.3 * size) or 3 * falls >= len(frames):
        return None
    shape = around_events(sign * smooth, frames, 3 * upstroke).mean(0)
    if shape[-1] - shape[2 * upstroke] < 0.5 * size:
        return None
    after = around_events(ndimage.uniform_filter1d(sign * trace, 3), frames + half, half)
    peaks = np.minimum(frames + after.argmax(1), len(trace) - 1)
    heights = after.max(1) - sign * smooth[np.maximum(frames - upstroke, 0)]
    return Peaks(sign, peaks, heights, np.inf, float(noise), apart=True, alike=True, one_sided=True)

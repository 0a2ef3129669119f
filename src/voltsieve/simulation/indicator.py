"""From membrane voltage to fluorescence."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import butter, filtfilt

from voltsieve.simulation.activity import Activity, low_pass
from voltsieve.simulation.settings import Settings

CUTOFF_HERTZ = 250
REST, PEAK = -70.0, 30.0
"""The voltages, in mV, between which sensitivity is measured."""

# Optosynth's logistic curve has this slope per mV, and passes through f(-100 mV) = 0.4 and f(50 mV) = 1.
SLOPE = 0.01
_ODDS_AT_ZERO = float((1 - 0.4) / (0.4 * np.exp(100 * SLOPE) - np.exp(-50 * SLOPE)))
_CEILING = float(1 + _ODDS_AT_ZERO * np.exp(-50 * SLOPE))


def _logistic(millivolts: np.ndarray) -> np.ndarray:
    return _CEILING / (1 + _ODDS_AT_ZERO * np.exp(-SLOPE * millivolts))


def fluorescence(millivolts: np.ndarray, settings: Settings) -> np.ndarray:
    """Light per unit of indicator, about 0.5 at rest.

    Optosynth's curve is raised to the power that gives the chosen sensitivity and sign, so it stays positive.
    """
    at_rest, at_peak = _logistic(np.array([REST, PEAK])).tolist()
    power = float(np.log1p(settings.polarity * settings.sensitivity) / np.log(at_peak / at_rest))
    return at_rest * (_logistic(millivolts) / at_rest) ** power


def sampled(change: np.ndarray, settings: Settings) -> np.ndarray:
    """What a frame centred on each sample would see: the exposure's mean, or Optosynth's zero-phase low-pass."""
    if settings.rig.ideal_camera:
        return filtfilt(*butter(1, CUTOFF_HERTZ, fs=settings.sample_rate), change)
    return uniform_filter1d(change, settings.oversampling, mode="nearest")


def sensed(activity: Activity, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """The resting level and the change that the indicator follows, both in mV.

    A calcium indicator sees spikes alone. Each one's transient peaks as a step to +30 mV would.
    """
    if settings.indicator == "voltage":
        return activity.rest, sampled(_lag(activity.change, settings), settings)
    impulses = np.bincount(activity.spikes, minlength=len(activity.change)).astype(float)
    transients = _lag(impulses, settings) * ((PEAK - REST) / impulse_response(settings).max())
    return np.full_like(activity.rest, REST), sampled(transients, settings)


def impulse_response(settings: Settings) -> np.ndarray:
    """The indicator's answer to one sample, until past its peak."""
    impulse = np.zeros(int(settings.sample_rate * (settings.rise_ms + settings.decay_ms) / 1000) + 2)
    impulse[0] = 1
    return _lag(impulse, settings)


def _lag(values: np.ndarray, settings: Settings) -> np.ndarray:
    per_ms = settings.sample_rate / 1000
    return low_pass(low_pass(values, settings.rise_ms * per_ms), settings.decay_ms * per_ms)

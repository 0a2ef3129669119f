"""Membrane voltages that need no recording."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter, oaconvolve

from voltsieve.simulation.chance import stream
from voltsieve.simulation.settings import Settings

BANDS = 7
BAND_PICOAMPS = 25
STEP_START, STEP_STOP = 0.135, 0.635
"""The current step's place in its segment: 0.27 s to 1.27 s of two seconds."""
REFRACTORY_SECONDS = 0.006


@dataclass(frozen=True)
class Activity:
    """A voltage at the settings' sample rate."""

    rest: np.ndarray
    """The resting voltage in each segment, in mV."""
    change: np.ndarray
    """The voltage above rest, in mV."""
    spikes: np.ndarray
    """The samples at which spikes peak, in order."""


def low_pass(values: np.ndarray, time_constant: float) -> np.ndarray:
    """A first-order lag with unit gain, whose time constant is in samples."""
    if time_constant <= 0:
        return values
    keep = np.exp(-1 / time_constant)
    return lfilter([1 - keep], [1, -keep], values)


def add_at(spikes: np.ndarray, waveform: np.ndarray, lead: int, samples: int) -> np.ndarray:
    """The sum of one `waveform` for each spike, starting `lead` samples before it."""
    return oaconvolve(np.bincount(spikes, minlength=samples).astype(float), waveform)[lead : lead + samples]


def stimulus_bands(settings: Settings) -> np.ndarray:
    """Each segment's lowest current in pA. A short movie spreads its segments over the bands; a long one repeats."""
    count = len(settings.segment_edges) - 1
    bands = np.arange(count) % BANDS if count >= BANDS else (np.arange(count) + 1) * BANDS // count - 1
    return BAND_PICOAMPS * (bands + 1)


def stepped(settings: Settings, cell: int) -> Activity:
    """A patched cell's answer to one current step in each segment: adapting spikes on a plateau."""
    rng, rate = stream(settings.seed, "activity", cell), settings.sample_rate
    rheobase, hertz_per_root_picoamp = rng.uniform(20, 110), rng.uniform(1.2, 3.5)
    threshold, membrane_seconds, adaptation = rng.uniform(22, 30), rng.uniform(0.008, 0.025), rng.uniform(0.2, 0.6)
    drive, spikes = np.zeros(settings.samples), []
    for (first, last), band in zip(pairwise(settings.segment_edges), stimulus_bands(settings), strict=True):
        current = band + rng.uniform(0, BAND_PICOAMPS)
        start, stop = (first + (last - first) * np.array([STEP_START, STEP_STOP])) * settings.oversampling
        drive[int(start) : int(stop)] = threshold * min(1, current / rheobase)
        if current > rheobase:
            interval = rate / (hertz_per_root_picoamp * np.sqrt(current - rheobase))
            at = start + 1.5 * membrane_seconds * rate + 0.2 * interval * rng.uniform(0.5, 1.5)
            while at < stop:
                spikes.append(int(at))
                at += interval * (1 - adaptation * np.exp((start - at) / (0.15 * rate))) * rng.lognormal(0, 0.1)
    slow = low_pass(drive, membrane_seconds * rate) + 0.4 * _wander(rng, settings, 0.02)
    return _with_spikes(rng, settings, slow, spikes, plateau=threshold)


def spontaneous(settings: Settings, cell: int, spike_rate: float) -> Activity:
    """A cell in a living brain: its own input, a rhythm that all cells share, and spikes and bursts on the crests."""
    rng, rate = stream(settings.seed, "activity", cell), settings.sample_rate
    hertz = 7 + _wander(stream(settings.seed, "rhythm"), settings, 0.3)
    rhythm = np.sin(2 * np.pi * np.cumsum(hertz) / rate + rng.normal(0, 0.8))
    slow = rng.uniform(3, 5) * _wander(rng, settings, 0.04) + rng.uniform(1, 3) * rhythm
    burst_chance = rng.uniform(0, 0.3)
    hazard = np.cumsum(np.exp(slow / 3.5))
    events = rng.poisson(spike_rate * rng.uniform(0.5, 1.5) * (1 - burst_chance) * settings.samples / rate)
    candidates = [
        at + rank * rng.uniform(0.008, 0.011) * rate
        for at in np.searchsorted(hazard, rng.uniform(0, hazard[-1], events))
        for rank in range(rng.geometric(1 - burst_chance))
    ]
    spikes: list[int] = []
    for at in sorted(candidates):
        if at < settings.samples and (not spikes or at - spikes[-1] > REFRACTORY_SECONDS * rate):
            spikes.append(int(at))
    return _with_spikes(rng, settings, slow, spikes, plateau=10)


def silent(settings: Settings, cell: int) -> Activity:
    """A cell that only wanders a little below threshold, on its own."""
    rng = stream(settings.seed, "activity", cell)
    return Activity(_rest(rng, settings), _wander(rng, settings, 0.04), np.zeros(0, int))


def _rest(rng: np.random.Generator, settings: Settings) -> np.ndarray:
    return np.full(len(settings.segment_edges) - 1, rng.uniform(-75, -65))


def _wander(rng: np.random.Generator, settings: Settings, seconds: float) -> np.ndarray:
    """Noise of unit variance that forgets its past in `seconds`."""
    memory = seconds * settings.sample_rate
    noise = rng.standard_normal(settings.samples)
    noise[0] *= np.sqrt(memory / 2)  # Starts it as if it had always been running.
    return low_pass(low_pass(noise, memory), 0.001 * settings.sample_rate) * np.sqrt(2 * memory)


def _with_spikes(
    rng: np.random.Generator, settings: Settings, slow: np.ndarray, spikes: list[int], plateau: float
) -> Activity:
    """Add action potentials, which peak near +35 mV when they start `plateau` mV above rest."""
    rest, rate = _rest(rng, settings), settings.sample_rate
    # A movie too short for this cell's rhythm still gets a spike to find.
    last = (settings.frames - 3) * settings.oversampling
    peaks = np.array(spikes if any(at < last for at in spikes) else [int(rng.uniform(0.2, 0.7) * last)])
    lead = int(0.005 * rate)
    ms = np.arange(-lead, int(0.15 * rate)) * 1000 / rate
    fall_ms = rng.uniform(0.6, 1.1)
    rising = 0.85 * np.exp(-0.5 * (ms / 0.25) ** 2) + 0.15 * np.exp(-np.abs(ms))
    spike = np.where(ms < 0, rising, np.exp(-((np.abs(ms) / fall_ms) ** 1.5)))
    after = np.maximum(ms, 0)
    undershoot = np.exp(-after / rng.uniform(8, 25)) - np.exp(-after / (1.5 * fall_ms))
    height = rng.uniform(25, 45) - rest[0] - plateau
    waveform = height * spike - plateau * rng.uniform(0.35, 0.6) * undershoot
    return Activity(rest, slow + add_at(peaks, waveform, lead, settings.samples), peaks)

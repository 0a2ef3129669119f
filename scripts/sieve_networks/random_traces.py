"""Random traces for the trace network to learn from, in units of the noise."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

FRAMES = 4096
SUBSTEPS = 6


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def unit(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-9)


def decay(values: np.ndarray, frames: float) -> np.ndarray:
    keep = np.exp(-1 / frames)
    return signal.lfilter([1 - keep], [1, -keep], values)


def wander(rng: Generator, frames: float) -> np.ndarray:
    frequencies = np.fft.rfftfreq(2 * FRAMES) * 2 * np.pi * frames
    response = np.exp(-(frequencies**2) / 2) if rng.random() < 0.6 else (1 + frequencies**2) ** -rng.uniform(0.5, 1.5)
    return unit(np.fft.irfft(np.fft.rfft(rng.standard_normal(2 * FRAMES)) * response)[:FRAMES])


def rhythm(rng: Generator) -> np.ndarray:
    pace = log_uniform(rng, 0.01, 2.5 if rng.random() < 0.3 else 0.3)
    return unit(np.sin(np.cumsum(pace * (1 + rng.uniform(0, 0.15) * wander(rng, 150))) + rng.uniform(0, 7)))


def episodes(rng: Generator) -> np.ndarray:
    """On and off, as a stimulus, a lamp or a shutter."""
    if rng.random() < 0.5:
        return (wander(rng, log_uniform(rng, 40, 400)) > rng.uniform(-0.7, 1.2)).astype(float)
    period = log_uniform(rng, 100, 2500)
    return ((np.arange(FRAMES) / period + rng.random()) % 1 < rng.uniform(0.15, 0.7)).astype(float)


def neuron(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """An integrate-and-fire cell as a camera sees it, with spikes of height 1; and its spikes alone."""
    membrane, synapse = log_uniform(rng, 3, 30), log_uniform(rng, 1.5, 12)
    drive = rng.uniform(0.05, 0.35) * unit(decay(rng.standard_normal(FRAMES), synapse))
    if rng.random() < 0.45:
        drive *= log_uniform(rng, 0.1, 1)
        drive += episodes(rng) * (rng.uniform(0.8, 2) + 0.3 * wander(rng, 500))
    else:
        drive += rng.uniform(0.3, 1.1) + rng.uniform(0, 0.3) * wander(rng, log_uniform(rng, 30, 500))
    if rng.random() < 0.3:
        drive += rng.uniform(0, 0.3) * rhythm(rng)
    reset, fatigue, recovery = rng.uniform(0.2, 0.95), rng.uniform(0, 0.5), np.exp(-1 / log_uniform(rng, 10, 120))
    level, tired, last = 0.0, 0.0, -9
    below, events = np.empty(FRAMES), np.zeros(FRAMES * SUBSTEPS)
    for frame, target in enumerate(drive.tolist()):
        level += (target - tired - level) / membrane
        tired *= recovery
        if level > 1 and frame > last + 2:
            level, tired, last = reset, tired + fatigue, frame
            events[frame * SUBSTEPS + rng.integers(SUBSTEPS)] = rng.uniform(0.8, 1)
        below[frame] = level
    if rng.random() < 0.3:
        # Spikes that the voltage at this place foretells loosely or not at all, down to a single one.
        events[:] = 0
        hazard = np.exp(unit(below).clip(max=3) * rng.uniform(0, 2.5) * (rng.random() < 0.7)).clip(min=0.05)
        at = rng.choice(FRAMES, int(log_uniform(rng, 1, 150)), p=hazard / hazard.sum())
        if rng.random() < 0.3:
            at = np.concatenate([at, at[::3] + rng.integers(3, 14)]) % FRAMES
        events[at * SUBSTEPS + rng.integers(SUBSTEPS, size=len(at))] = rng.uniform(0.7, 1, len(at))
    time = (np.arange(30 * SUBSTEPS) + 0.5) / SUBSTEPS / log_uniform(rng, 0.12, 0.9 if rng.random() < 0.85 else 3)
    shape = time ** rng.uniform(0.5, 2.5) * np.exp(-1.4 * time)
    # A scanned pixel, or a short exposure, sees only a moment of each frame.
    exposure = SUBSTEPS if rng.random() < 0.65 else 1
    shape /= ndimage.uniform_filter1d(shape, exposure, mode="constant").max()
    spikes = signal.oaconvolve(events, shape)[: len(events)].reshape(-1, SUBSTEPS)[:, -exposure:].mean(1)
    voltage = spikes + below * log_uniform(rng, 0.1, 0.5)
    if rng.random() < 0.4:
        frames = log_uniform(rng, 2, 20)
        voltage += decay(np.roll(events.reshape(-1, SUBSTEPS).sum(1), 1), frames) * frames * rng.uniform(-0.2, 0.12)
    if rng.random() < 0.2:
        lag = log_uniform(rng, 0.4, 4)
        voltage, spikes = decay(voltage, lag), decay(spikes, lag)
    height = max(spikes.max(), 0.3)
    return voltage / height, spikes / height


def transients(rng: Generator) -> np.ndarray:
    """Calcium transients, or the long action potentials of a heart."""
    if rng.random() < 0.65:
        events = (rng.random(FRAMES) < log_uniform(rng, 0.0005, 0.04)) * rng.exponential(1, FRAMES)
        trace = decay(decay(events, log_uniform(rng, 2, 150)), log_uniform(rng, 0.2, 4))
    else:
        phase = (np.arange(FRAMES) / log_uniform(rng, 30, 600) + rng.random()) % 1
        trace = decay(np.exp(-((phase / rng.uniform(0.1, 0.6)) ** rng.uniform(1, 5))), log_uniform(rng, 0.3, 5))
    return trace / (trace.max() + 1e-9)


def random_trace(rng: Generator) -> np.ndarray:
    """(2, FRAMES): a clean trace whose events point up, and its spikes on a scale of 0 to 1."""
    trace, spikes = np.zeros(FRAMES), np.zeros(FRAMES)
    kind = rng.random()
    if kind < 0.7:
        voltage, spikes = neuron(rng)
        trace += voltage * (log_uniform(rng, 0.9, 12) if rng.random() < 0.8 else log_uniform(rng, 8, 150))
    elif kind < 0.8:
        trace += transients(rng) * log_uniform(rng, 1.5, 300)
    if rng.random() < (0.3 if kind < 0.8 else 0.9):
        trace += wander(rng, log_uniform(rng, 2, 200)) * log_uniform(rng, 0.05, 2 if kind < 0.8 else 40)
    if rng.random() < 0.1:
        trace += rhythm(rng) * log_uniform(rng, 0.1, 5)
    if rng.random() < 0.08:
        trace += episodes(rng) * rng.choice([-1, 1]) * log_uniform(rng, 1, 1000)
    if rng.random() < 0.2:
        trace += np.exp(-np.arange(FRAMES) / log_uniform(rng, 500, 20000)) * rng.normal() * log_uniform(rng, 1, 100)
    if rng.random() < 0.1:
        at, length = rng.integers(FRAMES), int(log_uniform(rng, 1, 6))
        trace[at : at + length] += rng.choice([-1, 1]) * log_uniform(rng, 5, 30)
    return np.float32([trace, spikes.clip(0, 1)])

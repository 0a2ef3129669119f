"""Current-clamp recordings in ABF and NWB files, replayed as cells' voltages."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.signal import find_peaks

from voltsieve.errors import VoltsieveError
from voltsieve.simulation.activity import BAND_PICOAMPS, STEP_START, Activity, stimulus_bands
from voltsieve.simulation.chance import stream
from voltsieve.simulation.settings import Settings

SPIKE_PEAK, SPIKE_PROMINENCE = -10, 25
PLAUSIBLE_MEDIAN = (-150, -5)
LONGEST_SHIFT = 0.05
"""Each use of a sweep is delayed by up to this share of a segment, so cells that share it do not spike in step."""
MILLIVOLTS = {"mV": 1, "V": 1000}
PICOAMPS = {"pA": 1, "nA": 1000}


@dataclass(frozen=True)
class Sweep:
    """One stretch of a recording. Times are in samples."""

    millivolts: np.ndarray
    rate: float
    spikes: np.ndarray
    picoamps: float
    """The largest depolarising step, or 0 if there is none or the file does not say."""
    onset: int


def read_recording(path: Path) -> list[Sweep]:
    """A file's current-clamp sweeps, of which at least one has a spike."""
    readers = {".abf": _read_abf, ".nwb": _read_nwb}
    if path.suffix.lower() not in readers:
        raise VoltsieveError(f"{path} is not named .abf or .nwb. Give a current-clamp recording in either format.")
    try:
        sweeps = [sweep for parts in readers[path.suffix.lower()](path) if (sweep := _sweep(*parts))]
    except VoltsieveError:
        raise
    except Exception as error:  # pyabf raises plain Exception, among many others, on a damaged file.
        raise VoltsieveError(f"Could not read {path}: {error}. Check that the file is whole.") from error
    if not sweeps:
        raise VoltsieveError(
            f"{path} holds no membrane voltage with a median between {PLAUSIBLE_MEDIAN[0]} and {PLAUSIBLE_MEDIAN[1]} "
            "mV. Give a current-clamp recording, not a voltage-clamp one, and check its units."
        )
    if not any(len(sweep.spikes) for sweep in sweeps):
        raise VoltsieveError(f"{path} has no spike that passes {SPIKE_PEAK} mV. Give a recording of a spiking cell.")
    return sweeps


def _sweep(millivolts: np.ndarray, rate: float, picoamps: np.ndarray | None) -> Sweep | None:
    # An aborted sweep is padded with zeros or NaN.
    recorded = np.flatnonzero(np.isfinite(millivolts) & (millivolts != 0))
    if len(recorded) < 2 or not PLAUSIBLE_MEDIAN[0] < np.median(millivolts[recorded]) < PLAUSIBLE_MEDIAN[1]:
        return None
    millivolts = np.interp(np.arange(recorded[-1] + 1), recorded, millivolts[recorded]).astype(np.float32)
    spikes, _ = find_peaks(
        millivolts, height=SPIKE_PEAK, prominence=SPIKE_PROMINENCE, distance=1 + 0.001 * rate, wlen=3 + 0.1 * rate
    )
    step = np.zeros(1) if picoamps is None else np.nan_to_num(picoamps - picoamps[0])
    # The level at which most charge flows is the stimulus; a test pulse before it is brief.
    levels, durations = np.unique(np.rint(step), return_counts=True)
    level = max(0, levels[np.argmax(levels * durations)])
    return Sweep(millivolts, rate, spikes, float(level), int(np.argmax(np.rint(step) == level)))


def _read_abf(path: Path) -> Iterator[tuple[np.ndarray, float, np.ndarray | None]]:
    try:
        import pyabf
    except ImportError:
        raise VoltsieveError(f"Reading {path} needs pyabf. Install it with: pip install 'voltsieve[abf]'") from None
    file = pyabf.ABF(path)
    units = [unit.strip("\0 ") for unit in file.adcUnits]
    # In voltage clamp the first channel is the current, and a channel in mV only monitors the command.
    for channel in [index for index, unit in enumerate(units) if unit in MILLIVOLTS][:1]:
        for number in file.sweepList:
            file.setSweep(number, channel)
            scale = PICOAMPS.get(file.sweepUnitsC)
            yield file.sweepY * MILLIVOLTS[units[channel]], file.dataRate, file.sweepC * scale if scale else None


def _read_nwb(path: Path) -> Iterator[tuple[np.ndarray, float, np.ndarray | None]]:
    import h5py

    def series(group: Any, *kinds: str) -> Iterator[Any]:
        for item in group.values():
            if isinstance(item, h5py.Group):
                yield from [item] if np.str_(item.attrs.get("neurodata_type")) in kinds else series(item, *kinds)

    def in_si_units(item: Any) -> np.ndarray:
        data = item["data"]
        return data[()] * np.float64(data.attrs.get("conversion", 1)) + data.attrs.get("offset", 0)

    with h5py.File(path, "r") as file:
        stimuli = {
            item.attrs["sweep_number"]: item
            for item in series(file.get("stimulus/presentation", {}), "CurrentClampStimulusSeries")
            if "sweep_number" in item.attrs
        }
        for item in series(file.get("acquisition", {}), "CurrentClampSeries", "IZeroClampSeries"):
            if "starting_time" in item:
                rate = item["starting_time"].attrs["rate"]
            else:
                rate = 1 / np.median(np.diff(item["timestamps"]))
            stimulus = stimuli.get(item.attrs.get("sweep_number"))
            yield 1e3 * in_si_units(item), float(rate), None if stimulus is None else 1e12 * in_si_units(stimulus)


def replayed(settings: Settings, cell: int, sweeps: list[Sweep]) -> Activity:
    """One sweep for each segment, drawn from those in the segment's band of current or else nearest to it."""
    rng = stream(settings.seed, "activity", cell)
    currents = np.array([sweep.picoamps for sweep in sweeps])
    edges = np.array(settings.segment_edges) * settings.oversampling
    pieces = []
    for samples, band in zip(np.diff(edges), stimulus_bands(settings), strict=True):
        misses = np.maximum(np.abs(currents - band - BAND_PICOAMPS / 2), BAND_PICOAMPS / 2)
        sweep = sweeps[rng.choice(np.flatnonzero(misses == misses.min()))]
        length = samples * sweep.rate / settings.sample_rate
        if sweep.picoamps:
            start = sweep.onset - length * (STEP_START + rng.uniform(0, LONGEST_SHIFT))
        else:
            start = rng.uniform(-LONGEST_SHIFT * length, max(0, len(sweep.millivolts) - length))
        pieces.append(_excerpt(sweep, start, samples, settings))
    if not any(len(piece.spikes) for piece in pieces):
        # Every active cell gets a spike to find, however short the movie.
        sweep = max(sweeps, key=lambda sweep: len(sweep.spikes))
        start = rng.choice(sweep.spikes) - rng.uniform(0.3, 0.6) * samples * sweep.rate / settings.sample_rate
        pieces[-1] = _excerpt(sweep, start, samples, settings)
    return Activity(
        rest=np.concatenate([piece.rest for piece in pieces]),
        change=np.concatenate([piece.change for piece in pieces]),
        spikes=np.concatenate(
            [piece.spikes + first for piece, (first, _) in zip(pieces, pairwise(edges), strict=True)]
        ),
    )


def _excerpt(sweep: Sweep, start: float, samples: int, settings: Settings) -> Activity:
    """`samples` at the simulation's rate, from the sweep's sample `start`. Outside the sweep, the cell rests."""
    stride = sweep.rate / settings.sample_rate
    rest = float(np.median(sweep.millivolts[: int(0.01 * sweep.rate) + 1]))
    first = max(0, int(start - stride))
    part = uniform_filter1d(sweep.millivolts[first : int(start + (samples + 1) * stride) + 1], int(stride) | 1)
    change = np.interp(start - first + stride * np.arange(samples), np.arange(len(part)), part - rest, left=0, right=0)
    spikes = np.rint((sweep.spikes - start) / stride).astype(int)
    return Activity(np.array([rest]), change, spikes[(spikes >= 0) & (spikes < samples)])

"""Deciding which cells spike, when, and in which direction, on raw and denoised traces alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from voltsieve.analysis.beats import UPSTROKES, find_beats
from voltsieve.analysis.peaks import FEW, Peaks, baseline_window, find_peaks, is_white, split_trace
from voltsieve.analysis.rois import Rois
from voltsieve.analysis.traces import around_events, fill_gaps, half_width, slow_baseline, white_noise

FEWEST_FRAMES = 16
LEAST_SURPRISE = 4.0
# Tried in turn until some cell spikes: a slow indicator or a fast camera makes spikes wider.
WIDTHS = (1, 3, 9)
# The largest share of a cell's spike that shows in a region that it touches, and in one farther away.
TOUCHING_LEAK, DISTANT_LEAK = 0.6, 0.15
TOUCHING_PIXELS = 4
# A cell is compared with this many spiking cells that are nearest, and this many with the largest spikes anywhere.
NEAREST_SOURCES, LARGEST_SOURCES = 12, 4


@dataclass(frozen=True)
class Spikes:
    """One cell's spikes."""

    frames: np.ndarray
    heights: np.ndarray
    """Above the local baseline, in the trace's units; negative for spikes that point down."""
    polarity: int
    """1 or -1. A silent cell has that of the others, and 0 if none spikes."""
    width: int
    """The duration in frames that the search was tuned to."""
    peaks: Peaks | None = None
    """The evidence for them."""


@dataclass(frozen=True)
class _Recording:
    traces: list[np.ndarray]
    raw: bool
    camera_noise: np.ndarray
    touching: list[list[int]]
    centres: np.ndarray
    """(cell, 2) rows and columns; all zero if unknown."""


@dataclass(frozen=True)
class _Cell:
    brief: np.ndarray
    subthreshold: float
    """The range of the activity under the spikes."""
    camera_noise: float
    """The deviation of the raw trace's noise; zero if unknown."""
    raw: bool
    brightness: float
    step: float
    """The least by which two values of the trace can differ."""
    peaks: Peaks | None = None


def find_spikes(traces: np.ndarray, rois: Rois | None = None, camera_noise: np.ndarray | None = None) -> list[Spikes]:
    """The spikes of (cell, t) fluorescence traces from one recording. Cells are judged together, so pass all.

    `rois` tells which cells touch, and so may hold a large copy of each other's spikes. `camera_noise` is
    each trace's deviation before it was denoised, which helps with the weakest cells.
    """
    found: list[Peaks | None] = [None] * len(traces)
    width = 1
    if len(traces) and traces.shape[1] >= FEWEST_FRAMES and (traces != traces[:, :1]).any():
        finite = [fill_gaps(np.asarray(trace, float)) for trace in traces]
        white = [is_white(trace, split_trace(trace, 1)[0]) for trace in finite if np.ptp(trace)]
        raw = 2 * sum(white) >= len(white)
        noise = np.fmax([white_noise(trace) * raw for trace in finite], 0 if camera_noise is None else camera_noise)
        touching = rois.neighbours(TOUCHING_PIXELS) if rois else [[]] * len(finite)
        centres = rois.centres() if rois else np.zeros((len(finite), 2))
        found, width = _brief_spikes(_Recording(finite, raw, noise, touching, centres))
        beats, upstroke = long_spikes(finite)
        # In a denoised trace, a stimulus and a few slow swings can look alike. The raw noise tells how small they are.
        least = 3 * np.sqrt(2 / upstroke) * noise
        beats = [
            own if own and (len(own.frames) >= FEW or own.size > least[i]) else None for i, own in enumerate(beats)
        ]
        # The tip of a long action potential also passes for a brief spike, but a much smaller one.
        if _typical_size(beats) > (2 if width < WIDTHS[-1] else 0.8) * _typical_size(found):
            found, width = beats, upstroke
    polarity = _polarity([peaks for peaks in found if peaks])
    return [
        Spikes(peaks.frames, peaks.sign * peaks.heights, peaks.sign, width, peaks)
        if peaks
        else Spikes(np.empty(0, int), np.empty(0), polarity, width)
        for peaks in found
    ]


def long_spikes(traces: Sequence[np.ndarray]) -> tuple[list[Peaks | None], int]:
    """Each finite trace's long action potentials, and the frames that their upstroke may take."""
    tries = [([find_beats(trace, upstroke) for trace in traces], upstroke) for upstroke in UPSTROKES]
    beats, upstroke = max(tries, key=lambda attempt: sum(len(peaks.frames) for peaks in attempt[0] if peaks))
    sizes = {i: _sizes(peaks, abs(float(np.median(traces[i])))) for i, peaks in enumerate(beats) if peaks}
    # Tissue scatters light, so a patch that does not beat still shows a part of the beats around it.
    least = 0.45 * np.median(list(sizes.values()), axis=0) if sizes else 0
    return [peaks if peaks and (sizes[i] > least).any() else None for i, peaks in enumerate(beats)], upstroke


def _typical_size(found: Sequence[Peaks | None]) -> float:
    return float(np.median([peaks.size for peaks in found if peaks] or [0]))


def _brief_spikes(recording: _Recording) -> tuple[list[Peaks | None], int]:
    """Each trace's spikes, and the width that suits them."""
    for width in (width for width in WIDTHS if baseline_window(width) <= len(recording.traces[0])):
        found = _search(recording, width)
        if any(found):
            measured = _measured_width(recording.traces, found, width)
            # Noise favours sharp peaks, so the measured width is too low if anything.
            wider = max(measured, width + 1)
            others = _search(recording, wider) if recording.raw or measured > 3 * width else []
            clearer = recording.raw and _evidence(others) > _evidence(found)
            return (others, wider) if clearer or (measured > 3 * width and any(others)) else (found, width)
    return [None] * len(recording.traces), 1


def _evidence(found: Sequence[Peaks | None]) -> float:
    """Grows as raw traces' spikes come out of the camera's noise, until they are beyond doubt."""
    return sum(np.log(min(peaks.surprise, 100)) for peaks in found if peaks)


def _search(recording: _Recording, width: int) -> list[Peaks | None]:
    """Each trace's spikes of about `width` frames, if it has any."""
    cells = [_describe(recording, index, width) for index in range(len(recording.traces))]
    # A denoiser flattens a silent cell, so the others show better how large a change can be without being a spike.
    usual = np.quantile([cell.subthreshold for cell in cells], 0.75)
    cells = [replace(cell, subthreshold=max(cell.subthreshold, usual)) for cell in cells]
    sources: dict[int, _Cell] = {}
    mixed, sizes = list(cells), np.zeros(len(cells))
    # Cells that overlap leak into each other, so the larger ones are cleaned again once the smaller are known.
    for index in 2 * sorted(range(len(cells)), key=lambda i: -peaks.size if (peaks := mixed[i].peaks) else 0):
        sources.pop(index, None)
        sizes[index] = 0
        if not mixed[index].peaks:
            continue
        limits = [(sources[other], limit) for other, limit in _likely_sources(recording, index, sizes)]
        cell = cells[index] = _without_copies(mixed[index], limits, width)
        if cell.peaks and _convincing(cell, width):
            sources[index], sizes[index] = cell, cell.peaks.size
    peers = [cell for cell in sources.values() if cell.peaks and cell.peaks.alike] or list(sources.values())
    polarity = _polarity([cell.peaks for cell in peers if cell.peaks])
    typical = (
        np.median([_sizes(c.peaks, c.brightness) for c in peers if c.peaks], axis=0) if peers else np.full(2, np.inf)
    )
    return [
        cell.peaks if _fits_in(cell, index in sources, typical, polarity, width) else None
        for index, cell in enumerate(cells)
    ]


def _likely_sources(recording: _Recording, index: int, sizes: np.ndarray) -> list[tuple[int, float]]:
    """The cells whose spikes may show in this one, largest first, each with the largest share that leaks.

    `sizes` is zero for a cell that is not known to spike. Comparing every pair would take quadratic time.
    """
    spiking, touching = np.flatnonzero(sizes), set(recording.touching[index])
    if len(spiking) > NEAREST_SOURCES + LARGEST_SOURCES:
        distances = np.hypot(*(recording.centres[spiking] - recording.centres[index]).T)
        nearest = np.argpartition(distances, NEAREST_SOURCES)[:NEAREST_SOURCES]
        largest = np.argpartition(-sizes[spiking], LARGEST_SOURCES)[:LARGEST_SOURCES]
        spiking = spiking[np.r_[nearest, largest]]
    chosen = {*spiking.tolist(), *(other for other in touching if sizes[other])}
    return [(i, TOUCHING_LEAK if i in touching else DISTANT_LEAK) for i in sorted(chosen, key=lambda i: -sizes[i])]


def _describe(recording: _Recording, index: int, width: int) -> _Cell:
    trace, noise = recording.traces[index], recording.camera_noise[index]
    brief, slow = split_trace(trace, width)
    low, high = np.quantile(slow - slow_baseline(slow[None], 1000 * width)[0], [0.025, 0.975])
    levels, brightness = np.unique(trace), abs(float(np.median(trace)))
    # Counts come in steps, and rounding makes even a flat trace flicker by one of them.
    step = np.diff(levels).min() if len(levels) > FEW else float(np.array_equal(levels, levels.round()))
    step = max(step, 3e-6 * brightness, 1e-9 * np.ptp(levels), np.finfo(float).tiny)
    return _with_peaks(_Cell(brief, high - low, noise, recording.raw, brightness, step), width)


def _with_peaks(cell: _Cell, width: int) -> _Cell:
    removed = 0 if cell.raw else cell.camera_noise
    both = [peaks for sign in (1, -1) if (peaks := find_peaks(cell.brief, sign, width, cell.step, removed))]
    # A wide median leaves more of the slow signal, which is not quite the noise that the surprise assumes.
    likely = [peaks for peaks in both if peaks.surprise >= LEAST_SURPRISE + 3 * (width > 2)]
    return replace(cell, peaks=max(likely, key=lambda peaks: np.sum(peaks.heights**2), default=None))


def _without_copies(cell: _Cell, sources: Sequence[tuple[_Cell, float]], width: int) -> _Cell:
    """The cell without what it holds of larger cells' spikes. Each source comes with the largest share that leaks."""
    assert cell.peaks
    brief, explained, time = cell.brief.copy(), np.zeros(len(cell.brief)), np.arange(len(cell.brief))
    for source, limit in sources:
        assert source.peaks
        frames = source.peaks.frames
        np.maximum.at(explained, around_events(time, frames, width), limit * source.peaks.heights[:, None])
        share = np.median(brief[frames] / source.brief[frames])
        if 4 * cell.peaks.noise / np.sqrt(len(frames)) < abs(share) * source.peaks.size < limit * source.peaks.size:
            span = np.unique(around_events(time, frames, 3 * width))
            brief[span] -= share * source.brief[span]
    # A denoiser copies some spikes and not others, which no single share removes.
    if np.mean(cell.peaks.heights < explained[cell.peaks.frames]) > 0.7 + 0.3 * np.mean(explained > cell.peaks.size):
        brief[np.abs(brief) < explained] = 0
    if np.array_equal(brief, cell.brief):
        return cell
    return _with_peaks(replace(cell, brief=brief), width)


def _convincing(cell: _Cell, width: int) -> bool:
    """Whether a cell's peaks are spikes, without the example of other cells' spikes."""
    peaks = cell.peaks
    if not peaks or _too_faint(cell, width):
        return False
    large = peaks.one_sided and peaks.size > (0.45 if len(peaks.frames) >= FEW else 0.6) * cell.subthreshold
    if not peaks.apart:
        return large and width < WIDTHS[1] and _over_noise(cell, width) > 6
    if width >= WIDTHS[-1]:
        # Synaptic potentials last this long too, but they differ in height.
        lower, upper = np.quantile(peaks.heights, [0.1, 0.9])
        return large and len(peaks.frames) >= 3 and upper - lower < 0.3 * peaks.size + 2.6 * peaks.noise
    tall = _over_noise(cell, width) > (3 if _lopsided(cell) else 5)
    return large or tall or (peaks.alike and peaks.size > 0.3 * cell.subthreshold)


def _lopsided(cell: _Cell) -> bool:
    """Whether the peaks point one way. A raw trace's surprise has shown that; a denoiser's bumps point both ways."""
    return bool(cell.peaks and (cell.peaks.one_sided or cell.raw))


def _over_noise(cell: _Cell, width: int) -> float:
    """The peaks' height in deviations of the camera's noise over `width` frames; NaN if that is unknown."""
    return cell.peaks.size * np.sqrt(width) / cell.camera_noise if cell.peaks and cell.camera_noise else np.nan


def _too_faint(cell: _Cell, width: int) -> bool:
    """Whether the peaks are no more than what a denoiser makes of noise, or smaller than any indicator's spikes."""
    assert cell.peaks
    count, height = len(cell.peaks.frames), _over_noise(cell, width)
    few = count < 1.5 * _by_chance(cell, width)
    return height < (1.3 if count >= FEW else 3.5) or few or cell.peaks.size < 1e-4 * cell.brightness


def _by_chance(cell: _Cell, width: int) -> float:
    """How many peaks of this size a denoiser would make of noise; NaN if the camera's noise is unknown."""
    # It lets the tallest peaks of noise through as spikes, and shrinks the lower of them.
    before = np.interp(_over_noise(cell, width), (1.3, 2.2, 3.5, 10), (2.3, 2.7, 3.1, 9.5))
    return 0 if cell.raw else len(cell.brief) * special.ndtr(-before)


def _fits_in(cell: _Cell, convincing: bool, typical: np.ndarray, polarity: int, width: int) -> bool:
    """Whether a cell's peaks are spikes, given the `typical` sizes and the polarity of the clearest cells' spikes."""
    peaks = cell.peaks
    if not peaks or _too_faint(cell, width):
        return False
    relative = np.max(_sizes(peaks, cell.brightness) / typical)
    if peaks.sign == -polarity:
        return convincing and relative > 0.3 and (peaks.alike or _over_noise(cell, width) > 6)
    if len(peaks.frames) < FEW:
        return relative > 0.3 if convincing else relative > 0.75 and (peaks.apart or peaks.one_sided)
    if convincing:
        return relative > (0.06 if _over_noise(cell, width) > 3 else 0.15 if peaks.alike else 0.3)
    # A denoiser shrinks weak spikes by varying amounts, so they no longer form a group.
    many = not cell.raw and len(peaks.frames) > max(1.5 * FEW, 3 * _by_chance(cell, width))
    return relative > (0.25 if many and cell.camera_noise else 0.4) and _lopsided(cell)


def _sizes(peaks: Peaks, brightness: float) -> np.ndarray:
    """The height of a cell's spikes, absolute and relative to its brightness, since a dim cell has small ones."""
    return peaks.size / np.array([1, max(brightness, peaks.size)])


def _polarity(found: Sequence[Peaks]) -> int:
    return int(np.sign(sum(peaks.sign * min(peaks.surprise, 30) for peaks in found) or len(found)))


def _measured_width(traces: Sequence[np.ndarray], found: Sequence[Peaks | None], width: int) -> int:
    """The width at half height of the cells' mean spike, in whole frames."""
    widths = []
    for trace, peaks in zip(traces, found, strict=True):
        if peaks:
            shape = peaks.sign * around_events(trace, peaks.frames, baseline_window(width)).mean(0)
            widths.append(half_width(shape - np.median(shape)))
    return int(np.clip(np.median(np.nan_to_num(widths)), 1, 2 * WIDTHS[-1]))

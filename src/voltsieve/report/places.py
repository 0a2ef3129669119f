"""The most active places of a movie, and what became of their spikes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from voltsieve.analysis.excerpt import bin_frames, brief_part
from voltsieve.analysis.traces import around_events, divide, white_noise
from voltsieve.report.survey import Survey

# In deviations of the noise: a peak worth measuring, and one that noise does not make.
CANDIDATE, CERTAIN = 2.5, 5.0
AVERAGE_REACH = 15
Box = tuple[slice, slice]


@dataclass(frozen=True)
class Kept:
    """The size of a place's peaks before and after denoising, in deviations of that measurement's noise."""

    raw: float
    denoised: float

    @property
    def decisive(self) -> bool:
        """Whether the peaks are real, and a loss, if there seems to be one, is more than the luck of one place."""
        return self.raw > CERTAIN and (self.share > 0.75 or self.raw - self.denoised > 3.5)

    @property
    def share(self) -> float:
        # A measurement is used only if it is certain, which favours those that noise made a little larger.
        return min(self.denoised / (self.raw - CERTAIN / self.raw), max(1, self.denoised / self.raw))


def pool(measures: Sequence[Kept]) -> Kept:
    """Independent measurements as one."""
    scale = len(measures) ** 0.5 or 1
    return Kept(sum(kept.raw for kept in measures) / scale, sum(kept.denoised for kept in measures) / scale)


@dataclass(frozen=True)
class Place:
    """A small square of the frame. Frames are counted along the sample."""

    box: Box
    """Rows and columns, in pixels."""
    raw: np.ndarray
    denoised: np.ndarray
    """Its mean brightness, in the movie's units."""
    sign: int
    spikes: np.ndarray
    """The frames of its clearer peaks in the raw movie, tallest first."""
    averages: np.ndarray
    """The (raw or denoised, t) mean around those peaks, in the rows that did not find them, less its first values."""
    height: Kept
    sharpness: Kept
    """The same for how far the peaks rise above the frame before and the frame after."""
    certain: np.ndarray
    erased: np.ndarray
    invented: np.ndarray
    """The frames of unmistakable peaks: in the raw movie, in it alone, and in the denoised movie alone."""

    @property
    def position(self) -> str:
        rows, columns = self.box
        return f"x {(columns.start + columns.stop) // 2}, y {(rows.start + rows.stop) // 2}"

    @property
    def spiking(self) -> bool:
        return self.height.decisive


def find_places(survey: Survey) -> list[Place]:
    """The places where the raw movie or the residual is most active, the clearest spikes first."""
    boxes = _choose(survey)
    if not boxes:
        return []
    parts = []
    shared: dict[int, list[float]] = {box[0].stop - box[0].start: [] for box, _ in boxes}
    for load in survey.loaders:
        bins = load()
        parts.append(
            [
                [(bins[m][:, :, y, x] + bins["level"][:, y, x]).sum((2, 3)) for m in ("raw", "denoised")]
                for (y, x), _ in boxes
            ]
        )
        # Neighbouring rows share more of their noise in a larger square, which has relatively less edge.
        if (len(parts) - 1) * bins["raw"].size < 2_000_000:
            for side, values in shared.items():
                values.append(_shared_noise(bin_frames(bins["raw"], side, side)))
    pairs = []
    for (box, by_peaks), traces in zip(boxes, np.concatenate(parts, axis=2), strict=True):
        halves = traces.swapaxes(1, 2) * survey.unit / survey.counts[:, *box].sum((1, 2))[:, None]
        correlation = float(np.mean(shared[box[0].stop - box[0].start]))
        pair = _measure(survey, box, halves, correlation)
        if not by_peaks:
            # Neither half's peaks led here, so the halves may also change roles, which doubles the evidence.
            swapped = _measure(survey, box, halves[:, ::-1], correlation)
            pair = [replace(one, height=pool([one.height, two.height])) for one, two in zip(pair, swapped, strict=True)]
        pairs.append(pair)
    # Left to choose, a place of pure noise would take whichever direction happens to look like spikes.
    usual = int(np.argmax(np.sum([[max(place.height.raw, 0) ** 2 for place in pair] for pair in pairs], axis=0)))
    clearer = (max(pair, key=lambda place: place.height.raw) for pair in pairs)
    places = [own if own.spiking else pair[usual] for own, pair in zip(clearer, pairs, strict=True)]
    return sorted(places, key=lambda place: -place.height.raw * place.spiking)


def _choose(survey: Survey) -> list[tuple[Box, bool]]:
    """Squares of bins that do not overlap, the likeliest to spike first, and whether peaks led to each."""
    small, large, left = (survey.burstiness(name) for name in ("small", "large", "left"))
    brightness = divide(survey.sums["level"], survey.sums["present"] * survey.counts.sum(0), 0)
    bright, slow = (
        ndimage.uniform_filter(image, 3, origin=-1, mode="nearest")
        for image in (brightness - ndimage.grey_opening(brightness, 9), survey.persistence("fine")[0])
    )
    # For each kind of place: its maps, each with its squares' spacing and side; its least score; how many.
    kinds = [
        # A larger square has to be clearly better, since it may hold several cells.
        ([(small, 1, 2), (0.8 * large, 2, 4)], CERTAIN, 24),
        ([(left, 1, 2)], CERTAIN, 8),
        # Spikes that are too faint to find a place by are still likeliest in bright cells.
        ([(bright, 1, 3)], 0.2 * bright.max(), 12),
        ([(slow, 1, 3)], CERTAIN, 4),
        ([(small, 1, 2), (large, 2, 4)], 0, 4),
    ]
    taken = np.zeros(brightness.shape, bool)
    boxes: list[tuple[Box, bool]] = []
    for maps, least, count in kinds:
        squares = [
            (score[y, x], y * step, x * step, side)
            for score, step, side in maps
            for y, x in np.argwhere(score > least).tolist()
        ]
        wanted = len(boxes) + count
        for _, y, x, side in sorted(squares, reverse=True):
            box = slice(y, y + side), slice(x, x + side)
            if len(boxes) < wanted and not taken[box].any():
                taken[box] = True
                boxes.append((box, side != 3))
    return boxes


def _shared_noise(bins: np.ndarray) -> float:
    """The correlation between the noise of the two halves of (t, half, y, x) bins, as at most places."""
    flat = bins.reshape(len(bins), 2, -1)
    even, odd = np.diff(flat[..., :: 1 + flat.shape[2] // 256], axis=0).swapaxes(0, 1)
    correlation = divide((even * odd).sum(0), np.sqrt((even**2).sum(0) * (odd**2).sum(0)))
    return float(np.nanmedian(correlation)) if np.isfinite(correlation).any() else 0.0


def _measure(survey: Survey, box: Box, halves: np.ndarray, shared: float) -> list[Place]:
    """A place from its (raw or denoised, half, t) traces, taking its spikes to point up, and then down."""
    stretches = survey.sample.stretches
    brief, sharp = (
        np.concatenate([brief_part(halves[..., s.start : s.stop].T, reach) for s in stretches]).T for reach in (7, 1)
    )
    rows, columns = (
        slice(span.start * survey.size, min(span.stop * survey.size, length))
        for span, length in zip(box, survey.sample.shape[1:], strict=True)
    )
    return [_follow_peaks((rows, columns), halves, brief, sharp, shared, sign) for sign in (1, -1)]


def _follow_peaks(
    box: Box, halves: np.ndarray, brief: np.ndarray, sharp: np.ndarray, shared: float, sign: int
) -> Place:
    """Find peaks in the raw movie's first half, and measure them in the second half of both movies."""
    finder = _in_deviations(brief[0, 0], brief[0, 0])
    frames = _tops(sign * finder, CANDIDATE)
    weights = (sign * finder[frames] - CANDIDATE + 0.5).clip(max=20)
    # What the second half shares with the noise of the first is taken out, so that a peak of noise measures zero.
    witness, sharp_witness = (sign * (part[:, 1] - shared * part[:, 0]) for part in (brief, sharp))
    witness, sharp_witness = (_in_deviations(part, part[0]) for part in (witness, sharp_witness))
    height, sharpness = (
        Kept(*(part[:, frames] @ weights / max(np.linalg.norm(weights), 1)).tolist())
        for part in (witness, sharp_witness)
    )

    raw, denoised = _in_deviations(brief.mean(1), brief[0].mean(0))
    certain = frames[(sign * finder[frames] > CERTAIN - 1) & (witness[0, frames] > CERTAIN - 1)]
    erased = certain[sign * denoised[certain] < 0.25 * sign * raw[certain]]
    peaks = _tops(np.abs(denoised), CERTAIN)
    lacking = np.abs(denoised[peaks]) - np.sign(denoised[peaks]) * raw[peaks]
    invented = peaks[lacking > np.maximum(CERTAIN, 0.75 * np.abs(denoised[peaks]))]

    spikes = frames[np.argsort(-weights, kind="stable")]
    spikes = spikes[sign * finder[spikes] > 0.5 * np.median(sign * finder[spikes[:5]])] if len(spikes) else spikes
    unbiased = (halves[:, 1] - shared * halves[:, 0]) / (1 - shared) if shared < 0.9 else halves[:, 1]
    averages = np.array([around_events(trace, spikes, AVERAGE_REACH).sum(0) for trace in unbiased]) / max(
        len(spikes), 1
    )
    averages -= averages[:, : AVERAGE_REACH // 2].mean(1, keepdims=True)
    return Place(
        box, halves[0].mean(0), halves[1].mean(0), sign, spikes, averages, height, sharpness, certain, erased, invented
    )


def _in_deviations(traces: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Traces over the noise of `reference`. Where photons are so few that most frames are equal, its spread serves."""
    noise = max(float(white_noise(reference)), 1.4826 * float(np.median(np.abs(reference)))) or float(reference.std())
    return divide(traces, np.array(noise), 0)


def _tops(trace: np.ndarray, least: float) -> np.ndarray:
    """The frames that are higher than `least` and than their neighbours."""
    return 1 + np.flatnonzero((trace[1:-1] > least) & (trace[1:-1] > trace[:-2]) & (trace[1:-1] >= trace[2:]))

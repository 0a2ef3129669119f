"""What each part of the page shows."""

from dataclasses import dataclass

import numpy as np

from voltsieve.analysis.noise import NoiseModel
from voltsieve.report.drawing import BLUE_TO_RED, GREYS, HEAT, Picture, Plot, limits, picture
from voltsieve.report.evidence import Evidence
from voltsieve.report.places import AVERAGE_REACH, Place
from voltsieve.report.survey import sum_windows

SHOWN_PLACES = 6
CLOSE_UP_FRAMES = 120
# The frames on each side of the shown one that make its baseline, and the most pixels to read for them.
BASELINE_REACH, BASELINE_PIXELS = 24, 4_000_000
STRUCTURE_SCALE = 0.0, 12.0


@dataclass(frozen=True)
class PlacePanel:
    place: Place
    overview: Plot
    close_up: Plot
    average: Plot | None


def shown_places(evidence: Evidence) -> list[Place]:
    """The clearest places, one for each cell, and first among them those where something went wrong."""
    troubled = [p for p in evidence.places if len(p.erased) or len(p.invented) or (p.spiking and p.height.share < 0.3)]
    shown: list[Place] = []
    for place in troubled[:2] + evidence.places:
        repeats = (
            other is place or (place.spiking and np.isin(place.spikes[:20], other.spikes).mean() > 0.5)
            for other in shown
        )
        if not any(repeats) and (place.spiking or len(shown) < SHOWN_PLACES // 2):
            shown.append(place)
    return shown[:SHOWN_PLACES]


def moment(place: Place) -> int:
    """The frame of the sample that is most worth seeing at a place."""
    return int(np.r_[place.erased, place.invented, place.spikes, len(place.raw) // 2][0])


def frame_views(evidence: Evidence, frame: int) -> tuple[list[Picture], list[Picture]]:
    """The raw, denoised and residual frame: as they are, and less the mean of the frames around."""
    reach = int(np.clip(BASELINE_PIXELS // np.prod(evidence.raw.shape[1:]) // 2, 4, BASELINE_REACH))
    start = max(0, frame - reach)
    frames, changes = [], []
    with np.errstate(invalid="ignore"):
        for movie in (evidence.raw, evidence.denoised):
            around = movie.read(start, frame + reach + 1)
            frames.append(around[frame - start].astype(float))
            changes.append(frames[-1] - around.mean(0, dtype=float))
        residual = frames[0] - frames[1]
    span = max(limits(np.abs(changes[0]), 0.001)[1], limits(np.abs(changes[1]), 0.001)[1])
    own_span = limits(np.abs(residual), 0.001)[1]
    shades = limits(frames[0], 0.001)
    return (
        [*(picture(image, *shades, GREYS) for image in frames), picture(residual, -own_span, own_span, BLUE_TO_RED)],
        [picture(image, -span, span, BLUE_TO_RED) for image in (*changes, residual)],
    )


def mean_picture(evidence: Evidence) -> Picture:
    mean = evidence.noise.mean if evidence.noise else evidence.raw.read(0, 1)[0]
    varying = mean[evidence.noise.sigma > 0] if evidence.noise and evidence.noise.sigma.any() else mean
    return picture(mean, *limits(varying, 0.003), GREYS)


def structure_picture(evidence: Evidence) -> Picture:
    """Where the residual is not noise: it lasts from frame to frame, or comes in bursts."""
    survey = evidence.survey
    lasting = survey.persistence("fine")[1]
    bursts = survey.burstiness("left")
    # Windows lie between bins, so each bin gets the mean of those that hold it.
    edges = [(size - own,) * 2 for size, own in zip(lasting.shape, bursts.shape, strict=True)]
    padded = np.pad(bursts, edges, "edge")[None]
    structure = np.maximum(lasting, (sum_windows(padded) / sum_windows(np.ones_like(padded)))[0])
    return picture(np.where(survey.sums["present"] > 0, structure, np.nan), *STRUCTURE_SCALE, HEAT)


def place_panel(evidence: Evidence, place: Place) -> PlacePanel:
    sample, rate = evidence.survey.sample, evidence.raw.rate
    time, along = sample.frames / (rate or 1), np.arange(len(sample))
    label, traces = "time (s)" if rate else "frame", {"raw": place.raw, "denoised": place.denoised}
    own = next(stretch for stretch in sample.stretches if moment(place) in stretch)
    start = max(own.start, min(moment(place) - CLOSE_UP_FRAMES // 2, own.stop - CLOSE_UP_FRAMES))
    near = slice(start, min(start + CLOSE_UP_FRAMES, own.stop))

    whole = len(sample) == len(evidence.raw)
    position = time if whole else along
    overview = Plot(570, 130, limits(position), _padded(np.r_[place.raw, place.denoised]), label)
    overview.band("close-up", position[near][0], position[near][-1])
    if not whole:
        overview.x_label += ", at the start of each sampled stretch"
        overview.x_marks = [
            (s.start, f"{time[s.start]:.{1 if rate else 0}f}")
            for s in sample.stretches[:: 1 + len(sample.stretches) // 9]
        ]
        for stretch in sample.stretches[1:]:
            overview.band("gap", stretch.start, stretch.start)
    close_up = Plot(290, 130, limits(time[near]), _padded(np.r_[place.raw[near], place.denoised[near]]), label)
    for style, trace in traces.items():
        overview.line(style, position, trace)
        close_up.line(style, time[near], trace[near])
    if not place.spiking:
        return PlacePanel(place, overview, close_up, None)
    lags = np.arange(-AVERAGE_REACH, AVERAGE_REACH + 1) * (1000 / rate if rate else 1)
    average = Plot(200, 130, limits(lags), _padded(place.averages), "ms from spike" if rate else "frames from spike")
    for style, shape in zip(traces, place.averages, strict=True):
        average.line(f"{style} mean", lags, shape)
    return PlacePanel(place, overview, close_up, average)


def noise_fit(noise: NoiseModel) -> Plot:
    live = noise.variance > 0
    order = np.argsort(noise.mean[live])
    mean, variance = noise.mean[live][order], noise.variance[live][order]
    # Most pixels are background, so half of the dots are spread over the range of brightness.
    x_range = limits(mean, 0.001)
    picked = np.r_[np.linspace(0, len(mean) - 1, 600), np.searchsorted(mean, np.linspace(*x_range, 600))].astype(int)
    picked = np.unique(picked[picked < len(mean)])
    picked = picked[(mean[picked] >= x_range[0]) & (mean[picked] <= x_range[1])]
    ends = noise.gain * np.array(x_range) + noise.intercept
    plot = Plot(520, 250, x_range, (0, 1.1 * max(limits(variance, 0.001)[1], *ends)), "mean", "variance")
    plot.dots("pixels", mean[picked], variance[picked])
    along = np.linspace(*x_range, 50)
    plot.line("denoised mean", along, noise.gain * along + noise.intercept)
    return plot


def noise_correlation(noise: NoiseModel) -> Plot:
    distance = np.arange(len(noise.along_x) + 1)
    curves = {
        "along-x": np.r_[1, noise.row_share + (1 - noise.row_share) * noise.along_x],
        "along-y": np.r_[1, noise.column_share + (1 - noise.column_share) * noise.along_y],
    }
    lowest = min(curve.min() for curve in curves.values())
    plot = Plot(520, 250, (-0.2, distance[-1] + 0.2), (min(lowest, 0) - 0.05, 1.05), "distance (pixels)", "correlation")
    for style, curve in curves.items():
        plot.line(style, distance, curve)
        plot.dots(f"{style} marks", distance, curve)
    return plot


def _padded(values: np.ndarray) -> tuple[float, float]:
    low, high = limits(values)
    return low - 0.05 * (high - low), high + 0.05 * (high - low)

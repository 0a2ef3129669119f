"""Telling signal from what white noise of unit variance does by chance. Time is the first axis."""

import torch

from voltsieve.analysis.filters import bin_frames

_BINNINGS = 4
_LEAST_BINS = 12
_PEAK = 3.0
# The mean and variance of one frame's term in `peakiness`, under Gaussian noise.
_PEAK_MEAN, _PEAK_VARIANCE = 4.1e-4, 4.0e-4


def binnings(frames: torch.Tensor) -> list[torch.Tensor]:
    """The frames as they are, then binned ever more coarsely. Faint cells show only in their slow signal."""
    levels = [frames]
    while len(levels) < _BINNINGS and len(levels[-1]) // 4 >= _LEAST_BINS:
        levels.append(bin_frames(levels[-1], 4))
    return levels


def noise_edge(rows: int, columns: int, margin: float) -> float:
    """A bound on the squared singular values of noise: `margin` Tracy-Widom units above the usual largest."""
    edge = rows**0.5 + columns**0.5
    return edge**2 + margin * edge * (rows**-0.5 + columns**-0.5) ** (1 / 3)


def excess_power(traces: torch.Tensor, freedom: torch.Tensor | float = 0.0) -> torch.Tensor:
    """How many standard errors each trace's power stands above noise, at its best binning.

    `freedom` counts the numbers that were fitted to this same noise in choosing the trace's footprint.
    """
    scores = []
    for binned in binnings(traces):
        bins = len(binned)
        # The noise level itself is known only to a few percent.
        expected = 1.02 * (1 + (freedom / bins) ** 0.5) ** 2
        # The cube root makes chi-squared nearly normal.
        spread = 2 / (9 * bins)
        scores.append(((binned.square().mean(0) / expected) ** (1 / 3) - 1 + spread) / spread**0.5)
    return torch.stack(scores).amax(0)


def peakiness(traces: torch.Tensor) -> torch.Tensor:
    """Evidence of rare, brief events, on about the scale of `excess_power`. It takes four events to reach 5."""
    total = traces.abs().sub_(_PEAK).clamp_(0, 2).square_().sum(0)
    return (total - _PEAK_MEAN * len(traces)) / (1.6 + 0.9 * (_PEAK_VARIANCE * len(traces)) ** 0.5)

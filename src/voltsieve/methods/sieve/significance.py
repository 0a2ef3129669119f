"""Telling signal from what white noise of unit variance does by chance. Time is the first axis."""

import math
from collections.abc import Sequence

import torch

from voltsieve.analysis.filters import bin_frames

_BINNINGS = 4
_LEAST_BINS = 12
# Chunks must be a multiple of this long, so that no bin is split.
LONGEST_BIN = 4 ** (_BINNINGS - 1)
# The spikes that are looked for: their height, the share of frames that have one, and the most that one counts for.
_SPIKE, _SPIKE_SHARE, _HIGHEST = 3.0, 0.005, 4.6


def bin_lengths(frames: int) -> list[int]:
    """The binnings of time to look at. Faint cells show only in their slow signal, brief events only unbinned."""
    return [4**depth for depth in range(_BINNINGS) if depth == 0 or frames // 4**depth >= _LEAST_BINS]


def noise_edge(shape: Sequence[int], margin: float) -> float:
    """A bound on the squared singular values of a matrix of noise: `margin` Tracy-Widom units above the edge."""
    rows, columns = shape
    edge = rows**0.5 + columns**0.5
    return edge**2 + margin * edge * (rows**-0.5 + columns**-0.5) ** (1 / 3)


class Activity:
    """Gathers, chunk by chunk, the evidence that traces of `frames` samples hold more than noise."""

    def __init__(self, frames: int) -> None:
        self._frames = frames
        self._power: dict[int, torch.Tensor] = {}
        self._spikes: dict[int, torch.Tensor] = {}

    def add_power(self, chunk: torch.Tensor) -> None:
        for length in bin_lengths(self._frames):
            chunk = bin_frames(chunk, min(length, 4))
            self._power[length] = (chunk * chunk).sum(0) + self._power.get(length, 0)

    def add_spikes(self, chunk: torch.Tensor) -> None:
        """The likelihood ratio of noise with a few faint spikes, of either sign, against noise alone."""
        rise = chunk.clamp(-_HIGHEST, _HIGHEST).mul_(_SPIKE / math.log(2)).exp2_()
        odds = _SPIKE_SHARE * math.exp(-(_SPIKE**2) / 2)
        for sign, ratio in ((-1, rise.reciprocal()), (1, rise)):
            ratio.mul_(odds).add_(1)
            if len(ratio) % 16 == 0:
                # Products are far cheaper than logarithms, and sixteen of these cannot overflow.
                ratio = ratio.unflatten(0, (16, -1)).prod(0)
            self._spikes[sign] = ratio.log_().sum(0) + self._spikes.get(sign, 0)

    def score(self, freedom: torch.Tensor | float = 0.0) -> torch.Tensor:
        """The evidence, in standard errors. It takes at least four spikes, however high, to reach 5.

        `freedom` counts the numbers that were fitted to this same noise in choosing each trace's footprint.
        """
        scores = []
        for length, power in self._power.items():
            bins = self._frames // length
            # The noise level itself is known only to a few percent.
            expected = 1.02 * bins * (1 + (freedom / bins) ** 0.5) ** 2
            # The cube root makes chi-squared nearly normal.
            spread = 2 / (9 * bins)
            scores.append(((power / expected) ** (1 / 3) - 1 + spread) / spread**0.5)
        for ratio in self._spikes.values():
            evidence = (2 * (ratio - 1.05 * _SPIKE_SHARE * self._frames)).clamp(min=0).sqrt()
            scores.append(evidence / (1 + (freedom / 60) ** 2))
        return torch.stack(scores).amax(0)


def activity(traces: torch.Tensor, freedom: torch.Tensor | float = 0.0) -> torch.Tensor:
    """The `Activity` score of whole (t, n) traces."""
    gathered = Activity(len(traces))
    gathered.add_power(traces)
    gathered.add_spikes(traces)
    return gathered.score(freedom)

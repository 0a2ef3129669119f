"""Denoising the newest samples of traces, by what their past has shown."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from voltsieve.methods.sieve.layers import pretrained
from voltsieve.methods.sieve.spectrum import invert, power_of, transform, wiener_gain
from voltsieve.methods.sieve.trace_network import TraceNetwork
from voltsieve.methods.sieve.traces import MOST_REMOVED, TraceDenoiser, are_silent, with_peaks

HISTORY = 512
# The earlier samples that the network sees. More would take more time than a camera allows.
_REACH = 32


class Habits(NamedTuple):
    """What is known of k traces, of which n have shown spikes."""

    gains: torch.Tensor
    """(k, HISTORY + 1): the share of each frequency that is signal."""
    spiking: torch.Tensor
    """(k,)."""
    context: torch.Tensor
    """(n, ...), for the network."""
    signs: torch.Tensor
    centres: torch.Tensor
    spreads: torch.Tensor
    """(n, 1) each."""


def learn_habits(noisy: torch.Tensor, cells: torch.Tensor, bodies: torch.Tensor) -> Habits:
    """The habits of (k, t) traces with unit noise. `cells` and `bodies` (k,) are as in `Components`."""
    centres, gains = noisy.mean(1, keepdim=True), noisy.new_zeros(0, HISTORY + 1)
    noisy = noisy - centres
    if len(noisy):
        gains = F.adaptive_avg_pool1d(wiener_gain(power_of(transform(noisy))).cpu(), HISTORY + 1).to(noisy)
    spiking = cells & ~are_silent(noisy)[:, 0]
    learnt = TraceDenoiser(noisy[spiking], bodies[spiking], noisy.new_ones(noisy.shape[1]), [])
    spreads = learnt.traces.square().mean(1, keepdim=True).sqrt()
    return Habits(gains, spiking, learnt.context, torch.full_like(spreads, learnt.sign), centres[spiking], spreads)


class LiveTraceDenoiser:
    """Denoises the traces of several tiles at once, which is far faster than one by one."""

    def __init__(self, tiles: list[Habits]) -> None:
        self._habits = Habits(*map(torch.cat, zip(*tiles, strict=True)))
        self._network = pretrained(TraceNetwork, "traces", self._habits.gains.device)
        self._lines = F.normalize(torch.stack([torch.ones(HISTORY), torch.linspace(-1, 1, HISTORY)])).to(tiles[0].gains)

    def __call__(self, noisy: torch.Tensor, newest: int) -> torch.Tensor:
        """The last `newest` samples, at least, of (k, HISTORY) traces, denoised."""
        if not len(noisy):
            return noisy
        gains, spiking, context, signs, centres, spreads = self._habits
        # The filter mirrors each trace at its end, which would bend a trend.
        trend = noisy @ self._lines.T @ self._lines
        linear = trend + invert(transform(noisy - trend) * gains)
        noisy, linear = noisy[:, -newest - _REACH :], linear[:, -newest - _REACH :]
        traces = with_peaks(linear, noisy)
        if len(context):
            # Traces drift out of the range that the network learnt them in, and it reads their level.
            drift = trend[spiking, -1:] - (trend[spiking, -1:] - centres).clamp(-spreads, spreads)
            noisy, linear = (noisy[spiking] - drift) * signs, (linear[spiking] - drift) * signs
            removed = noisy - self._network(noisy, linear, None, context)[0]
            traces[spiking] = drift + (noisy - removed.clamp(-MOST_REMOVED, MOST_REMOVED)) * signs
        return traces

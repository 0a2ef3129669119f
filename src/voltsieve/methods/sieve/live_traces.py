"""Denoising the newest samples of traces, by what their past has shown."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from voltsieve.methods.sieve.layers import pretrained
from voltsieve.methods.sieve.spectrum import invert, power_of, transform, wiener_gain
from voltsieve.methods.sieve.trace_network import TraceNetwork
from voltsieve.methods.sieve.traces import MOST_REMOVED, TraceDenoiser, are_plain, calm

HISTORY = 512
# The earlier samples that the network sees. More would take more time than a camera allows.
_REACH = 21


class Habits(NamedTuple):
    """What is known of k traces, of which n belong to cell bodies or have shown spikes or steps."""

    gains: torch.Tensor
    """(k, HISTORY + 1): the share of each frequency that is signal."""
    eventful: torch.Tensor
    """(k,)."""
    context: torch.Tensor
    """(n, ...), for the network."""
    silent: torch.Tensor
    signs: torch.Tensor
    centres: torch.Tensor
    spreads: torch.Tensor
    """(n, 1) each."""


def learn_habits(noisy: torch.Tensor, bodies: torch.Tensor) -> Habits:
    """The habits of (k, t) traces with unit noise. `bodies` (k,) marks those of cell bodies."""
    centres, gains = noisy.mean(1, keepdim=True), noisy.new_zeros(0, HISTORY + 1)
    noisy = noisy - centres
    if len(noisy):
        gains = F.adaptive_avg_pool1d(wiener_gain(power_of(transform(noisy))).cpu(), HISTORY + 1).to(noisy)
    eventful = bodies | ~are_plain(noisy)
    learnt = TraceDenoiser(noisy[eventful], bodies[eventful], noisy.new_ones(noisy.shape[1]), [])
    spreads = learnt.traces.square().mean(1, keepdim=True).sqrt()
    return Habits(
        gains,
        eventful,
        learnt.context,
        learnt.silent,
        torch.full_like(spreads, learnt.sign),
        centres[eventful],
        spreads,
    )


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
        gains, eventful, context, silent, signs, centres, spreads = self._habits
        # The filter mirrors each trace at its end, which would bend a trend.
        trend = noisy @ self._lines.T @ self._lines
        linear = trend + invert(transform(noisy - trend) * gains)
        noisy, linear = noisy[:, -newest - _REACH :], linear[:, -newest - _REACH :]
        traces = noisy - (noisy - linear).clamp(-MOST_REMOVED, MOST_REMOVED)
        if len(context):
            # Traces drift out of the range that the network learnt them in, and it reads their level.
            drift = trend[eventful, -1:] - (trend[eventful, -1:] - centres).clamp(-spreads, spreads)
            noisy, linear = (noisy[eventful] - drift) * signs, (linear[eventful] - drift) * signs
            removed = noisy - calm(self._network(noisy, linear, None, context)[0], noisy, linear, silent)
            traces[eventful] = drift + (noisy - removed.clamp(-MOST_REMOVED, MOST_REMOVED)) * signs
        return traces

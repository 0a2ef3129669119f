"""Denoising traces. They are (n, t), with white noise of unit variance."""

from collections.abc import Sequence
from itertools import pairwise

import torch

from voltsieve.methods.sieve.layers import pretrained
from voltsieve.methods.sieve.overlaps import Overlap
from voltsieve.methods.sieve.significance import Activity
from voltsieve.methods.sieve.spectrum import (
    fast_part,
    invert,
    moving_mean,
    oscillations,
    power_of,
    transform,
    wiener,
    wiener_gain,
)
from voltsieve.methods.sieve.trace_network import TraceNetwork

_SAMPLES_PER_BATCH = 16_000
# The network's weights for errors at spikes and for keeping their mean height, in cells and elsewhere.
_CELL_SETTINGS, _OTHER_SETTINGS = (1.0, 1.0), (0.5, 0.0)
# Whatever the network makes of an unfamiliar trace, it may remove no more than noise could be.
MOST_REMOVED = 4.5
# The height up to which spikes could hide in a trace that shows no sign of them.
_FAINT = 1.5


def denoise_roughly(traces: torch.Tensor) -> torch.Tensor:
    """The linear estimate, with the peaks that it misses: good enough to fit footprints to."""
    if not len(traces):
        return traces
    linear = wiener(traces)
    rest = traces - linear
    return linear + rest * (rest.abs() - 2.5).clamp(0, 1)


class TraceDenoiser:
    """Denoises one tile's traces into `traces`, and keeps what the network learnt of them in `context`.

    `cells` (n,) marks the traces of compact, positive footprints, and `loudness` (t,) scales the noise.
    Nothing is smoothed across the frames in `cuts`, where trials start. The cells in `overlaps` are denoised together.
    """

    def __init__(
        self,
        noisy: torch.Tensor,
        cells: torch.Tensor,
        loudness: torch.Tensor,
        cuts: list[int],
        overlaps: Sequence[Overlap] = (),
    ) -> None:
        self._network = pretrained(TraceNetwork, "traces", noisy.device)
        self._settings, self.sign = _choose_settings(noisy, cells)
        self.silent = _are_silent(noisy / loudness)
        # A cell's faintest spikes leave no sign, and are worth looking for all the same.
        self._learnt = cells.masked_scatter(~cells, ~are_plain(noisy[~cells] / loudness))
        self.traces, self.context = torch.empty_like(noisy), self._network.empty_context(len(noisy))
        step = max(1, _SAMPLES_PER_BATCH // noisy.shape[1])
        for chosen in filter(torch.any, (self._learnt, ~self._learnt)):
            for rows in chosen.nonzero()[:, 0].split(step):
                self.traces[rows], self.context[rows] = self._denoise_trials(rows, noisy[rows], loudness, cuts)
        # Telling a cell from its neighbours adds noise to its trace. Taking their denoised signals away does not.
        for group, products in overlaps:
            for own, row in 2 * list(enumerate(group)):
                rows, scale = torch.tensor([row]), products[own, own].sqrt()
                alone = self.traces[rows] * scale + products[own] @ (noisy[group] - self.traces[group]) / scale
                self.traces[rows] = self._denoise_trials(rows, alone, loudness, cuts)[0] / scale

    def _denoise_trials(
        self, rows: torch.Tensor, noisy: torch.Tensor, loudness: torch.Tensor, cuts: list[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        noisy = noisy * self.sign
        traces, context = self._denoise(rows, noisy, loudness, None)
        for span in (slice(*ends) for ends in pairwise([0, *cuts, noisy.shape[1]]) if cuts):
            traces[:, span] = self._denoise(rows, noisy[:, span], loudness[span], context)[0]
        return traces * self.sign, context

    def _denoise(
        self, rows: torch.Tensor, noisy: torch.Tensor, loudness: torch.Tensor, context: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        level = loudness.square().mean().sqrt()
        linear = wiener(noisy / level) * level
        steady = linear + (noisy - linear) / loudness
        if self._learnt[rows].all():
            estimate, context = self._network(
                steady, linear, self._settings[rows] if context is None else None, context
            )
        else:
            estimate, context = linear, self.context[rows]
        # The network knows only what it was trained on. What it removed must look like noise, or goes back.
        removed = steady - calm(estimate, steady, linear, self.silent[rows])
        spectrum = transform(removed)
        kept = torch.where(oscillations(power_of(transform(steady))), 1, wiener_gain(power_of(spectrum), caution=4.0))
        removed = invert(spectrum * (1 - kept))
        return noisy - removed.clamp(-MOST_REMOVED, MOST_REMOVED) * loudness, context


def are_plain(traces: torch.Tensor) -> torch.Tensor:
    """(n,): the traces without spikes or steps, which the linear estimate serves as well as the network would."""
    if not len(traces):
        return traces.new_zeros(0, dtype=torch.bool)
    # A background that flickers has higher peaks than noise, but no higher than suits its usual size.
    usual = _peaks(traces)[:, :: max(1, traces.shape[1] // 2000)].abs().median(1, keepdim=True).values / 0.6745
    power = fast_part(moving_mean(traces, 7), 29).square()
    return _are_silent(traces / usual.clamp(min=1))[:, 0] & (power.square().mean(1) < 3.6 * power.mean(1).square())


def _are_silent(traces: torch.Tensor) -> torch.Tensor:
    """(n, 1): the traces whose highest peaks are no more than noise has."""
    gathered = Activity(traces.shape[1])
    gathered.add_spikes(_peaks(traces).T)
    return gathered.score()[:, None] < 1


def _peaks(traces: torch.Tensor) -> torch.Tensor:
    # Frames two away stand in for the baseline, since a spike may fill its neighbours.
    baseline = (moving_mean(traces, 11) * 11 - moving_mean(traces, 3) * 3) / 8 if len(traces) else traces
    return (traces - baseline) / (9 / 8) ** 0.5


def calm(estimate: torch.Tensor, noisy: torch.Tensor, linear: torch.Tensor, silent: torch.Tensor) -> torch.Tensor:
    """Keep the network from making spikes of a silent cell's noise. What noise cannot reach still passes.

    A trace can be so far beyond those it was trained on that its answer is wild, or not a number. That is ignored.
    """
    sane = (noisy - estimate).square().mean(1, keepdim=True) < 1.3 + 8 / noisy.shape[1] ** 0.5
    estimate = torch.where(sane, estimate, linear)
    ceiling = torch.where(silent, _FAINT + 3 * ((noisy - linear).abs() - MOST_REMOVED).clamp(min=0), torch.inf)
    return linear + torch.clamp(estimate - linear, -ceiling, ceiling)


def _choose_settings(traces: torch.Tensor, cells: torch.Tensor) -> tuple[torch.Tensor, float]:
    """The network's (n, 3) settings, and the sign that makes spikes point up.

    Cells share one indicator, so the clear ones show which way the faint ones' spikes point.
    """
    fast = traces[cells, 4:-4] - (traces[cells, :-8] + traces[cells, 8:]) / 2
    skew = fast.pow(3).mean(1) / fast.square().mean(1).clamp(min=1e-6) ** 1.5 * (fast.shape[1] / 8) ** 0.5
    votes = (skew.abs() - 2).clamp(0, 8) * skew.sign()
    known = votes.sum().abs() > max(2.0, 0.5 * float(votes.abs().sum()))
    weights = torch.where(cells[:, None], traces.new_tensor(_CELL_SETTINGS), traces.new_tensor(_OTHER_SETTINGS))
    return torch.cat([(cells & known).float()[:, None], weights], 1), -1.0 if votes.sum() < 0 else 1.0

"""Denoising traces. They are (n, t), with white noise of unit variance."""

import torch

from voltsieve.methods.sieve.layers import pretrained
from voltsieve.methods.sieve.spectrum import wiener
from voltsieve.methods.sieve.trace_network import TraceNetwork

_SAMPLES_PER_BATCH = 16_000
# The network's weights for errors at spikes and for keeping their mean height, in cells and elsewhere.
CELL_SETTINGS, OTHER_SETTINGS = (5.0, 0.4), (1.5, 0.0)


def denoise_roughly(traces: torch.Tensor) -> torch.Tensor:
    """The linear estimate, with the peaks that it misses: good enough to fit footprints to."""
    if not len(traces):
        return traces
    linear = wiener(traces)
    rest = traces - linear
    return linear + rest * (rest.abs() - 2.5).clamp(0, 1)


def choose_settings(traces: torch.Tensor, cells: torch.Tensor) -> tuple[torch.Tensor, float]:
    """The network's (n, 3) settings, and the sign that makes spikes point up.

    The traces of `cells` rise with brightness. Those share one indicator, so the clear ones show which
    way the faint ones' spikes point.
    """
    fast = traces[:, 4:-4] - (traces[:, :-8] + traces[:, 8:]) / 2
    skew = fast.pow(3).mean(1) / fast.square().mean(1).clamp(min=1e-6) ** 1.5 * (fast.shape[1] / 8) ** 0.5
    votes = skew[cells].clamp(-8, 8)
    known = votes.sum().abs() > max(4 * len(votes) ** 0.5, 0.6 * float(votes.abs().sum()))
    weights = torch.where(cells[:, None], traces.new_tensor(CELL_SETTINGS), traces.new_tensor(OTHER_SETTINGS))
    return torch.cat([(cells & known).float()[:, None], weights], 1), -1.0 if votes.sum() < 0 else 1.0


def denoise_traces(traces: torch.Tensor, cells: torch.Tensor, loudness: torch.Tensor) -> torch.Tensor:
    """`cells` (n,) marks the traces of compact, positive footprints; `loudness` (t,) scales the noise."""
    network = pretrained(TraceNetwork, "traces", traces.device)
    settings, sign = choose_settings(traces, cells)
    results, step = [], max(1, _SAMPLES_PER_BATCH // traces.shape[1])
    for batch, chosen in zip((traces * sign).split(step), settings.split(step), strict=True):
        linear = wiener(batch / loudness.square().mean().sqrt()) * loudness.square().mean().sqrt()
        steady = linear + (batch - linear) / loudness
        rest = steady - network(steady, linear, chosen)[0]
        # The network knows only what it was trained on. What it removed must look like noise, or goes back.
        rest = rest - wiener(rest, caution=4.0)
        results.append(batch - rest.clamp(-4.5, 4.5) * loudness)
    return torch.cat(results) * sign

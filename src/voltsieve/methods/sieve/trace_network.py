"""The network that denoises traces. `scripts/sieve_networks` trains it on random ones."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import nn

from voltsieve.methods.sieve.layers import compress, fast_precision
from voltsieve.methods.sieve.spectrum import moving_mean

WIDTH = 32
# The middle stage takes this many samples as one. That lets it see the last few spikes, and a cell's rhythm.
_STRIDE = 4
_DILATIONS = ((1, 2), (1, 2, 4, 8, 16), (2, 1))
_INPUTS, _SUMMARIES, _SETTINGS = 6, 6, 3


class _Stage(nn.Module):
    """Residual convolutions of (n, channel, 1, t) features, each scaled and shifted to suit the whole trace."""

    def __init__(self, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, (1, 3), padding=(0, d), dilation=(1, d)) for d in dilations)
        self.modulate = nn.Sequential(nn.Linear(2 * WIDTH, 64), nn.SiLU(), nn.Linear(64, 2 * WIDTH * len(dilations)))

    def context(self, hidden: torch.Tensor, summary: torch.Tensor) -> torch.Tensor:
        return self.modulate(torch.cat([4 * hidden.permute(0, 2, 3, 1).mean((1, 2)).float(), summary], 1))

    def forward(self, hidden: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        modulations = context[..., None, None].to(hidden.dtype).split(WIDTH, 1)
        for layer, scale, shift in zip(self.layers, modulations[::2], modulations[1::2], strict=True):
            hidden = hidden + F.silu(torch.addcmul(shift, layer(hidden), 1 + scale))
        return hidden


class TraceNetwork(nn.Module):
    """Corrects the linear estimate of (n, t) traces that have white noise of unit variance.

    `settings` is (n, 3). Its columns: whether spikes are known to point up; the extra weight of errors at
    spikes; and the weight of keeping the mean spike height, which matters for the faintest cells.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(_INPUTS, WIDTH, (1, 7), padding=(0, 3))
        self.stages = nn.ModuleList(map(_Stage, _DILATIONS))
        self.down, self.up = nn.Conv2d(_STRIDE * WIDTH, WIDTH, 1), nn.Conv2d(WIDTH, _STRIDE * WIDTH, 1)
        self.last = nn.Conv2d(WIDTH, 2, 1)
        self.summarise = nn.Sequential(nn.Linear(_SUMMARIES + _SETTINGS, 64), nn.SiLU(), nn.Linear(64, WIDTH))

    def empty_context(self, count: int) -> torch.Tensor:
        """Room for what the network learns of `count` whole traces: a scale and a shift for each layer."""
        return self.last.weight.new_empty(count, 2 * WIDTH * sum(map(len, _DILATIONS)))

    def forward(
        self,
        noisy: torch.Tensor,
        linear: torch.Tensor,
        settings: torch.Tensor | None,
        known: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The denoised traces and their context. For a short stretch of the same cells, pass that, and no settings."""
        slow, slower = moving_mean(noisy, 11), moving_mean(noisy, 61)
        rest, fast = noisy - linear, noisy - slow
        step = torch.diff(noisy, dim=1, prepend=noisy[:, :1])
        inputs = compress(torch.stack([rest, fast, linear - slow, slow - slower, step, linear / 4], -1))
        summary = None if settings is None else self.summarise(_summarise(inputs, settings))
        contexts = [] if known is None else list(known.split([2 * WIDTH * len(some) for some in _DILATIONS], 1))

        def run(depth: int, hidden: torch.Tensor) -> torch.Tensor:
            stage = cast(_Stage, self.stages[depth])
            if summary is not None:
                contexts.append(stage.context(hidden, summary))
            return stage(hidden, contexts[depth])

        with fast_precision(noisy.device):
            padded = F.pad(inputs, (0, 0, 0, -noisy.shape[1] % _STRIDE))
            fine = run(0, F.silu(self.first(padded.permute(0, 2, 1)[:, :, None])))
            coarse = run(1, self.down(_regroup(fine, _STRIDE * WIDTH)))
            outputs = self.last(run(2, fine + _regroup(self.up(coarse), WIDTH)))
        correction, passed = outputs[:, :, 0, : noisy.shape[1]].float().unbind(1)
        # The second term lets an event of any size through whole.
        return linear + correction + torch.sigmoid(passed - 3) * rest, torch.cat(contexts, 1).float()


def _regroup(hidden: torch.Tensor, channels: int) -> torch.Tensor:
    """Trade the samples of (n, channel, 1, t) features for channels, or the reverse."""
    return hidden.permute(0, 2, 3, 1).reshape(len(hidden), 1, -1, channels).permute(0, 3, 1, 2)


def _summarise(inputs: torch.Tensor, settings: torch.Tensor) -> torch.Tensor:
    """Evidence of spikes in each whole trace, with the settings, all of order one."""
    rest, fast, frames = inputs[..., 0], inputs[..., 1], inputs.shape[1]
    square = fast * fast
    power = square.mean(1).clamp(min=1e-3)
    skew, kurtosis = (square * fast).mean(1) / power**1.5, (square * square).mean(1) / power**2 - 2.3
    evidence = compress(torch.stack([skew * (frames / 6) ** 0.5, kurtosis * (frames / 24) ** 0.5], 1)) / 2
    length = torch.full_like(power, frames / 1000).log() / 2
    levels = torch.stack([power.log() + 1, 3 * (rest * rest).mean(1) - 1, skew, length], 1)
    return torch.cat([evidence, levels, settings[:, :1], settings[:, 1:2].log1p() - 1, 2 * settings[:, 2:].sqrt()], 1)

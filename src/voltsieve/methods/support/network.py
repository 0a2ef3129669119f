"""SUPPORT's network: a U-Net over the neighbouring frames, and holed convolutions over the centre frame.

Each holed layer's dilation exceeds the reach of all layers before it. A path that has left the centre, as
every path must in its last layer, therefore cannot come back to it.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from voltsieve.methods.support import Architecture


def _same(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


def _pointwise(widths: Sequence[int]) -> nn.ModuleList:
    return nn.ModuleList(_same(inputs, outputs, 1) for inputs, outputs in pairwise(widths))


def _through(layers: nn.ModuleList, maps: torch.Tensor) -> torch.Tensor:
    for layer in layers:
        maps = layer(maps).relu_()
    return maps


def _joined(layer: Any, parts: list[torch.Tensor]) -> torch.Tensor:
    """A 1×1 layer over the concatenation of equal parts, without the cost of concatenating them."""
    weights = layer.weight.chunk(len(parts), 1)
    total = F.conv2d(parts[0], weights[0], layer.bias)
    for part, weight in zip(parts[1:], weights[1:], strict=True):
        total += F.conv2d(part, weight)
    return total


class HoledConv(nn.Module):
    """A convolution without a centre tap. Its weights are (out, in, kernel² - 1), row by row."""

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: tuple[int, int]) -> None:
        super().__init__()
        self.kernel, self.dilation = kernel, dilation
        self.reach = dilation[0] * (kernel // 2), dilation[1] * (kernel // 2)
        bound = 1 / math.sqrt(inputs * (kernel**2 - 1))
        self.weight = nn.Parameter(torch.empty(outputs, inputs, kernel**2 - 1).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        before, after = self.weight.chunk(2, -1)
        taps = torch.cat([before, torch.zeros_like(before[..., :1]), after], -1).unflatten(-1, (self.kernel,) * 2)
        taps = taps.to(memory_format=torch.channels_last)
        return F.conv2d(maps, taps, self.bias, padding=self.reach, dilation=self.dilation)


class TemporalUnet(nn.Module):
    """From the (n, frames, y, x) neighbours of a frame to features of it."""

    def __init__(self, frames: int, widths: Sequence[int], merge: Sequence[int]) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_same(inputs, outputs, 3) for inputs, outputs in pairwise([frames, *widths]))
        self.decoder = nn.ModuleList(_same(deep + skip, skip, 3) for deep, skip in pairwise(widths[::-1]))
        self.merge = _pointwise([widths[0], *merge])

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for layer in self.encoder:
            if skips:
                # A side of one pixel cannot be halved.
                maps = F.max_pool2d(maps, [min(2, side) for side in maps.shape[2:]])
            skips.append(maps := layer(maps).relu_())
        skips.pop()
        for layer in self.decoder:
            skip = skips.pop()
            maps = layer(torch.cat([F.interpolate(maps, skip.shape[2:]), skip], 1)).relu_()
        return _through(self.merge, maps)


class BlindBranch(nn.Module):
    """A chain of holed convolutions over the centre frame, which is added again before each."""

    def __init__(self, kernel: int, dilations: Sequence[int], architecture: Architecture) -> None:
        super().__init__()
        width, (rows, columns) = architecture.blind_channels, architecture.blind_spot
        steps = [(step, step) for step in dilations[:-1]] + [(dilations[-1] + rows // 2, dilations[-1] + columns // 2)]
        self.all_blind = architecture.blind_spot == (1, 1)
        self.reach = max(sum(step[axis] for step in steps) for axis in (0, 1)) * (kernel // 2)
        self.outputs = width * (len(steps) if self.all_blind else 1)
        self.context = _same(architecture.merge_channels[-1], width, kernel) if architecture.window > 1 else None
        self.holed = nn.ModuleList(HoledConv(width if i else 1, width, kernel, step) for i, step in enumerate(steps))
        self.gains = nn.ParameterList(torch.ones(width if i else 1, 1, 1) for i in range(len(steps) - 1))

    def forward(self, centre: torch.Tensor, temporal: torch.Tensor | None) -> list[torch.Tensor]:
        """The maps that are blind to the whole spot."""
        maps = self.holed[0](centre).relu_()
        if self.context is not None:
            maps = maps + self.context(temporal).relu_()
        blind = [maps]
        for layer, gain in zip(self.holed[1:], self.gains, strict=True):
            # One gain for each channel, even where all are equal, is what torch multiplies fastest.
            gains = gain.to(maps.dtype).expand(maps.shape[1], 1, 1).contiguous()
            maps = layer(torch.addcmul(maps, centre.to(maps.dtype), gains)).relu_()
            blind = [*blind, maps] if self.all_blind else [maps]
        return blind


class SupportNetwork(nn.Module):
    """From (n, window, y, x) frames to the (n, y, x) centre frame."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, merge, depth = architecture, architecture.merge_channels, architecture.depth
        self.unet = TemporalUnet(architecture.window - 1, architecture.size, merge) if architecture.window > 1 else None
        chains = {3: [2**i for i in range(depth)], 5: [3**i for i in range(depth - 2)]}
        branches = [BlindBranch(*chain, architecture) for chain in chains.items() if not architecture.blind_plane]
        self.branches = nn.ModuleList(branches)
        self.reach = max((branch.reach for branch in branches), default=0)
        self.merge = _pointwise([sum(branch.outputs for branch in branches), *merge] if branches else [])
        parts = (self.unet is not None) + bool(branches)
        self.head = _pointwise([parts * merge[-1], *architecture.head_channels, 1])

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.predict(frames[:, frames.shape[1] // 2], self.temporal(frames))

    def temporal(self, frames: torch.Tensor) -> torch.Tensor | None:
        """What the other frames say about the centre frame."""
        if self.unet is None:
            return None
        frames, half = frames.permute(0, 2, 3, 1), frames.shape[1] // 2
        others = torch.cat([frames[..., :half], frames[..., half + 1 :]], -1).contiguous()
        return self.unet(others.permute(0, 3, 1, 2))

    def predict(self, centre: torch.Tensor, temporal: torch.Tensor | None) -> torch.Tensor:
        """The output, from the (n, y, x) centre frame and its temporal features."""
        parts = [] if temporal is None else [temporal]
        if self.branches:
            centre = centre.contiguous()[..., None].permute(0, 3, 1, 2)
            blind = [maps for branch in self.branches for maps in branch(centre, temporal)]
            parts.append(_through(self.merge[1:], _joined(self.merge[0], blind).relu_()))
        return self.head[-1](_through(self.head[:-1], torch.cat(parts, 1)))[:, 0]

"""DeepCAD-RT's network: a 3D U-Net of four levels."""

import torch
import torch.nn.functional as F
from torch import nn

LEVELS = 4
CELL = 2 ** (LEVELS - 1)
"""The samples along each side of a cell of the coarsest level."""


def convolve(maps: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, padding: list[int]) -> torch.Tensor:
    """`conv3d`, except that a single float32 patch is not left to torch's kernel that copies it 27 times."""
    plain = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if plain and torch.backends.mkldnn.is_available():
        return torch.mkldnn_convolution(maps, weight, bias, padding, [1] * 3, [1] * 3, 1)
    return F.conv3d(maps, weight, bias, padding=padding)


class Stage(nn.Module):
    """Two 3×3×3 convolutions, each with a ReLU."""

    def __init__(self, inputs: int, middle: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv3d(inputs, middle, 3, padding=1)
        self.second = nn.Conv3d(middle, outputs, 3, padding=1)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        # In bfloat16, torch's processor kernel returns uninitialised memory as the weights' gradient for two frames.
        if maps.shape[2] == 2 and torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return self.forward(maps.float())
        for layer in (self.first, self.second):
            maps = convolve(maps, layer.weight, layer.bias, [1] * 3).relu_()
        return maps


class DeepcadNetwork(nn.Module):
    """From (n, t, y, x) frames to the same. Decoders are in the order of their use, the deepest first."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(LEVELS)]
        self.encoders = nn.ModuleList(Stage(size // 2 if i else 1, size // 2, size) for i, size in enumerate(widths))
        self.decoders = nn.ModuleList(Stage(3 * size, size, size) for size in widths[-2::-1])
        self.output = nn.Conv3d(width, 1, 1)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        maps = frames.contiguous()[..., None].movedim(-1, 1)
        skips: list[torch.Tensor] = []
        for stage in self.encoders:
            if skips:
                # A side of one sample cannot be halved.
                maps = F.max_pool3d(maps, [min(2, side) for side in maps.shape[2:]])
            skips.append(maps := stage(maps))
        skips.pop()
        for stage in self.decoders:
            skip = skips.pop()
            maps = stage(torch.cat([skip, F.interpolate(maps, skip.shape[2:])], 1))
        return self.output(maps)[:, 0]

"""The network that denoises footprints and the mean image. `scripts/sieve_networks` trains it on random ones."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from voltsieve.analysis.filters import blur
from voltsieve.methods.sieve.layers import compress, fast_precision

WIDTH = 32
RADII = (1.0, 2.0, 4.0, 8.0, 16.0)
# The deviation that white noise of unit variance has in each band, the coarsest remainder last.
_BAND_NOISE = (0.73, 0.35, 0.175, 0.088, 0.044, 0.03)
_GUIDED_BANDS = 3


class Setting:
    """What images share: the deviation of their `noise` at each pixel, and a `guide`.

    The guide is a clean picture whose fine structure the images may have too, or zeros. Both are (1, y, x) or
    (n, y, x).
    """

    def __init__(self, noise: torch.Tensor, guide: torch.Tensor) -> None:
        self.guide_bands = _split(guide)[:_GUIDED_BANDS]
        self.guide_detail = self.guide_bands[0] + self.guide_bands[1] + self.guide_bands[2]
        contrast = blur(self.guide_detail.square(), 2.5)
        self.contrast = contrast + 1e-4 * contrast.mean((1, 2), keepdim=True) + 1e-20
        variance = noise * noise
        local = [(variance + blur(variance, 1.0)) / 2, *(blur(variance, radius / 1.5) for radius in RADII)]
        self.precisions = [spread.rsqrt() / level for spread, level in zip(local, _BAND_NOISE, strict=True)]
        self.hints = [self.guide_detail * self.contrast.rsqrt(), (variance / local[2]).log()]
        self.noise, self.freedom = noise, local[1].sqrt() / 4


class ImageNetwork(nn.Module):
    """Chooses, at each pixel, how much of each band of spatial frequency to keep.

    Gains, unlike free outputs, can leave empty regions exactly empty and strong structure exactly as it is.
    """

    def __init__(self) -> None:
        super().__init__()
        terms = len(_BAND_NOISE) + _GUIDED_BANDS
        self.first = nn.Conv2d(terms + 2, WIDTH, 2, stride=2)
        self.down = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(3))
        self.up = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(3))
        self.last = nn.Conv2d(WIDTH, 4 * (terms + 1), 1)

    def forward(self, images: torch.Tensor, setting: Setting) -> torch.Tensor:
        """Denoise (n, y, x) images whose noise is white."""
        bands = _split(images)
        slope = blur((bands[0] + bands[1] + bands[2]) * setting.guide_detail, 2.5) / setting.contrast
        terms = bands + [slope * band for band in setting.guide_bands]
        inputs = [term * precision for term, precision in zip(terms, 2 * setting.precisions, strict=False)]
        outputs = self._gains(compress(torch.stack(inputs + [hint.expand_as(images) for hint in setting.hints], 1)))

        estimate = outputs[:, -1] * setting.freedom
        for term, gain in zip(terms, torch.sigmoid(outputs[:, :-1]).unbind(1), strict=True):
            estimate = torch.addcmul(estimate, term, gain)
        return estimate

    def _gains(self, inputs: torch.Tensor) -> torch.Tensor:
        height, width = inputs.shape[2:]
        padded = F.pad(inputs, (0, -width % 2, 0, -height % 2))
        with fast_precision(inputs.device):
            hidden = F.silu(self.first(padded.contiguous(memory_format=torch.channels_last)))
            skips = []
            for depth, layer in enumerate(self.down):
                hidden = F.avg_pool2d(hidden, 2, ceil_mode=True) if depth else hidden
                hidden = hidden + F.silu(layer(hidden))
                skips.append(hidden)
            for depth, layer in enumerate(self.up):
                skip = skips.pop()
                hidden = skip + F.interpolate(hidden, skip.shape[2:]) if depth else hidden
                hidden = hidden + F.silu(layer(hidden))
            outputs = self.last(hidden)
        return F.pixel_shuffle(outputs.contiguous(), 2)[:, :, :height, :width].float()


def _split(images: torch.Tensor) -> list[torch.Tensor]:
    """Bands from fine to coarse that add up to the images."""
    levels = [images, *(blur(images, radius, flat=True) for radius in RADII)]
    return [fine - coarse for fine, coarse in pairwise(levels)] + levels[-1:]

"""Any box of the output that the U-Net would give for the whole movie at once.

The network reaches 46 samples in every direction, so tiles with margins that wide would be mostly margin.
Here each layer asks the one before it for just the box that it needs. The decoders, which do 85% of the
arithmetic, then work on margins of two to four samples, and only the cheap encoders see the wide ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from voltsieve.engine.tiling import Box, crop, grow, intersect, round_up, whole
from voltsieve.methods.deepcad.network import CELL, DeepcadNetwork, Stage, convolve
from voltsieve.methods.learned.learner import Reader

# Maps of a few frames reuse freed memory. Larger ones are mapped afresh each time, which costs as much as the sums.
SLAB_FRAMES = 8
# Tap j of a transposed kernel is the sum of these taps of the kernel that follows a doubling of each sample.
_DOUBLED_TAPS = [[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]]


@dataclass(frozen=True)
class Layer:
    """Feature maps over the `domain` of a whole movie. `compute(box)` gives (1, channels, t, y, x)."""

    domain: Box
    compute: Callable[[Box], torch.Tensor]

    def around(self, box: Box, margin: int) -> Box:
        return intersect(grow(box, (margin,) * 3), self.domain)


def predict(network: DeepcadNetwork, read: Reader, box: Box, shape: Sequence[int]) -> torch.Tensor:
    """The (t, y, x) box of the output for a movie of `shape`, mirrored at its far ends to whole cells."""
    domain = whole([round_up(size, CELL) for size in shape])
    layer = Layer(domain, lambda box: read(box).contiguous()[None, ..., None].movedim(-1, 1))
    skips: list[Layer] = []
    stage: Any
    for stage in network.encoders:
        # The finest maps are the largest: they are made in slabs, and are cheaper to make again than to keep.
        layer = _encoded(_pooled(layer, slabs=len(skips) == 1) if skips else layer, stage)
        skips.append(layer := _kept(layer) if skips else layer)
    skips.pop()
    for stage in network.decoders:
        coarse = _kept(layer)
        layer = _decoded(skips.pop(), coarse, stage)
    coarse.compute(coarse.around(_halved(layer.around(box, 1)), 1))
    return _in_slabs(lambda box: network.output(layer.compute(box)), box, SLAB_FRAMES)[0, 0]


def _halved(box: Box) -> Box:
    return tuple(range(span.start // 2, (span.stop + 1) // 2) for span in box)


def _doubled(box: Box) -> Box:
    return tuple(range(2 * span.start, 2 * span.stop) for span in box)


def _in_slabs(compute: Callable[[Box], torch.Tensor], box: Box, frames: int) -> torch.Tensor:
    slabs = [compute((box[0][at : at + frames], *box[1:])) for at in range(0, len(box[0]), frames)]
    return torch.cat(slabs, 2) if len(slabs) > 1 else slabs[0]


def _kept(layer: Layer) -> Layer:
    """The same maps, computed once. The first request must hold all later ones."""
    kept: list[tuple[Box, torch.Tensor]] = []

    def compute(box: Box) -> torch.Tensor:
        if not kept:
            kept.append((box, layer.compute(box)))
        outer, maps = kept[0]
        return crop(maps, box, outer)

    return Layer(layer.domain, compute)


def _convolve(layer: Layer, box: Box, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    """A box of a 3×3×3 convolution, which sees zeros beyond the movie and real neighbours within it."""
    wide = layer.around(box, 1)
    padding = [int(len(have) < len(span) + 2) for have, span in zip(wide, box, strict=True)]
    maps = convolve(layer.compute(wide), weight, bias, padding)
    return crop(maps, box, grow(wide, [pad - 1 for pad in padding]))


def _activated(layer: Layer, convolution: nn.Conv3d) -> Layer:
    return Layer(layer.domain, lambda box: _convolve(layer, box, convolution.weight, convolution.bias).relu_())


def _encoded(layer: Layer, stage: Stage) -> Layer:
    return _activated(_activated(layer, stage.first), stage.second)


def _pooled(layer: Layer, *, slabs: bool) -> Layer:
    def pool(box: Box) -> torch.Tensor:
        # max_pool3d would also fill an array of 64-bit indices.
        maps = layer.compute(_doubled(box)).movedim(1, -1)
        for axis in (1, 2, 3):
            maps = torch.maximum(*maps.unflatten(axis, (-1, 2)).unbind(axis + 1))
        return maps.movedim(-1, 1)

    return Layer(_halved(layer.domain), partial(_in_slabs, pool, frames=SLAB_FRAMES // 2) if slabs else pool)


def _decoded(skip: Layer, coarse: Layer, stage: Stage) -> Layer:
    """Doubling the coarse maps and convolving them is one transposed convolution, with 8 taps a sample for 27."""
    own, other = stage.first.weight.tensor_split([stage.first.out_channels], 1)
    own = own.contiguous(memory_format=torch.channels_last_3d)
    taps = torch.tensor(_DOUBLED_TAPS, dtype=torch.float32, device=own.device)
    transposed = torch.einsum("oiabc,ta,yb,xc->iotyx", other.float(), taps, taps, taps)
    transposed = transposed.to(own.dtype, memory_format=torch.channels_last_3d)

    def first(box: Box) -> torch.Tensor:
        wide = _halved(skip.around(box, 1))
        doubled = F.conv_transpose3d(coarse.compute(wide), transposed, stride=2, padding=1)
        maps = _convolve(skip, box, own, stage.first.bias)
        return maps.add_(crop(doubled, box, _doubled(wide))).relu_()

    return _activated(Layer(skip.domain, first), stage.second)

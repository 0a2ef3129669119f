"""Matched filters for cell-sized patches."""

from contextlib import nullcontext

import torch

from voltsieve.analysis.filters import blur, blur_matrix
from voltsieve.methods.sieve.layers import fast_precision

# For frames pooled by four: cells of about 50 and 250 pixels.
CELL_RADII = (0.75, 1.4)


def noise_skew(frames: torch.Tensor) -> torch.Tensor:
    """(y, x) skewness of the noise in (t, y, x) frames of unit variance. Few photons make bright outliers common."""
    sample = frames[:: max(1, len(frames) // 600)]
    cubes = torch.stack([chunk.clamp(-6, 6).pow_(3).sum(0) for chunk in sample.split(32)])
    return blur(cubes.sum(0) / len(sample), 2.0).clamp(min=0)


def unskew(scores: torch.Tensor, skew: torch.Tensor) -> torch.Tensor:
    """Pull in the bright tail of `scores`, in place, so that it is about as rare as a Gaussian's."""
    return scores.div_(scores.clamp(0, 8).mul_(skew / 8).add_(1))


class Blobs:
    """A Gaussian of `radius` pixels, and of unit length, around every pixel of a frame."""

    def __init__(self, skew: torch.Tensor, radius: float) -> None:
        matrices = (blur_matrix(size, radius, False, skew.device) for size in skew.shape)
        self._rows, self._columns = (matrix / matrix.norm(dim=1, keepdim=True) for matrix in matrices)
        self.skew = self._rows**3 @ skew @ self._columns.T**3

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        """The response of each to (t, y, x) frames. White noise keeps its variance."""
        # Each new shape in bfloat16 is compiled and kept, which pays only for the usual chunks.
        with fast_precision(frames.device) if len(frames) % 64 == 0 else nullcontext():
            return (self._rows @ (frames @ self._columns.T)).float()

    def overlap(self, other: "Blobs") -> torch.Tensor:
        """(y, x): the product of the two kinds of blob at each place."""
        return (self._rows * other._rows).sum(1)[:, None] * (self._columns * other._columns).sum(1)

    def footprints(self, places: torch.Tensor) -> torch.Tensor:
        """(n, pixels): the blobs at (n, 2) rows and columns."""
        return (self._rows[places[:, 0], :, None] * self._columns[places[:, 1], None]).flatten(1)

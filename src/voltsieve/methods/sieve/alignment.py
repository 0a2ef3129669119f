"""Following the sample when it moves.

Frames are placed on a canvas to the nearest pixel, because interpolating them would correlate their noise.
What is left of the motion is described by moving the clean mean image instead.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from voltsieve.analysis import motion
from voltsieve.analysis.filters import blur, pool
from voltsieve.methods.sieve.buffers import reused
from voltsieve.methods.sieve.images import ImageDenoiser
from voltsieve.methods.sieve.linalg import duals, orthonormal
from voltsieve.methods.sieve.spectrum import wiener
from voltsieve.methods.sieve.tile import Tile, chunks
from voltsieve.methods.sieve.whitening import Whitener

LARGEST_SHIFT = 24
_SMALLEST_SIDE = 12
_NEIGHBOURS = [(y, x) for y in range(-2, 3) for x in range(-2, 3) if 0 < abs(y) + abs(x) <= 2]


def largest_shift(height: int, width: int) -> int:
    return min(LARGEST_SHIFT, height // 5, width // 5)


def can_follow(tile: Tile) -> bool:
    return min(tile.mean.shape) >= _SMALLEST_SIDE and bool(tile.precision.any())


class Aligner:
    """Finds out whether the sample in an unaligned tile moves, and the place of each frame on the canvas."""

    def __init__(self, tile: Tile) -> None:
        self._typical = tile.sigma[tile.precision > 0].median()
        mean = _without_holes(tile) / self._typical
        around = F.unfold(F.pad(mean[None, None], (1, 1, 1, 1), mode="reflect"), 3)[0].view(9, *mean.shape)
        highest = around.topk(5, 0).values
        hot = mean - highest[4] > 1 + 6 * (highest[1] - highest[4])
        self.fixed = hot | (tile.precision == 0)
        """(y, x): hot and constant pixels, which belong to the camera and do not move."""
        self._mean = torch.where(hot, highest[4], mean) - mean.mean()
        self._scale = (tile.sigma / self._typical).clamp(max=3) * ~self.fixed
        self._limit = largest_shift(*mean.shape) / 2

    def sees_motion(self, tile: Tile) -> bool:
        sample = tile.frames[:: max(1, len(tile.frames) // 192)]
        # Noise that whole rows share would pass for a vertical shift.
        whiten, precision = Whitener(tile.noise, tile.precision), tile.precision * self._typical
        if motion.is_moving(whiten(sample), self._mean, lambda images: whiten(images * precision)):
            return True
        return motion.has_jumped(self._pooled(sample[::3]), self._limit)

    def follow(self, tile: Tile) -> None:
        """Set the (t, 2) `origins` of the tile's frames, and the `margins` by which the canvas is larger than they."""
        pooled = reused("work", (len(tile.frames), *(size // 2 for size in self._mean.shape)), tile.frames.device)
        for span in chunks(tile.frames):
            pooled[span] = self._pooled(tile.frames[span])
        self._tracker = motion.Tracker(pooled, self._limit)
        shifts = (2 * self._tracker(pooled)).round().long().cpu()
        self._corner, self.margins = shifts.amax(0), shifts.amax(0) - shifts.amin(0)
        self.origins = self._corner - shifts

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        """(t, 2) origins of further frames, standardised as the unaligned tile was."""
        shifts = (2 * self._tracker(self._pooled(frames))).round().long().cpu()
        return torch.minimum((self._corner - shifts).clamp(min=0), self.margins)

    def place(self, frames: np.ndarray, origins: torch.Tensor, canvas: np.ndarray) -> None:
        """Put (t, y, x) frames on a canvas that is larger by `margins`, with NaN wherever the sample was not seen."""
        canvas[:] = np.nan
        moving = True if not self.fixed.any() else ~self.fixed.cpu().numpy()
        for target, frame, (top, left) in zip(canvas, frames, origins.tolist(), strict=True):
            np.copyto(target[top : top + frame.shape[0], left : left + frame.shape[1]], frame, "unsafe", moving)

    def _pooled(self, frames: torch.Tensor) -> torch.Tensor:
        height, width = (size // 2 * 2 for size in self._mean.shape)
        return pool(torch.addcmul(self._mean, frames, self._scale)[:, :height, :width], 2)


@dataclass(frozen=True)
class Subpixel:
    """The change in an aligned tile that comes from shifts of less than a pixel."""

    filters: torch.Tensor
    """(2, pixels), which read the shift, in pixels, from a standardised frame."""
    images: torch.Tensor
    """(7, y, x), standardised."""
    means: torch.Tensor
    """(7, 1): the mean of each course, which is part of the mean image."""

    def courses(self, measured: torch.Tensor, origins: torch.Tensor, cuts: list[int]) -> torch.Tensor:
        """(7, t) courses of the images, from the (2, t) shifts that the filters read and the frames' (t, 2) origins."""
        error, placed = self.filters.norm(dim=1, keepdim=True).clamp(min=1e-6), origins.T.to(measured)
        # The whole shift is smooth, though its fraction jumps whenever the frame is placed anew.
        smooth = []
        for trial in ((measured - placed) / error).tensor_split(cuts, 1):
            centre = trial.mean(1, keepdim=True)
            smooth.append(wiener(trial - centre) + centre)
        fractions = torch.cat(smooth, 1) * error + placed
        # Between them, these describe any smooth or linear interpolation.
        return torch.cat([fractions, fractions.abs(), fractions.square(), fractions.prod(0, keepdim=True)]) - self.means


def remove_subpixel_motion(tile: Tile, origins: torch.Tensor) -> tuple[Subpixel, torch.Tensor]:
    """Take the moving mean image out of the aligned tile's frames. Returns its description and its courses."""
    flat, (height, width) = tile.frames.flatten(1), tile.mean.shape
    weights = tile.precision * (1 - F.max_pool2d((tile.precision == 0).float()[None], 5, 1, 2)[0])
    whiten = Whitener(tile.noise, tile.precision)
    # The mean itself is among the patterns, so that a change of brightness is not read as a shift.
    patterns = whiten(torch.cat([motion.slopes(tile.clean_mean), tile.clean_mean[None]]) * weights)
    sharp = (motion.detail(patterns) * (tile.counts > 0.9 * len(flat))).flatten(1)
    filters = torch.linalg.pinv((sharp @ patterns.flatten(1).T).cpu().double()).to(sharp)[:2] @ sharp
    filters = whiten.transposed(filters.view(2, height, width)).flatten(1)
    courses = Subpixel(filters, filters[:0], flat.new_zeros(7, 1)).courses(filters @ flat.T, origins, tile.cuts)
    means = courses.mean(1, keepdim=True)
    courses -= means
    # Any interpolation of the mean is a mix of its shifted copies. Fitting that mix suits any optics, and
    # costs far less noise than fitting each pixel.
    padded = F.pad(tile.clean_mean[None], (2, 2, 2, 2), mode="replicate")[0]
    copies = torch.stack([padded[2 + y :, 2 + x :][:height, :width] - tile.clean_mean for y, x in _NEIGHBOURS])
    copies = (copies * weights).flatten(1)
    basis = orthonormal(courses)
    measured = basis @ flat
    # The background resembles the courses by chance, and has no detail.
    sharp, sharp_copies = (motion.detail(some.view(-1, height, width)).flatten(1) for some in (measured, copies))
    fitted = sharp @ duals(sharp_copies)[1].T @ copies
    # Detail finer than a pixel is missing from the mean, and shows only here.
    # Anything broader is the cells' activity, which resembles the courses by chance.
    rest = (measured - fitted).view(-1, height, width)
    fitted += ImageDenoiser(tile.noise, tile.precision)(rest - blur(rest, 1.5, flat=True)).flatten(1)
    images = torch.linalg.pinv((basis @ courses.T).cpu(), rtol=1e-4).to(fitted) @ fitted
    flat.addmm_(courses.T, images, alpha=-1)
    return Subpixel(filters, images.view(-1, height, width), means), courses


def _without_holes(tile: Tile) -> torch.Tensor:
    """The mean image with its constant and missing parts smoothed over: their edges stay put when the sample moves."""
    live = (tile.precision > 0).float()
    level = (tile.clean_mean * live).sum() / live.sum().clamp(min=1)
    return torch.where(
        live > 0, tile.clean_mean, level + blur((tile.clean_mean - level) * live, 4.0) / (blur(live, 4.0) + 1e-3)
    )

"""Rigid motion of the sample. A shift is (rows, columns): how far the sample lies from its usual place."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import bin_frames, blur

_CHUNK = 128
# The power of a picture's slopes, in units of the noise, at which one frame gives its shift to a fifth of a pixel.
_LEAST_STRENGTH = 25
# Shading and out-of-focus light are broader than this many pixels, and need not move with the sample.
_DETAIL = 4.0


def detail(images: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    return images - blur(images, _DETAIL / scale, flat=True)


def slopes(image: torch.Tensor) -> torch.Tensor:
    """(2, y, x): how the image changes when the sample moves one pixel down, and one to the right."""
    return -torch.stack(torch.gradient(image))


def is_moving(changes: torch.Tensor, mean: torch.Tensor, whiten: Callable[[torch.Tensor], torch.Tensor]) -> bool:
    """Whether (n, y, x) departures from the `mean` image show motion. `whiten` has made their noise white.

    Activity can mimic a shift in one place. Only motion makes the whole picture change by its own slopes.
    """
    directions = detail(whiten(slopes(blur(mean, 0.7)))).flatten(1)
    norms = directions.norm(dim=1, keepdim=True).clamp(min=1e-12)
    directions, flat = directions / norms, changes.flatten(1)
    courses = directions @ flat.T
    courses -= courses.mean(1, keepdim=True)
    power = courses.square().mean(1)
    # Two halves of the frames have independent noise, which drops out of their product.
    first, second = (detail((courses[:, half::2] @ flat[half::2]).view(2, *mean.shape)).flatten(1) for half in (0, 1))
    along = (first * directions).sum(1) * (second * directions).sum(1)
    large = (power > 3) & (power.sqrt() / norms[:, 0] > 0.04)
    return bool((large & (along > 0.3 * (first * second).sum(1))).any())


class Tracker:
    """Finds shifts of at most `limit` pixels, good to about a tenth of one, in frames like these (t, y, x) ones.

    Their noise has unit variance. The usual place is the median one.
    """

    def __init__(self, frames: torch.Tensor, limit: float) -> None:
        self._limit, self._count = limit, 1
        # Dim frames are averaged until the picture stands out, but no further: that would blur fast motion.
        while True:
            binned = _spread_sample(frames, self._count)
            self._template = _typical_frame(binned)
            for _ in range(3):
                shifts = match(binned, self._template, limit)
                self._template = translate(binned, shifts.median(0).values - shifts).mean(0)
            strength = float(detail(slopes(blur(self._template, 0.7)), 2).square().sum((1, 2)).mean())
            if strength > _LEAST_STRENGTH + 0.1 * self._template.numel() / len(binned) or 64 * self._count > len(
                frames
            ):
                break
            self._count *= 4

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        """(t, 2) shifts."""
        count = min(self._count, len(frames))
        binned = bin_frames(frames, count)
        shifts = torch.cat([match(chunk, self._template, self._limit) for chunk in binned.split(_CHUNK)])
        shifts = F.interpolate(shifts.T[None], len(binned) * count, mode="linear")
        return F.pad(shifts, (0, len(frames) % count), mode="replicate")[0].T.clamp(-self._limit, self._limit)

    def precisely(self, frames: torch.Tensor) -> torch.Tensor:
        """(t, 2) shifts of frames with little noise, good to a twentieth of a pixel."""
        shifts = self(frames)
        # Edges hold what the shift brought in. The picture itself is a pattern, since its brightness may change.
        inside = F.pad(torch.ones_like(frames[0])[4:-4, 4:-4], (4, 4, 4, 4))
        smooth = blur(self._template, 1.0)
        patterns = (detail(torch.cat([slopes(smooth), smooth[None]])) * inside).flatten(1)
        readers = torch.linalg.pinv(patterns.cpu().double()).to(frames)
        amounts = detail(blur(translate(frames, -shifts), 1.0)).flatten(1) @ readers
        return shifts + (amounts[:, :2] / amounts[:, 2:]).nan_to_num(0).clamp(-0.5, 0.5) * (amounts[:, 2:] > 0.05)


def has_jumped(frames: torch.Tensor, limit: float) -> bool:
    """Whether some of (n, y, x) frames show the same picture as the rest, at least a pixel away."""
    template = _typical_frame(frames)
    shifts = match(frames, template, limit)
    far = shifts.norm(dim=1) > 0.7
    if far.sum() < 2:
        return False
    pattern, moved = detail(blur(template, 0.7), 2), frames[far]
    before, after = ((view * pattern).sum((1, 2)) for view in (moved, translate(moved, -shifts[far])))
    # The pattern's product with noise is about its length, and a search of all shifts finds four times that.
    better = (after > 0.5 * (template * pattern).sum()) & (after - before > 8 * pattern.norm()) & (after > 1.2 * before)
    return bool(better.sum() >= 2)


def _spread_sample(frames: torch.Tensor, count: int) -> torch.Tensor:
    """About a hundred bins of `count` frames, from all over the recording."""
    bins = frames[: len(frames) // count * count].unflatten(0, (-1, count))
    return bins[:: max(1, len(bins) // 96)].sum(1) / count**0.5


def _typical_frame(frames: torch.Tensor) -> torch.Tensor:
    """The mean of the frames that are most alike. The mean of all would show a sample that jumps twice over."""
    flat = detail(frames, 2).flatten(1)
    alike = (flat @ flat.T).fill_diagonal_(0).topk(max(1, len(frames) // 4))
    return frames[alike.indices[alike.values.sum(1).argmax()]].mean(0)


def match(frames: torch.Tensor, template: torch.Tensor, limit: float) -> torch.Tensor:
    """(n, 2) shifts at the peak of each frame's correlation with the template; zero for a blank frame."""
    height, width = template.shape
    reach = int(limit) + 1
    taper = _taper(height, template.device)[:, None] * _taper(width, template.device)
    pattern = detail(blur(template, 0.5), 2)
    # Pixels far brighter than the rest, such as hot ones, would decide the match alone.
    ceiling = 5 * pattern.square().mean().sqrt()
    pattern = detail(pattern.clamp(-ceiling, ceiling) * taper, 2)
    spectra = torch.fft.rfft2(frames - frames.mean((1, 2), keepdim=True)) * torch.fft.rfft2(pattern).conj()
    lags = torch.arange(-reach - 1, reach + 2, device=frames.device)
    scores = torch.fft.irfft2(spectra, (height, width))[:, lags % height][:, :, lags % width]
    top, best = scores[:, 1:-1, 1:-1].flatten(1).max(1)
    every, row, column = torch.arange(len(frames)), best // (2 * reach + 1) + 1, best % (2 * reach + 1) + 1
    before = torch.stack([scores[every, row - 1, column], scores[every, row, column - 1]], 1)
    after = torch.stack([scores[every, row + 1, column], scores[every, row, column + 1]], 1)
    fraction = ((after - before) / (2 * (2 * top[:, None] - before - after)).clamp(min=1e-20)).clamp(-0.5, 0.5)
    return (torch.stack([lags[row], lags[column]], 1) + fraction) * (top > 0.05 * (template * pattern).sum())[:, None]


def translate(frames: torch.Tensor, shifts: torch.Tensor) -> torch.Tensor:
    """(n, y, x) frames moved by (n, 2) shifts, by cubic interpolation. Edge pixels fill what comes into view."""
    height, width = frames.shape[1:]
    matrices = torch.eye(2, 3, device=frames.device).repeat(len(frames), 1, 1)
    matrices[:, :, 2] = -2 * shifts.flip(1) / shifts.new_tensor([width, height])
    grid = F.affine_grid(matrices, [len(frames), 1, height, width], align_corners=False)
    return F.grid_sample(frames[:, None], grid, "bicubic", "border", align_corners=False)[:, 0]


def _taper(size: int, device: torch.device) -> torch.Tensor:
    at = torch.arange(size, device=device) + 0.5
    return (torch.minimum(at, size - at) / 4).clamp(max=1)

"""Blurring, pooling and binning of (n, y, x) torch images."""

from functools import lru_cache

import torch
import torch.nn.functional as F


def blur(images: torch.Tensor, radius: float, flat: bool = False) -> torch.Tensor:
    """Gaussian blur, mirrored at the edges. `flat` corrects it so that it keeps curved surfaces."""
    # Two matrix products are faster than a convolution, on every device and at every radius.
    rows, columns = (blur_matrix(size, radius, flat, images.device) for size in images.shape[-2:])
    return rows @ (images @ columns)


@lru_cache(maxsize=256)
def blur_matrix(size: int, radius: float, flat: bool, device: torch.device) -> torch.Tensor:
    at = torch.arange(size, dtype=torch.float64)
    turns = int(3 * radius / size) + 1
    mirrored = torch.cat([sign * (at + 0.5) + 2 * size * turn for turn in range(-turns, turns + 1) for sign in (1, -1)])
    distances = (at[:, None] + 0.5 - mirrored) / radius
    # Tiny weights would become subnormal numbers, which processors multiply very slowly.
    kernel = (torch.exp(-(distances**2).clamp(max=30) / 2) * (distances.abs() < 5)).view(size, -1, size).sum(1)
    kernel /= kernel.sum(1, keepdim=True)
    return (2 * kernel - kernel @ kernel if flat else kernel).float().to(device)


def pool(images: torch.Tensor, side: int) -> torch.Tensor:
    """Sums over squares of `side` pixels, scaled so that white noise keeps its variance. Pads with zeros."""
    if side == 1:
        return images
    for axis in (-2, -1):
        first, *others = (images.movedim(axis, -1)[..., start::side] for start in range(side))
        total = first + others.pop(0) if first.shape == others[0].shape else first.clone()
        for part in others:
            total[..., : part.shape[-1]] += part
        images = total.movedim(-1, axis)
    return images.div_(side)


@lru_cache(maxsize=64)
def pool_matrix(size: int, side: int, device: torch.device) -> torch.Tensor:
    """(pooled, size) with orthonormal rows, except that a last row that is cut short weighs less."""
    return (F.one_hot(torch.arange(size) // side).T / side**0.5).to(device)


def local_maxima(images: torch.Tensor) -> torch.Tensor:
    """True where none of the eight neighbours is higher."""
    padded = F.pad(images, (1, 1, 1, 1), value=-torch.inf)
    rows = torch.maximum(torch.maximum(padded[..., :-2, :], padded[..., 2:, :]), padded[..., 1:-1, :])
    return images >= torch.maximum(torch.maximum(rows[..., :-2], rows[..., 2:]), rows[..., 1:-1])


def bin_frames(frames: torch.Tensor, count: int) -> torch.Tensor:
    """Sums over `count` frames, scaled so that white noise keeps its variance. Drops the frames left over."""
    if count == 1:
        return frames
    bins = frames[: len(frames) // count * count].unflatten(0, (len(frames) // count, count))
    return bins.sum(1).div_(count**0.5)

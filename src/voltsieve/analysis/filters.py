"""Blurring and pooling of (n, y, x) torch images, as matrix products, which every device does fast."""

from functools import lru_cache

import torch
import torch.nn.functional as F


def blur(images: torch.Tensor, radius: float, flat: bool = False) -> torch.Tensor:
    """Gaussian blur, mirrored at the edges. `flat` corrects it so that it keeps curved surfaces."""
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
    height, width = images.shape[-2:]
    if height % side:
        images = F.pad(images, (0, 0, 0, -height % side))
    return images.unflatten(-2, (-1, side)).sum(-2) @ (pool_matrix(width, side, images.device).T / side**0.5)


@lru_cache(maxsize=64)
def pool_matrix(size: int, side: int, device: torch.device) -> torch.Tensor:
    """(pooled, size) with orthonormal rows, except that a last row that is cut short weighs less."""
    return (F.one_hot(torch.arange(size) // side).T / side**0.5).to(device)


def bin_frames(frames: torch.Tensor, count: int) -> torch.Tensor:
    """Sums over `count` frames, scaled so that white noise keeps its variance. Drops the frames left over."""
    if count == 1:
        return frames
    return frames[: len(frames) // count * count].unflatten(0, (-1, count)).sum(1).div_(count**0.5)

"""Recombining images so that each holds one cell, or one smooth background."""

import torch

from voltsieve.analysis.filters import blur, pool

_MOST_FEATURES = 1500
_TAILS = 2.0
_MOST_STEPS = 25


def unmix(images: torch.Tensor, floor: float = 0.0) -> torch.Tensor:
    """The (n, n) matrix whose product with (n, y, x) images is as sparse as possible. Its rows have unit length.

    This is independent component analysis of the images' detail, with a Student's t prior. Denoised
    images are empty in places, which leaves nothing to measure sparseness against: give them a `floor` of noise.
    """
    features = _features(images)
    if floor:
        features += floor * torch.randn(features.shape, generator=torch.Generator().manual_seed(0)).to(features)
    count, size = features.shape
    identity = torch.eye(count, device=images.device)
    matrix = identity / features.abs().median(1, keepdim=True).values.clamp(min=1e-6) / 1.5
    sources = matrix @ features
    spread = _TAILS + sources * sources
    cost, pace = float(spread.log().sum()) * (_TAILS + 1) / 2 / size, 1.0
    for _ in range(_MOST_STEPS):
        weights = (_TAILS + 1) / size / spread
        slope = (weights * sources) @ sources.T - identity
        curvature = 0.8 * weights @ (spread - _TAILS).T
        # Newton's step for each pair of sources on its own.
        move = (slope.T - curvature.T * slope) / (curvature * curvature.T - 1).clamp(min=0.1)
        move.diagonal().copy_(-slope.diagonal() / 1.2)
        change = identity + pace * move.clamp(-0.5, 0.5)
        trial = change @ sources
        trial_spread = _TAILS + trial * trial
        trial_cost = float(trial_spread.log().sum()) * (_TAILS + 1) / 2 / size
        gain = cost - trial_cost + float(torch.linalg.slogdet(change.cpu())[1])
        if gain > 0:
            matrix, sources, spread, cost, pace = change @ matrix, trial, trial_spread, trial_cost, min(2, pace * 1.3)
            if gain * size < 1:
                break
        else:
            pace /= 2.5
    return matrix / matrix.norm(dim=1, keepdim=True)


def _features(images: torch.Tensor) -> torch.Tensor:
    side = 1
    while images[0].numel() > _MOST_FEATURES * side**2:
        side *= 2
    images = pool(images, side)
    smooth = blur(images, 2.0, flat=True)
    return torch.cat([(images - smooth).flatten(1), pool(smooth, 3).flatten(1)], 1)

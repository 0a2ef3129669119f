"""Recombining signals so that each is as sparse as possible."""

import torch

from voltsieve.methods.sieve.linalg import principal_axes

_TAILS = 2.0
_MOST_STEPS = 15


def unmix(features: torch.Tensor, stiffness: float) -> torch.Tensor:
    """The (n, n) matrix, with rows of unit length, whose product with (n, m) features is sparsest.

    This is independent component analysis with a Student's t prior. The features need some noise, as the
    measure of what is small. `stiffness` favours orthogonal rows: undoing oblique ones magnifies every error.
    """
    count, size = features.shape
    identity = torch.eye(count, device=features.device)

    def evaluate(matrix: torch.Tensor) -> tuple[float, torch.Tensor, torch.Tensor]:
        sources = matrix @ features
        spread = _TAILS + sources * sources
        volume = float(torch.linalg.slogdet(matrix.cpu())[1])
        slant = float(matrix.norm(dim=1).log().sum()) - volume
        return float(spread.log().sum()) * (_TAILS + 1) / 2 / size - volume + stiffness * slant, sources, spread

    matrix = identity / features.abs().median(1, keepdim=True).values.clamp(min=1e-6) / 1.5
    (cost, sources, spread), pace = evaluate(matrix), 1.0
    for _ in range(_MOST_STEPS if count > 1 else 0):
        weights, overlap = (_TAILS + 1) / size / spread, matrix @ matrix.T
        lengths = overlap.diagonal()[:, None]
        slope = ((weights * sources) @ sources.T + stiffness * overlap / lengths) / (1 + stiffness) - identity
        curvature = (0.8 * weights @ (spread - _TAILS).T + stiffness * lengths.T / lengths) / (1 + stiffness)
        # Newton's step for each pair of sources on its own.
        move = (slope.T - curvature.T * slope) / (curvature * curvature.T - 1).clamp(min=0.1 / (1 + stiffness))
        move.diagonal().copy_(-slope.diagonal() * (1 + stiffness) / 1.2)
        trial = matrix + pace * move.clamp(-0.5, 0.5) @ matrix
        before, outcome = cost, evaluate(trial)
        if outcome[0] < cost:
            matrix, (cost, sources, spread), pace = trial, outcome, min(8, pace * 1.5)
            if (before - cost) * size < 1:
                break
        else:
            pace /= 2.5
    return matrix / matrix.norm(dim=1, keepdim=True)


def rotate(features: torch.Tensor) -> torch.Tensor:
    """The orthogonal (n, n) matrix whose product with (n, m) features has the most peaked rows (quartimax)."""
    matrix = principal_axes(features)
    for _ in range(_MOST_STEPS):
        sources = matrix @ features
        left, _, right = torch.linalg.svd((sources.square().mul_(sources) @ features.T).cpu().double())
        matrix, before = (left @ right).to(features), matrix
        if (matrix * before).sum(1).min() > 0.999:
            break
    return matrix

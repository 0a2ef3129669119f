"""Undoing the correlation between the noise of different pixels."""

import numpy as np
import torch

from voltsieve.analysis.filters import pool, pool_matrix
from voltsieve.analysis.noise import NoiseModel

# Interpolation leaves almost no noise at the finest scale. Boosting that without limit would boost every error too.
_LEAST_POWER = 0.08


class Whitener:
    """Makes white the noise of standardised (n, y, x) images that have been pooled by `side`.

    `precision` (y, x) is one over the deviation of each pixel's own noise, before pooling.
    """

    def __init__(self, noise: NoiseModel, precision: torch.Tensor, side: int = 1) -> None:
        (height, width), device = precision.shape, precision.device
        self._rows, self._unrows = _root_matrices(noise.along_y, height, side, device)
        self._columns, self._uncolumns = _root_matrices(noise.along_x, width, side, device)
        self._lines = []
        self.line_noise = {axis: variance**0.5 for axis, variance in line_variances(noise).items() if variance}
        for axis, deviation in self.line_noise.items():
            pattern = self.decorrelate(pool(precision[None] * deviation, side)) / side**0.5
            power = pattern.square().sum(axis, keepdim=True).clamp(min=1e-12)
            self._lines.append((axis, pattern * power.rsqrt(), 1 - (1 + power).rsqrt()))

    @property
    def is_identity(self) -> bool:
        return self._rows is None and self._columns is None and not self._lines

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        return self._weaken_lines(self.decorrelate(images), self._lines)

    def transposed(self, images: torch.Tensor) -> torch.Tensor:
        """The filters that do to plain frames what `images` do to whitened ones."""
        return self.decorrelate(self._weaken_lines(images, self._lines[::-1]))

    def decorrelate(self, images: torch.Tensor) -> torch.Tensor:
        """Undo the correlation between neighbours alone."""
        return _multiply(self._rows, images, self._columns)

    def recorrelate(self, images: torch.Tensor) -> torch.Tensor:
        return _multiply(self._unrows, images, self._uncolumns)

    @staticmethod
    def _weaken_lines(images: torch.Tensor, lines: list[tuple[int, torch.Tensor, torch.Tensor]]) -> torch.Tensor:
        for axis, pattern, excess in lines:
            images = torch.addcmul(images, pattern, (images * pattern).sum(axis, keepdim=True) * excess, value=-1)
        return images


def line_variances(noise: NoiseModel) -> dict[int, float]:
    """The variance that whole rows (axis -1) and whole columns (axis -2) share, in the movie's units."""
    live = noise.sigma[noise.sigma > 0].astype(np.float64)
    typical = float(np.mean(1 / live)) ** -2 if live.size else 0.0
    return {-1: noise.row_share * typical, -2: noise.column_share * typical}


def _multiply(rows: torch.Tensor | None, images: torch.Tensor, columns: torch.Tensor | None) -> torch.Tensor:
    images = images if columns is None else images @ columns
    return images if rows is None else rows @ images


def _root_matrices(
    correlation: np.ndarray, size: int, side: int, device: torch.device
) -> tuple[torch.Tensor | None, torch.Tensor | None]:
    """The inverse square root of the covariance along one axis, and its square root."""
    if not correlation.any():
        return None, None
    pooling = pool_matrix(size, side, torch.device("cpu")).numpy()
    lags = np.abs(np.arange(size)[:, None] - np.arange(size))
    covariance = pooling @ np.r_[1, correlation, np.zeros(size)][lags] @ pooling.T
    power, vectors = torch.linalg.eigh(torch.from_numpy(covariance))
    root = power.clamp(min=_LEAST_POWER).sqrt()
    return (vectors / root @ vectors.T).float().to(device), (vectors * root @ vectors.T).float().to(device)

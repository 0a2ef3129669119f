"""Losses over the samples whose target is a number. A NaN target marks a sample that is missing or masked."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class MixedError:
    """A weighted sum of the mean absolute and the mean squared error."""

    absolute: float
    squared: float

    def __call__(self, prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        known = target.isfinite()
        error = (prediction.float() - target.nan_to_num(0, 0, 0)) * known
        return (self.absolute * error.abs().sum() + self.squared * error.square().sum()) / known.sum().clamp(min=1)

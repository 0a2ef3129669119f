"""Spikes reach the parts of a cell at different times, which one footprint and one trace cannot show.

A small delay adds a multiple of the trace's slope, and of its curvature. Those multiples vary smoothly
over the cell, so a few numbers describe them, and no further noisy trace is needed.
"""

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import blur, pool
from voltsieve.methods.sieve.level import Components, Level

_RADII = (4.0, 8.0, 16.0)
# Noise gives the five numbers of one map a power of 5, and this once in a hundred tries.
_LEAST_POWER = 15.0
_MOST_MAPS = 120


def changes(traces: torch.Tensor, cuts: list[int]) -> torch.Tensor:
    """(2k, t): the slope and the curvature of each of (k, t) traces; zero at the ends and around `cuts`."""
    both = F.pad(torch.stack([traces[:, 2:] - traces[:, :-2], traces.diff(n=2, dim=1)], 1), (1, 1)).flatten(0, 1)
    both[:, [at + side for at in cuts for side in (-1, 0)]] = 0
    return both


def fit_propagation(found: Components, pooled: Level) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows of `changes(found.traces)` that improve the fit, and their (n, y, x) images."""
    rows = found.cells.repeat_interleave(2).nonzero()[:, 0]
    if not len(rows):
        return rows, found.footprints[:0]
    courses, cell = changes(found.traces, pooled.tile.cuts)[rows], torch.arange(len(rows), device=rows.device) // 2
    lengths = courses.norm(dim=1, keepdim=True).clamp(min=1e-6)
    courses /= lengths
    known = pool(found.footprints, pooled.side).flatten(1)
    seen = courses @ pooled.frames.flatten(1) - courses @ found.traces.T @ known

    shapes = _shapes(found.footprints[found.cells])
    coarse, count = pool(shapes, pooled.side).flatten(2), shapes.shape[1]
    # An orthonormal basis for each cell, without the shapes that pooling makes too faint to measure.
    power, vectors = torch.linalg.eigh((coarse @ coarse.mT).cpu().double())
    measurable = power > 1e-4 * found.footprints[found.cells].square().sum((1, 2))[:, None].cpu()
    mixes = (vectors * (measurable / power.clamp(min=1e-30).sqrt())[:, None]).mT.to(shapes)
    bases = mixes @ coarse
    weights = (seen.unflatten(0, (-1, 2)) @ bases.mT).flatten(0, 1)

    power = weights.square().sum(1)
    kept = power.argsort(descending=True, stable=True)[: min(_MOST_MAPS, int((power > _LEAST_POWER).sum()))]
    courses, bases = courses[kept], bases[cell[kept]].flatten(0, 1)
    # Cells that overlap see the same residual, so all are fitted together.
    overlap = (bases @ bases.T) * (courses @ courses.T).repeat_interleave(count, 0).repeat_interleave(count, 1)
    prior = (count / (power[kept] - count)).clamp(min=0.01).repeat_interleave(count)
    weights = torch.linalg.solve((overlap + prior.diag()).cpu(), weights[kept].flatten().cpu()).to(shapes)
    images = (weights.view(-1, count) / lengths[kept])[:, None] @ mixes[cell[kept]] @ shapes.flatten(2)[cell[kept]]
    return rows[kept], images.view(-1, *shapes.shape[2:])


def _shapes(footprints: torch.Tensor) -> torch.Tensor:
    """(k, 5, y, x): each footprint times smooth maps around its centre, less what the footprint itself explains."""
    height, width = footprints.shape[1:]
    centres = blur(footprints, 3.0).flatten(1).argmax(1)[:, None, None]
    y = torch.arange(height, device=footprints.device)[:, None] - centres // width
    x = torch.arange(width, device=footprints.device) - centres % width
    maps = [1 / (1 + (y**2 + x**2) / radius**2) for radius in _RADII] + [torch.tanh(y / 20), torch.tanh(x / 20)]
    shapes, own = torch.stack([footprints * weight for weight in maps], 1), footprints[:, None]
    return shapes - own * (shapes * own).sum((2, 3), keepdim=True) / own.square().sum((2, 3), keepdim=True)

"""Giving every cell a footprint of its own.

A faint cell that follows its neighbours, a stimulus or the bleaching shows plainly in their footprints,
though its own spikes are too faint for the search. Left there, it would get their trace and lose those spikes.
"""

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import blur

# In pixels: a cell lies within the first radius, and its surroundings reach to the second.
_INSIDE, _AROUND = 10, 14
_LEAST_POWER = 40.0
_BRANCH_POWER = 1500.0
_LEAST_AREA = 50
_MOST_CANDIDATES = 150


def are_cells(footprints: torch.Tensor, side: int = 1) -> torch.Tensor:
    """Which (k, y, x) footprints have much of their power in one cell-sized place."""
    power = footprints.square()
    return blur(power, 8 / side).amax((1, 2)) * 2 * torch.pi * (8 / side) ** 2 > 0.25 * power.sum((1, 2))


def hidden_cells(footprints: torch.Tensor) -> torch.Tensor:
    """(n, y, x) footprints of the cells that lie inside other footprints, whose traces have unit length."""
    height, width = footprints.shape[1:]
    contrast, cells = _contrast(footprints), are_cells(footprints)
    size = contrast.abs()
    # What follows a cell this closely is its own branch: the search would have found a second cell so strong.
    ceiling = torch.where(cells, _BRANCH_POWER, torch.inf)[:, None, None]
    peaks = (size >= F.max_pool2d(size, 3, 1, 1)) & (size**2 > _LEAST_POWER) & (size**2 < ceiling)
    order = size[peaks].argsort(descending=True, stable=True)[:_MOST_CANDIDATES]
    owner, y, x = peaks.nonzero()[order].T
    steps = torch.arange(-_AROUND, _AROUND + 1, device=footprints.device)
    rows, columns = (y[:, None] + steps)[:, :, None], (x[:, None] + steps)[:, None]
    seen = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    rows, columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    patches = footprints[owner[:, None, None], rows, columns] * contrast[owner, y, x].sign()[:, None, None]
    shapes, apart = _lift(patches, seen)
    visible = shapes.square().sum((1, 2)) ** 2 > _LEAST_AREA * shapes.pow(4).sum((1, 2))

    main = size[cells].flatten(1).argmax(1).tolist()
    taken, found = [complex(*divmod(place, width)) for place in main], []
    for index in (apart & visible).nonzero()[:, 0].tolist():
        place = complex(int(y[index]), int(x[index]))
        if all(abs(place - other) > 0.7 * _INSIDE for other in taken):
            taken.append(place)
            found.append(torch.zeros_like(footprints[0]).index_put_((rows[index], columns[index]), shapes[index], True))
    return torch.stack(found) if found else footprints[:0]


def _contrast(images: torch.Tensor) -> torch.Tensor:
    """The response to a centre-surround filter of unit length."""
    return (blur(images, 3.5) - blur(images, 9.0)) * 15.8


def _lift(patches: torch.Tensor, seen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """What rises above a plane through the surroundings of each (n, y, x) patch, and whether it stands apart."""
    steps = torch.arange(-_AROUND, _AROUND + 1, device=patches.device).float()
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    distance = torch.hypot(y, x)
    ring = ((distance >= _INSIDE) & (distance <= _AROUND) & seen).flatten(1).float()
    plane, values, weights = torch.stack([torch.ones_like(y), y, x]).flatten(1), patches.flatten(1), ring
    for _ in range(4):
        weighted = weights[:, None] * plane
        normal = (weighted @ plane.T + 1e-3 * torch.eye(3, device=patches.device)).cpu()
        rest = values - torch.linalg.solve(normal, (weighted @ values[..., None]).cpu()).to(values)[..., 0] @ plane
        scatter = (rest.abs() * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9)
        # A neighbour that reaches into the ring is an outlier.
        weights = ring / (1 + (rest / (2 * scatter + 1e-20)) ** 2)
    rest, core = rest.view_as(patches) * seen, (distance < 0.55 * _INSIDE) & seen
    height = (rest * core).sum((1, 2)) / core.sum((1, 2))
    window = ((_INSIDE + 1.5 - distance) / 3).clamp(0, 1)
    return (rest - scatter[..., None]).clamp(min=0) * window, height > APART * scatter[:, 0]
APART=4

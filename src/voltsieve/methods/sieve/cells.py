"""Recognising cells by their shape.

A faint cell that follows its neighbours or a stimulus shows plainly in their footprints, or in the mean image,
though its own spikes are too faint for the search. Left there, it would get their trace and lose those spikes.
"""

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import blur, local_maxima, pool

# In pixels: a cell lies within the first radius, and its surroundings reach to the second.
_INSIDE, _AROUND = 11, 15
_LEAST_POWER = 40.0
_BRANCH_POWER, _SHARED_POWER = 1500.0, 10_000.0
_LEAST_AREA = 50
# In the mean image, as a share of the contrast that the brighter known cells have there.
_LEAST_CONTRAST = 0.4
# A faint footprint that is not mostly a body may hold the branches of many cells, and its body is then taken out too.
_LEAST_SHARPNESS, _FAINT_SHARPNESS = 0.15, 0.35
# Cells that all follow one stimulus can share a footprint, which is still sharper and smaller than the background's.
_GROUP_SHARPNESS, _GROUP_AREA = 0.04, 1500
_MOST_CANDIDATES = 150


def are_cells(footprints: torch.Tensor, side: int = 1) -> torch.Tensor:
    """Which (k, y, x) footprints have much of their power in one cell-sized place."""
    signed = footprints * footprints.abs()
    # The sum under a Gaussian of 8 pixels' radius and a height of one.
    nearby = blur(pool(signed, 4 // side), 2.0).abs().amax((1, 2)) * (4 // side) * 2 * torch.pi * 2.0**2
    return nearby > 0.25 * footprints.square().sum((1, 2))


def are_solid(footprints: torch.Tensor) -> torch.Tensor:
    """Which (k, y, x) footprints are as compact as a cell's body, filled or hollow, and unlike its branches."""
    power = footprints.square()
    weights = power.square()
    total = weights.sum((1, 2))
    spread = torch.zeros_like(total)
    for axis in (1, 2):
        profile = weights.sum(axis) / total[:, None]
        at = torch.arange(profile.shape[1], device=profile.device)
        spread += (profile * (at - (profile * at).sum(1, keepdim=True)) ** 2).sum(1)
    # The two sides are equal for a disc.
    return power.sum((1, 2)) ** 2 / total > 0.35 * 2 * torch.pi * spread


def bright_places(mean: torch.Tensor) -> torch.Tensor:
    """For frames pooled by four: the quarter of the (y, x) picture that looks most like cells."""
    contrast = pool(_contrast(mean - mean.mean()), 2)
    return contrast > contrast.flatten().sort().values[3 * contrast.numel() // 4]


def hidden_cells(footprints: torch.Tensor, shared: torch.Tensor, mean: torch.Tensor, faint: bool) -> torch.Tensor:
    """(n, y, x) footprints of the cells that lie inside those of others, whose traces have unit length.

    `shared` are further images of the cells' common signal. Cells that only the `mean` image shows come last.
    Unless the known cells are `faint`, one that is as bright or as active as they would have been found by its spikes.
    """
    # The end of a stripe of background can be as compact as a cell, but is not as sharp.
    sharpness = _contrast(footprints).abs().amax((1, 2)) ** 2 / footprints.square().sum((1, 2))
    single = are_cells(footprints) & (sharpness > (_FAINT_SHARPNESS if faint else _LEAST_SHARPNESS))
    several = ~single & (sharpness > _GROUP_SHARPNESS) & (_area(footprints) < _GROUP_AREA) & faint
    (height, width), cells, groups = mean.shape, footprints[single], footprints[several]
    footprints = torch.cat([cells, groups, shared, (mean - mean.mean())[None]])
    contrast = _contrast(footprints)
    size = contrast.abs()
    main = size[: len(cells)].flatten(1).argmax(1)
    # What follows a cell this closely is its own branch: the search would have found a second cell so strong.
    likely = (size**2 > _LEAST_POWER) & (size**2 < (_SHARED_POWER if faint else _BRANCH_POWER))
    likely[: len(cells)] &= size[: len(cells)] ** 2 < _BRANCH_POWER
    usual = size[-1].flatten()[main].quantile(0.8) if len(main) else size[-1].max()
    likely[-1] = (contrast[-1] > _LEAST_CONTRAST * usual) & faint
    size[-1] /= size[-1].max().clamp(min=1e-20)
    # The rim around a stronger peak is no cell.
    peaks = likely & local_maxima(size) & (blur(size * size, 4.0) < size**2)
    order = size[peaks].argsort(descending=True, stable=True)[:_MOST_CANDIDATES]
    owner, y, x = peaks.nonzero()[order].T
    signs, y, x = contrast[owner, y, x].sign(), 2 * y, 2 * x
    steps = torch.arange(-_AROUND, _AROUND + 1, device=footprints.device)
    rows, columns = (y[:, None] + steps)[:, :, None], (x[:, None] + steps)[:, None]
    seen = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    rows, columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    patches = footprints[owner[:, None, None], rows, columns] * signs[:, None, None]
    shapes, apart = _lift(patches, seen)
    large = _area(shapes) > _LEAST_AREA

    taken, found = [2 * complex(*divmod(place, size.shape[2])) for place in main.tolist()], []
    for index in (apart & large & are_solid(shapes)).nonzero()[:, 0].tolist():
        place = complex(int(y[index]), int(x[index]))
        if all(abs(place - other) > 0.6 * _INSIDE for other in taken):
            taken.append(place)
            found.append(torch.zeros_like(footprints[0]).index_put_((rows[index], columns[index]), shapes[index], True))
    return torch.stack(found) if found else footprints[:0]


def _area(images: torch.Tensor) -> torch.Tensor:
    """The number of pixels that hold most of the power of each of (n, y, x) images."""
    return images.square().sum((1, 2)) ** 2 / images.pow(4).sum((1, 2))


def _contrast(images: torch.Tensor) -> torch.Tensor:
    """The response to a centre-surround filter of unit length, at every second pixel."""
    pooled = pool(images, 2)
    return (blur(pooled, 2.25) - blur(pooled, 5.0)) * 11


def _lift(patches: torch.Tensor, seen: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """What rises above a plane through the surroundings of each (n, y, x) patch, and whether it stands apart."""
    steps = torch.arange(-_AROUND, _AROUND + 1, device=patches.device).float()
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    distance = torch.hypot(y, x)
    ring = ((distance >= _INSIDE) & (distance <= _AROUND) & seen).flatten(1).float()
    plane, values, weights = torch.stack([torch.ones_like(y), y, x]).flatten(1), patches.flatten(1), ring
    # Half a ring cannot tell a slope from a stripe that runs into the picture.
    stiffness = 1e-3 + 1e7 * (1 - seen.float().mean((1, 2)))[:, None] ** 3 * plane.new_tensor([0, 1, 1])
    for _ in range(4):
        weighted = weights[:, None] * plane
        normal = (weighted @ plane.T + stiffness.diag_embed()).cpu()
        rest = values - torch.linalg.solve(normal, (weighted @ values[..., None]).cpu()).to(values)[..., 0] @ plane
        scatter = (rest.abs() * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9)
        # A neighbour that reaches into the ring is an outlier.
        weights = ring / (1 + (rest / (2 * scatter + 1e-20)) ** 2)
    rest, core = rest.view_as(patches) * seen, (distance < 0.55 * _INSIDE) & seen
    height = (rest * core).sum((1, 2)) / core.sum((1, 2))
    window = ((_INSIDE + 1.5 - distance) / 3).clamp(0, 1)
    # A stripe of background runs on in two opposite directions, or in one and out of the picture.
    sectors = F.one_hot((torch.atan2(y, x) * 4 / torch.pi).round().long().flatten() % 8, 8).float()
    counts = ring @ sectors
    high, hidden = (rest.flatten(1) * ring) @ sectors > 0.4 * height[:, None] * counts, counts < 8
    stripe = (high & (high | hidden).roll(4, 1)).any(1)
    return (rest - scatter[..., None]).clamp(min=0) * window, (height > 4 * scatter[:, 0]) & ~stripe

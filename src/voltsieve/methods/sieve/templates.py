"""The cell-sized shapes that single events are matched against. All have unit length."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import pool

REACH = 16
SIDE = 2 * REACH + 1
_AREAS = (24, 50, 75, 110, 160, 230, 330)
_RING_RADII = (4, 5, 6, 7, 8, 9.5)


@cache
def fine_templates(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """(n, SIDE, SIDE) rings, ellipses and bars, and how much more each must score.

    Small and narrow shapes fit noise in more ways, and are less like a cell.
    """
    shapes, discounts, _ = zip(*_shapes(), strict=True)
    return F.normalize(torch.stack(shapes), dim=(1, 2)).to(device), torch.tensor(discounts, device=device)  # type: ignore[arg-type]


@cache
def rough_templates(device: torch.device) -> torch.Tensor:
    """(n, pixels): some of the shapes, at several places within a square of four pixels, and pooled by two."""
    shapes = torch.stack([shape for shape, _, is_rough in _shapes() if is_rough])
    moved = torch.cat([F.pad(shapes, (x, 3 - x, y, 3 - y)) for y, x in product(range(4), repeat=2) if (y + x) % 2])
    return F.normalize(pool(moved, 2).flatten(1), dim=1).to(device)


def _shapes() -> Iterator[tuple[torch.Tensor, float, bool]]:
    """Each shape, its discount, and whether the rough search needs it."""
    y, x = torch.meshgrid(*[torch.arange(-REACH, REACH + 1.0)] * 2, indexing="ij")
    for radius in _RING_RADII:
        yield (2.2 - (torch.hypot(y, x) - radius).abs()).clamp(0, 1), 0.0, True
    for size, area in enumerate(_AREAS):
        for stretch, turns, discount in ((1, 1, 0.0), (2, 4, 0.1), (4.5, 16, 0.2))[: 1 if area < 50 else 3]:
            for turn, angle in enumerate(torch.arange(turns) * torch.pi / turns):
                along, across = y * angle.cos() + x * angle.sin(), x * angle.cos() - y * angle.sin()
                # Long shapes are pieces of a dendrite, and have blunt ends.
                power, unit_area = (4, 3.71) if stretch > 2 else (2, torch.pi)
                distance = ((along / stretch**0.5) ** power + (across * stretch**0.5) ** power) ** (1 / power)
                is_rough = turns == 1 or (size % 2 == 1 and (turns < 16 or turn % 2 == 0))
                yield ((area / unit_area) ** 0.5 - distance + 0.5).clamp(0, 1), discount + 0.4 * (area < 50), is_rough

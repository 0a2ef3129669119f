"""What is left of the motion after frames have been placed to the nearest pixel."""

import torch
import torch.nn.functional as F

from voltsieve.analysis import motion
from voltsieve.methods.sieve.linalg import duals
from voltsieve.methods.sieve.spectrum import wiener
from voltsieve.methods.sieve.tile import Tile
from voltsieve.methods.sieve.whitening import Whitener

_OFFSETS = [(y, x) for y in range(-2, 3) for x in range(-2, 3) if 0 < abs(y) + abs(x) <= 2]


def remove_subpixel_motion(tile: Tile, origins: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Take the moving mean image out of the tile. Returns it as (k, t) courses and standardised (k, y, x) images."""
    flat, origins = tile.frames.flatten(1), origins.to(tile.frames).T
    filters = shift_filters(tile)
    error = filters.norm(dim=1, keepdim=True).clamp(min=1e-12)
    measured = filters @ flat.T
    # The whole shift is smooth, though its fraction jumps whenever the frame is placed anew.
    whole = measured - origins
    centre = whole.mean(1, keepdim=True)
    courses = fraction_courses(wiener((whole - centre) / error) * error + centre + origins)
    courses -= courses.mean(1, keepdim=True)
    # Any interpolation of the mean is a mix of its shifted copies. Fitting that mix suits any optics, and
    # costs far less noise than fitting each pixel.
    height, width = tile.mean.shape
    padded = F.pad(tile.clean_mean[None], (2, 2, 2, 2), mode="replicate")[0]
    copies = torch.stack([padded[2 + y :, 2 + x :][:height, :width] - tile.clean_mean for y, x in _OFFSETS])
    copies = (copies * _interior(tile) * tile.precision).flatten(1)
    images = (duals(courses) @ flat) @ duals(copies).T @ copies
    flat.addmm_(courses.T, images, alpha=-1)
    return courses, images.view(-1, height, width)


def shift_filters(tile: Tile) -> torch.Tensor:
    """(2, pixels): filters that read a small shift, in pixels, from a standardised frame."""
    whiten = Whitener(tile.noise, tile.precision)
    patterns = torch.cat([motion.slopes(tile.clean_mean) * _interior(tile), tile.clean_mean[None]]) * tile.precision
    patterns = whiten(patterns)
    sharp = motion.detail(patterns).flatten(1)
    filters = torch.linalg.pinv((sharp @ patterns.flatten(1).T).cpu().double()).to(sharp)[:2] @ sharp
    return whiten.transposed(filters.view(2, *tile.mean.shape)).flatten(1)


def fraction_courses(fractions: torch.Tensor) -> torch.Tensor:
    """(7, t) functions of (2, t) fractional shifts, which between them describe any smooth or linear interpolation."""
    return torch.cat([fractions, fractions.abs(), fractions.square(), fractions.prod(0, keepdim=True)])


def _interior(tile: Tile) -> torch.Tensor:
    """Pixels whose neighbours all hold data."""
    return 1 - F.max_pool2d((tile.precision == 0).float()[None], 5, 1, 2)[0]

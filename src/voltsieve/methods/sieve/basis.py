"""Recombining (k, y, x) standardised footprints so that each holds one cell, or only background.

The span stays the same, but a trace can be denoised well only if it belongs to one cell. `sigma` is each
pixel's relative noise, and `side` the pooling of the footprints.
"""

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import blur, pool
from voltsieve.methods.sieve.cells import are_cells, hidden_cells
from voltsieve.methods.sieve.linalg import duals, orthonormal, principal_axes
from voltsieve.methods.sieve.unmix import rotate, unmix

_MOST_FEATURES = 1500


def unmixing_for_denoising(images: torch.Tensor) -> torch.Tensor:
    """The (k, k) matrix that gathers each cell of noisy images into one image. Unit noise stays so."""
    side = 1
    while images[0].numel() > _MOST_FEATURES * side**2:
        side *= 2
    images = pool(images, side)
    smooth = blur(images, 2.0, flat=True)
    features = torch.cat([(images - smooth).flatten(1), pool(smooth, 3).flatten(1)], 1)
    # A strong pattern that all the images share, such as bleaching, would stall the unmixing.
    axes = principal_axes(features)
    return unmix(axes @ features, stiffness=0.2) @ axes


def localise(footprints: torch.Tensor, sigma: torch.Tensor, side: int) -> torch.Tensor:
    """Denoised footprints, recombined. Cells are told from background by their sharp edges, all in one place."""
    if not len(footprints):
        return footprints
    basis = _orthonormal(footprints)
    sharp = _detail(basis * sigma, side, 6.0)
    rotation = rotate(sharp.flatten(1))
    basis, sharp = torch.tensordot(rotation, basis, 1), torch.tensordot(rotation, sharp, 1)
    edged = sharp.square().sum((1, 2)) > 0.15 * _halved(basis * sigma, side).square().sum((1, 2))
    compact = edged & are_cells(sharp.abs(), max(2, side))
    cells, others = basis[compact], basis[~compact]
    if len(cells) and len(others):
        # Each cell still has a share of the background, which is what lies far from it.
        near = blur(pool(cells.square(), 4 // side), 2.0)
        far = (1 - 4 * near / near.amax((1, 2), keepdim=True)).clamp(min=1e-3).flatten(1)
        own, rest = (pool(images, 4 // side).flatten(1) for images in (cells, others))
        grams = torch.stack([(rest * weights) @ rest.T for weights in far]).cpu() + 1e-2 * torch.eye(len(rest))
        cells = cells - torch.tensordot(torch.linalg.solve(grams, ((own * far) @ rest.T).cpu()).to(own), others, 1)
    return _tidy(cells, others, sigma, side)


def separate_cells(
    footprints: torch.Tensor, shared: torch.Tensor, sigma: torch.Tensor, mean: torch.Tensor, faint: bool
) -> torch.Tensor:
    """Localised footprints, with further ones for the cells that were hidden inside them.

    The footprints' traces are about orthonormal. Cells are also taken from `shared`, (1, y, x), which is not kept.
    """
    basis = localise(footprints, sigma, 1)
    # The second pass sees the cells that their neighbours hid from the first.
    for extra in (shared, shared[:0]) if len(basis) else ():
        strengths = (footprints.flatten(1) @ duals(basis.flatten(1))[1].T).norm(dim=0)
        hidden = hidden_cells(basis * strengths[:, None, None] * sigma, extra * sigma, mean, faint) / sigma
        if not len(hidden):
            break
        compact = are_cells(basis)
        basis = _tidy(torch.cat([basis[compact], hidden]), basis[~compact], sigma, 1)
    return basis


def _tidy(cells: torch.Tensor, others: torch.Tensor, sigma: torch.Tensor, side: int) -> torch.Tensor:
    """Take the cells out of each other and out of the background, which is left orthonormal."""
    if len(cells):
        cells = F.normalize(cells.flatten(1), dim=1).view_as(cells)
        features = _halved(cells, side).flatten(1)
        features = features[:, features.square().sum(0).topk(min(_MOST_FEATURES, features.shape[1])).indices]
        # Denoised footprints are empty in places, which leaves nothing to measure sparseness against.
        floor = 0.003 * torch.randn(features.shape, generator=torch.Generator().manual_seed(0)).to(features)
        cells = torch.tensordot(unmix(features + floor, stiffness=0.0), cells, 1)
        distinct, readers = duals(_detail(cells * sigma, side, 4.0).flatten(1), most_confusion=8)
        others = others - torch.tensordot(_detail(others * sigma, side, 4.0).flatten(1) @ readers.T, cells[distinct], 1)
    return torch.cat([cells, _orthonormal(others)])


def _orthonormal(images: torch.Tensor) -> torch.Tensor:
    return orthonormal(images.flatten(1)).unflatten(1, images.shape[1:])


def _halved(images: torch.Tensor, side: int) -> torch.Tensor:
    """At half the camera's resolution, or as they are if they are coarser."""
    return pool(images, max(1, 2 // side))


def _detail(images: torch.Tensor, side: int, radius: float) -> torch.Tensor:
    """What is finer than `radius` of the camera's pixels."""
    images = _halved(images, side)
    return images - blur(images, radius / max(2, side), flat=True)

"""A standardised tile at one resolution, and the least-squares steps between its footprints and traces."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import bin_frames, pool
from voltsieve.methods.sieve.basis import unmixing_for_denoising
from voltsieve.methods.sieve.buffers import reused
from voltsieve.methods.sieve.cells import are_cells, are_solid
from voltsieve.methods.sieve.images import ImageDenoiser
from voltsieve.methods.sieve.joining import join_parts
from voltsieve.methods.sieve.linalg import duals, eigen, project
from voltsieve.methods.sieve.overlaps import Overlap, untangle
from voltsieve.methods.sieve.significance import activity, noise_edge
from voltsieve.methods.sieve.tile import Tile, chunks

# In units of the noise: the power below which a denoised footprint is empty, and the evidence that a trace needs.
_LEAST_POWER, _LEAST_ACTIVITY = 10.0, 3.0
# The most that telling a footprint from the others may multiply the noise of its trace.
_MOST_CONFUSION = 8.0
# Footprints whose cosine is larger than this are near copies.
_MOST_LIKENESS = 0.65
_MOST_REGAINED = 4


@dataclass(frozen=True)
class Components:
    """The tile's signal is the sum of footprints times traces."""

    footprints: torch.Tensor
    """(k, y, x), mostly positive, each scaled so that its trace has unit noise."""
    filters: torch.Tensor
    """(k, pixels), which read the traces from standardised frames."""
    cells: torch.Tensor
    """(k,), true for compact footprints."""
    bodies: torch.Tensor
    """(k,), true for those of them that look like a cell's body."""
    noisy: torch.Tensor
    traces: torch.Tensor
    """(k, t), before and after denoising."""
    overlaps: tuple[Overlap, ...] = ()

    def __len__(self) -> int:
        return len(self.traces)

    def with_traces(self, traces: torch.Tensor) -> "Components":
        return replace(self, traces=traces)


class Level:
    """The tile's (t, y, x) `frames`, pooled by `side`."""

    def __init__(self, tile: Tile, frames: torch.Tensor, side: int = 1) -> None:
        self.tile, self.frames, self.side = tile, frames, side
        self.denoise_images = ImageDenoiser(tile.noise, tile.precision, side, tile.clean_mean)
        self.whiten, self.sigma = self.denoise_images.whiten, self.denoise_images.sigma

    def halved(self) -> "Level":
        frames = reused(
            f"pooled by {2 * self.side}", (len(self.frames), *pool(self.frames[0], 2).shape), self.frames.device
        )
        for span in chunks(self.frames):
            frames[span] = pool(self.frames[span], 2)
        return Level(self.tile, frames, 2 * self.side)

    def binned(self, count: int) -> "Level":
        """The same, with `count` frames taken as one."""
        level = copy(self)
        level.tile = replace(self.tile, loudness=(bin_frames(self.tile.loudness.square(), count) / count**0.5).sqrt())
        level.frames = reused("binned", (len(self.frames) // count, *self.frames.shape[1:]), self.frames.device)
        for at in range(0, len(level.frames), 16):
            level.frames[at : at + 16] = bin_frames(self.frames[count * at : count * (at + 16)], count)
        return level

    def footprints(self, images: torch.Tensor) -> torch.Tensor:
        """Denoised (k, y, x) footprints, of about one cell each, that span `images` with independent unit noise."""
        if not len(images):
            return images
        unmixing = unmixing_for_denoising(self.whiten.decorrelate(images * self.sigma))
        footprints = self.denoise_images(torch.tensordot(unmixing, images, 1))
        # What many footprints share is too faint in each to be kept, and adds up in what was removed from them all.
        removed = images - torch.tensordot(torch.linalg.inv(unmixing.cpu()).to(images), footprints, 1)
        white = self.whiten(removed).flatten(1)
        common = eigen(white @ white.T, above=noise_edge(white.shape, 0))[:, :_MOST_REGAINED]
        if common.numel():
            regained = self.denoise_images(torch.tensordot(common.T, removed, 1))
            footprints += torch.tensordot(unmixing @ common, regained, 1)
        return footprints[self.whiten(footprints).square().sum((1, 2)) > _LEAST_POWER]

    def components(self, footprints: torch.Tensor, proven: bool = False) -> Components:
        """The footprints that hold more than noise, with their traces, not yet denoised.

        Unless they are `proven` to be more than a fit to the noise, the intricate ones need more evidence.
        """
        footprints, filters = self._filters(self._without_copies(footprints))
        noisy = project(filters, self.frames)
        if (mixes := join_parts(self.whiten(footprints), noisy / self.tile.loudness, self.side)) is not None:
            joined, filters = self._filters(torch.tensordot(mixes, footprints, 1))
            noisy, footprints = filters @ footprints.flatten(1).T @ noisy, joined
        while len(noisy):
            score = activity((noisy / self.tile.loudness).T, 0.0 if proven else _freedom(footprints * self.sigma))
            weak = score < _LEAST_ACTIVITY
            if not weak.any():
                break
            # Two copies of one cell each look needless while the other is there.
            directions = F.normalize(filters, dim=1)
            weak &= ~(((directions @ directions.T).abs() > 0.3) & weak & (score < score[:, None])).any(1)
            kept, filters = self._filters(footprints[~weak])
            noisy, footprints = filters @ footprints.flatten(1).T @ noisy, kept
        cells = are_cells(footprints, self.side)
        return Components(footprints, filters, cells, cells & are_solid(footprints), noisy, noisy)

    def untangled(self, found: Components) -> Components:
        """The same components, with overlapping cells recombined as their spikes show them to be."""
        mixes, groups = untangle(
            self.whiten(found.footprints).flatten(1), found.noisy / self.tile.loudness, found.cells
        )
        if not groups:
            return found
        footprints, filters = self._filters(torch.tensordot(mixes, found.footprints, 1))
        if len(footprints) < len(found):
            return found
        noisy, white = filters @ found.footprints.flatten(1).T @ found.noisy, self.whiten(footprints).flatten(1)
        overlaps = tuple((group, white[group] @ white[group].T) for group in groups)
        return Components(footprints, filters, found.cells, found.cells & are_solid(footprints), noisy, noisy, overlaps)

    def residual(self, images: torch.Tensor, courses: torch.Tensor) -> torch.Tensor:
        """What (k, y, x) images times (k, t) courses leave of the frames, with white noise of unit variance.

        It is valid until the next residual is asked for.
        """
        rest = reused("work", self.frames.shape, self.frames.device)
        torch.addmm(self.frames.flatten(1), courses.T, images.flatten(1), alpha=-1, out=rest.flatten(1))
        if not (self.whiten.is_identity and (self.tile.loudness == 1).all()):
            for span in chunks(rest):
                rest[span] = self.whiten(rest[span] / self.tile.loudness[span, None, None])
        # The noise model fits less well at some places, such as the start of each line.
        if not self.whiten.is_identity:
            pairs = rest[: len(rest) // 2 * 2].unflatten(0, (-1, 2))
            level = torch.stack([part.diff(dim=1).square_().sum((0, 1)) for part in pairs.split(64)]).sum(0) / len(rest)
            rest *= torch.where(level > 1 + 5 / len(rest) ** 0.5, level.clamp(max=2).rsqrt(), 1)
        return rest

    def _without_copies(self, footprints: torch.Tensor) -> torch.Tensor:
        """Reduce each footprint that is much like a stronger one to its difference from that one.

        Two near copies have noisy traces that cancel, and no longer do once each has been denoised.
        """
        white = self.whiten(footprints).flatten(1)
        gram = (white @ white.T).cpu().double().numpy()
        mixes, order = np.eye(len(gram)), np.argsort(-gram.diagonal(), kind="stable")
        for rank, weaker in enumerate(order[1:], 1):
            stronger = mixes[order[:rank]]
            products, powers = stronger @ gram[weaker], ((stronger @ gram) * stronger).sum(1) + 1e-30
            nearest = np.argmax(products**2 / powers)
            if products[nearest] ** 2 > _MOST_LIKENESS**2 * powers[nearest] * gram[weaker, weaker]:
                mixes[weaker] -= products[nearest] / powers[nearest] * stronger[nearest]
        return torch.tensordot(torch.from_numpy(mixes).to(footprints), footprints, 1)

    def _filters(self, footprints: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The footprints that can be told apart, scaled and turned positive, and their least-squares filters."""
        white = self.whiten(footprints).flatten(1)
        kept, filters = duals(white, _MOST_CONFUSION)
        footprints = footprints[kept]
        scale = filters.norm(dim=1) * torch.where((footprints * footprints.abs()).sum((1, 2)) < 0, -1, 1)
        filters = self.whiten.transposed((filters / scale[:, None]).view_as(footprints))
        return footprints * scale[:, None, None], filters.flatten(1)


def _freedom(footprints: torch.Tensor) -> torch.Tensor:
    """About how many numbers were fitted in each footprint beyond those of a plain blob: its area times its roughness.

    Large footprints count for more, since each round of fitting lets them follow the noise more closely.
    """
    power = footprints.square().sum((1, 2))
    roughness = sum(footprints.diff(dim=axis).square().sum((1, 2)) for axis in (1, 2)) / (4 * power)
    count = 2.5 * roughness * footprints.abs().sum((1, 2)) ** 2 / power
    return (count - 30).clamp(min=0) * (1 + count / 400)

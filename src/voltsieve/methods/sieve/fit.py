"""Factoring a standardised tile into footprints and traces."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import bin_frames, pool
from voltsieve.methods.sieve import search
from voltsieve.methods.sieve.cells import are_cells, hidden_cells
from voltsieve.methods.sieve.images import ImageDenoiser
from voltsieve.methods.sieve.linalg import duals, orthonormal
from voltsieve.methods.sieve.significance import excess_power, peakiness
from voltsieve.methods.sieve.tile import Tile, chunk_length
from voltsieve.methods.sieve.traces import denoise_roughly, denoise_traces
from voltsieve.methods.sieve.unmix import unmix

MOST_COMPONENTS = 200
_MOST_ROUNDS = 8


@dataclass
class Components:
    """The tile's signal is the sum of footprints times traces."""

    footprints: torch.Tensor
    """(k, y, x), each scaled so that its trace has unit noise."""
    filters: torch.Tensor
    """(k, pixels), which read the traces from standardised frames."""
    noisy: torch.Tensor
    traces: torch.Tensor
    """(k, t), before and after denoising."""
    cells: torch.Tensor
    """(k,), true for compact footprints, which are positive."""


class Level:
    """The tile at one resolution."""

    def __init__(self, tile: Tile, frames: torch.Tensor, side: int) -> None:
        self.tile, self.frames, self.side = tile, frames, side
        self.denoise_images = ImageDenoiser(tile.noise, tile.precision, side, tile.clean_mean)
        self.whiten = self.denoise_images.whiten

    def pooled(self, side: int) -> "Level":
        if side == 1:
            return self
        frames = self.frames.new_empty(len(self.frames), *pool(self.frames[:1], side).shape[1:])
        step = 4 * chunk_length(self.frames)
        for chunk, out in zip(self.frames.split(step), frames.split(step), strict=True):
            out.copy_(pool(chunk, side))
        return Level(self.tile, frames, self.side * side)

    def refit(self, courses: torch.Tensor, final: bool = False, split: bool = False) -> Components:
        """Footprints for (k, t) time courses, and then new traces for those footprints."""
        footprints = self.frames[:0]
        if len(courses):
            courses = orthonormal(courses - courses.mean(1, keepdim=True))
            images = (courses @ self.frames.flatten(1)).view(-1, *self.frames.shape[1:])
            images = (unmix(self.whiten.decorrelate(images)) @ images.flatten(1)).view_as(images)
            footprints = self.denoise_images(images)
            footprints = footprints[self.whiten(footprints).square().sum((1, 2)) > 10]
        for again in range(2 if split and len(footprints) else 0):
            hidden = hidden_cells(footprints)
            if again and not len(hidden):
                break
            DEBUG and print("hidden", len(hidden))
            footprints = torch.cat([footprints, hidden * 30 / hidden.flatten(1).norm(dim=1)[:, None, None]])
            jitter = torch.randn(footprints.shape, generator=torch.Generator().manual_seed(0)) * JIT
            footprints = (unmix(footprints + jitter) @ footprints.flatten(1)).view_as(footprints)
        return self.read_traces(footprints, final)

    def read_traces(self, footprints: torch.Tensor, final: bool) -> Components:
        footprints, filters = self._filters(footprints)
        noisy = filters @ self.frames.flatten(1).T
        if len(noisy):
            steady = (noisy / self.tile.loudness).T
            active = (excess_power(steady, _freedom(footprints * self.denoise_images._sigma)) > 1) | (peakiness(steady) > 4)
            if not active.all():
                kept, kept_filters = self._filters(footprints[active])
                noisy = kept_filters @ footprints.flatten(1).T @ noisy
                footprints, filters = kept, kept_filters
        cells = are_cells(footprints, self.side)
        if not len(noisy):
            traces = noisy
        else:
            traces = denoise_traces(noisy, cells, self.tile.loudness) if final else denoise_roughly(noisy)
        return Components(footprints, filters, noisy, traces, cells)

    def _filters(self, footprints: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The footprints that can be told apart, scaled and turned positive, and their least-squares filters."""
        while True:
            white = self.whiten(footprints).flatten(1)
            filters = duals(white)
            error = filters.norm(dim=1)
            confusion = error * white.norm(dim=1)
            if not len(footprints) or confusion.max() < 30:
                break
            footprints = footprints[torch.arange(len(footprints)) != confusion.argmax().cpu()]
        scale = error * torch.where(footprints.pow(3).sum((1, 2)) < 0, -1, 1)
        filters = self.whiten.transposed((filters / scale[:, None]).view_as(footprints)).flatten(1)
        return footprints * scale[:, None, None], filters

    def residual(self, footprints: torch.Tensor, traces: torch.Tensor, frames: slice = slice(None)) -> torch.Tensor:
        """What the components leave of those frames, with white noise of unit variance."""
        rest = torch.addmm(self.frames[frames].flatten(1), traces[:, frames].T, footprints.flatten(1), alpha=-1)
        return self.whiten(rest.div_(self.tile.loudness[frames, None]).view(-1, *self.frames.shape[1:]))


def _freedom(footprints: torch.Tensor) -> torch.Tensor:
    """About how many numbers it takes to describe each footprint: its area times its roughness."""
    power = footprints.square().sum((1, 2))
    roughness = sum(footprints.diff(dim=axis).square().sum((1, 2)) for axis in (1, 2)) / (4 * power)
    count = 2.5 * roughness * footprints.abs().sum((1, 2)) ** 2 / power
    return count * (1 + count / 400)


def delays(half: Level, found: Components) -> tuple[torch.Tensor, torch.Tensor]:
    traces = found.traces[found.cells]
    padded = F.pad(traces[None], (1, 1), mode="replicate")[0]
    courses = torch.cat([padded[:, 2:] - padded[:, :-2], padded[:, 2:] + padded[:, :-2] - 2 * traces])
    courses = orthonormal(courses[courses.square().sum(1) > MINE])
    if not len(courses):
        return courses, found.footprints[:0]
    known = pool(found.footprints, 2).flatten(1)
    images = (courses @ half.frames.flatten(1) - courses @ found.noisy.T @ known).view(-1, *half.frames.shape[1:])
    images = half.denoise_images(images)
    useful = images.square().sum((1, 2)) > 30
    height, width = found.footprints.shape[1:]
    images = F.interpolate(images[useful][None] if useful.any() else images[None], scale_factor=2, mode="bicubic")[0, : int(useful.sum()), :height, :width] / 2
    DEBUG and print("delays", len(courses), int(useful.sum()))
    return courses[useful], images


def factorise(full: Level, half: Level, coarse: Level) -> Components:
    """Search the pooled frames until nothing more shows, then fit at full resolution."""
    most = min(MOST_COMPONENTS, len(full.frames) // 2)
    loudness = full.tile.loudness
    found = coarse.refit(full.frames.new_zeros(0, len(full.frames)))
    widespread = True
    for _ in range(_MOST_ROUNDS):
        rest, room = coarse.residual(found.footprints, found.noisy), most - len(found.traces)
        new = search.find_widespread(rest, room) if widespread else rest.new_zeros(0, len(rest))
        if not len(new):
            widespread = False
            new = search.find_local(rest, (0.75, 1.4), room)
        if not len(new):
            break
        before = len(found.traces)
        found = coarse.refit(torch.cat([found.traces, denoise_roughly(new) * loudness]))
        DEBUG and print("round", widespread, len(new), before, len(found.traces))
        if len(found.traces) <= before and not widespread:
            break
        widespread = widespread and (len(found.traces) > before) and (before == 0 or len(new) > 3)
    found = half.refit(found.traces, final=True)
    for _ in range(3):
        rest = half.residual(found.footprints, found.noisy)
        new = search.find_local(rest, (0.1,), most - len(found.traces))
        if not len(new):
            break
        before = len(found.traces)
        found = half.refit(torch.cat([found.traces, denoise_roughly(new) * loudness]), final=True)
        DEBUG and print("fine", len(new), before, len(found.traces))
        if len(found.traces) <= before:
            break
    return full.refit(found.traces, final=True, split=True)


DEBUG = False
JIT = 0.1
MINE=1000

"""Factoring a standardised tile into footprints and traces."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import bin_frames
from voltsieve.methods.sieve import search
from voltsieve.methods.sieve.basis import localise, separate_cells
from voltsieve.methods.sieve.cells import bright_places
from voltsieve.methods.sieve.level import Components, Level
from voltsieve.methods.sieve.linalg import combine, orthonormal
from voltsieve.methods.sieve.spectrum import fast_part, moving_mean
from voltsieve.methods.sieve.traces import TraceDenoiser, denoise_roughly

MOST_COMPONENTS = 200
# In frames of no more pixels than this, a single pixel may well be a whole cell.
_SMALL_FRAME = 1024
# In units of the noise: four times what the search needs.
_HIGH_SPIKE = 12.0

Search = Callable[[Level, Components, int], torch.Tensor]


def factorise(full: Level, half: Level) -> Components:
    """Search from coarse to fine until nothing more shows, then fit at full resolution. Traces are left noisy."""
    coarse = half.halved()
    found = _refit(coarse, full.frames.new_zeros(0, len(full.frames)))
    found = _grow(coarse, found, _widespread, rounds=4)
    found = _grow(coarse, found, partial(_cell_sized, bright_places(full.tile.clean_mean)), rounds=5)
    found = _refit(half, found.traces)
    for level in (half, full) if full.frames[0].numel() <= _SMALL_FRAME else (half,):
        found = _grow(level, found, _pixel_sized, rounds=3)
    # The footprints of cell bodies gain from the best traces; the others' are good enough as they are.
    traces, bodies = found.traces.clone(), found.bodies
    traces[bodies] = TraceDenoiser(found.noisy[bodies], bodies[bodies], full.tile.loudness, full.tile.cuts).traces
    # Cells that are too faint to show in any other footprint show in that of the stimulus or rhythm that all follow.
    common = F.normalize(moving_mean(traces[bodies].sum(0, keepdim=True), 15), dim=1)
    images = combine(torch.cat([common, _basis(traces)]), full.frames)
    shared = full.denoise_images(images[:1])
    footprints = separate_cells(
        full.footprints(images[1:]), shared, full.sigma, full.tile.clean_mean, _are_faint(traces[bodies])
    )
    return full.untangled(full.components(footprints, proven=True))


def find_cells(coarse: Level, most: int) -> Components:
    """Up to `most` cells, in frames that are pooled by four and hold little else."""
    nothing = coarse.frames.new_zeros(0, len(coarse.frames))
    rest = coarse.residual(coarse.frames[:0], nothing)
    traces = search.find_local(rest, rest[:0], bright_places(coarse.tile.clean_mean), most)
    return _refit(coarse, denoise_roughly(traces))


def _are_faint(traces: torch.Tensor) -> bool:
    """Whether fewer than two of the cells' (k, t) traces have several high spikes."""
    return len(traces) < 2 or int(((fast_part(traces, 9).abs() > _HIGH_SPIKE).sum(1) >= 5).sum()) < 2


def _basis(courses: torch.Tensor) -> torch.Tensor:
    return orthonormal(courses - courses.mean(1, keepdim=True))


def _refit(level: Level, courses: torch.Tensor) -> Components:
    footprints = level.footprints(combine(_basis(courses), level.frames))
    found = level.components(localise(footprints, level.sigma, level.side))
    return found.with_traces(denoise_roughly(found.noisy))


def _grow(level: Level, found: Components, find: Search, rounds: int) -> Components:
    """Add what `find` sees in the residual, and refit, for as long as that adds much."""
    most = min(MOST_COMPONENTS, len(level.frames) // 2)
    for _ in range(rounds):
        before = len(found)
        if before >= most:
            break
        new = find(level, found, most - before)
        if not len(new):
            break
        found = _refit(level, torch.cat([found.traces, denoise_roughly(new) * level.tile.loudness]))
        if len(found) - before <= before // 8:
            break
    return found


def _widespread(level: Level, found: Components, most: int) -> torch.Tensor:
    # One search finds all, unless many or very strong components hide others.
    if 0 < len(found) < 32 and found.noisy.square().sum() < 1e8:
        return found.noisy[:0]
    return search.find_widespread(level.residual(found.footprints, found.traces), most)


def _cell_sized(bright: torch.Tensor, level: Level, found: Components, most: int) -> torch.Tensor:
    rest, cells = level.residual(found.footprints, found.traces), level.whiten(found.footprints[found.cells])
    # Bright places are likely to be active only in a scene where something is.
    return search.find_local(rest, cells, bright & found.cells.any(), most)


def _pixel_sized(level: Level, found: Components, most: int) -> torch.Tensor:
    # Footprints are not yet known at this resolution, so whatever follows a known trace is taken out.
    def unexplained(level: Level, traces: torch.Tensor) -> torch.Tensor:
        courses = orthonormal(traces)
        return level.residual(combine(courses, level.frames), courses)

    # A single pixel's noise is known too roughly, and is too far from Gaussian, to judge single frames by.
    specks = search.find_specks(unexplained(level.binned(4), bin_frames(found.noisy.T, 4).T))[: 4 * most]
    if not len(specks):
        return found.noisy[:0]
    return search.distinct_traces(unexplained(level, found.noisy).flatten(1)[:, specks].T)[:most]

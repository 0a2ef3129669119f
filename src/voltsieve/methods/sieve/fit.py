"""Factoring a standardised tile into footprints and traces."""

from collections.abc import Callable
from functools import partial

import torch

from voltsieve.analysis.filters import pool
from voltsieve.methods.sieve import search
from voltsieve.methods.sieve.blobs import CELL_RADII
from voltsieve.methods.sieve.cells import bright_places, separate_cells
from voltsieve.methods.sieve.level import Components, Level
from voltsieve.methods.sieve.traces import TraceDenoiser, denoise_roughly

MOST_COMPONENTS = 200
# In frames of no more pixels than this, a single pixel may well be a whole cell.
_SMALL_FRAME = 1024

Search = Callable[[Level, torch.Tensor, Components, int], torch.Tensor]


def factorise(full: Level, half: Level) -> Components:
    """Search from coarse to fine until nothing more shows, then fit at full resolution. Traces are left noisy."""
    coarse = half.halved()
    found = _refit(coarse, full.frames.new_zeros(0, len(full.frames)))
    found = _grow(coarse, found, _widespread, rounds=4)
    likely = pool(bright_places(full.tile.clean_mean), coarse.side) > coarse.side / 2
    found = _grow(coarse, found, partial(_local, CELL_RADII, likely), rounds=5)
    for level in (half, full) if full.frames[0].numel() <= _SMALL_FRAME else (half,):
        found = _grow(level, _refit(level, found.traces), partial(_local, (0.0,), torch.tensor(False)), rounds=3)
    traces = TraceDenoiser(found.noisy, found.cells, full.tile.loudness, full.tile.cuts).traces
    return full.components(separate_cells(full.footprints(traces), full.sigma))


def _refit(level: Level, courses: torch.Tensor) -> Components:
    found = level.components(level.footprints(courses))
    return found.with_traces(denoise_roughly(found.noisy))


def _grow(level: Level, found: Components, find: Search, rounds: int) -> Components:
    """Add what `find` sees in the residual, and refit, for as long as that adds much."""
    most = min(MOST_COMPONENTS, len(level.frames) // 2)
    for _ in range(rounds):
        before = len(found)
        if before >= most:
            break
        new = find(level, level.residual(found.footprints, found.traces), found, most - before)
        if not len(new):
            break
        found = _refit(level, torch.cat([found.traces, denoise_roughly(new) * level.tile.loudness]))
        if len(found) - before <= before // 8:
            break
    return found


def _widespread(level: Level, rest: torch.Tensor, found: Components, most: int) -> torch.Tensor:
    return search.find_widespread(rest, most)


def _local(
    radii: tuple[float, ...], likely: torch.Tensor, level: Level, rest: torch.Tensor, found: Components, most: int
) -> torch.Tensor:
    # Bright places are likely to be active only in a scene where something is.
    likely = likely.to(rest.device) & found.cells.any()
    return search.find_local(rest, radii, level.whiten(found.footprints[found.cells]), likely, most)

"""Going through a whole box for the events that its model lacks, or shows too low."""

from collections.abc import Iterator
from functools import partial

import torch

from voltsieve.analysis.filters import pool
from voltsieve.methods.sieve.events import EventFinder, Events
from voltsieve.methods.sieve.level import Level
from voltsieve.methods.sieve.whitening import Whitener

_FRAMES_PER_STEP = 256
# A trace with no more peaks than this has too few to have given its footprint their shape.
_RARE_PEAKS = 5
# In units of the noise: the power of what is brief in a frame's traces. With less, the residual has all of an event.
# With more, it is a spike of a bright cell, which the model knows well.
_LEAST_POWER, _MOST_POWER = 2.0, 200.0


def restore_events(
    half: Level, whiten: Whitener, images: torch.Tensor, courses: torch.Tensor, cells: torch.Tensor
) -> Iterator[tuple[int, torch.Tensor]]:
    """The frames that lack something plain, in order, each with the standardised (y, x) image to add to it.

    The model is (n, y, x) `images` times (n, t) `courses`. The first k of those are traces, and `cells` is (k,).
    """
    tile, pooled, brief = half.tile, pool(images, 2), _brief(courses)
    # Whatever a trace with rare peaks has caught of an event, the event is judged as if it had caught nothing.
    steady, rare = courses - brief, (brief.abs() > 3).sum(1, keepdim=True) <= _RARE_PEAKS
    plainer, brief = torch.where(rare, steady, courses), brief * ~rare
    rest, coarse = half.residual(pooled, plainer), pool(half.whiten(pooled), 2)
    loudness, power = tile.loudness[:, None, None], brief[: len(cells)].square()
    is_busy = (power.sum(0) > _LEAST_POWER) & (power[cells].sum(0) < _MOST_POWER)

    def missed(courses: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
        return tile.frames[frames] - torch.tensordot(courses[:, frames].T, images, 1)

    def in_full(courses: torch.Tensor, frames: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
        return whiten(missed(courses, frames[chosen]) / loudness[frames[chosen]])

    find, nowhere = EventFinder(rest), torch.zeros_like(rest[0], dtype=torch.bool)
    for frames, some in zip(torch.arange(len(rest)).split(_FRAMES_PER_STEP), rest.split(_FRAMES_PER_STEP), strict=True):
        found = find(some, partial(in_full, plainer, frames))
        if len(busy := is_busy[frames].nonzero()[:, 0].cpu()):
            shown = torch.tensordot(brief[:, frames[busy]].T, coarse, 1) / loudness[frames[busy]]
            for at, match in find.caught_in_part(pool(some[busy], 2), shown, partial(in_full, steady, frames[busy])):
                found.setdefault(int(busy[at]), Events(nowhere)).shortfalls.append(match)
        for at in sorted(found):
            yield int(frames[at]), found[at].restore(missed(courses, frames[at : at + 1])[0])


def _brief(courses: torch.Tensor) -> torch.Tensor:
    """How far (n, t) courses stand out from the frames around, where that is unusual for them; elsewhere zero."""
    around = torch.stack([courses.roll(lag, 1) for lag in (-6, -4, 4, 6)])
    # The median of the four, since one of them may be a spike.
    brief = courses - (around.sum(0) - around.amax(0) - around.amin(0)) / 2
    return brief * (brief.abs() > 3.5 * brief.abs().mean(1, keepdim=True))

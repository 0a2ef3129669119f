"""The components of one tile of a stream. Cells that its first frames did not show join them later."""

from collections import deque
from dataclasses import replace

import torch
import torch.nn.functional as F

from voltsieve.analysis.filters import pool
from voltsieve.methods.sieve.cells import are_solid
from voltsieve.methods.sieve.fit import MOST_COMPONENTS, find_cells
from voltsieve.methods.sieve.level import Level
from voltsieve.methods.sieve.linalg import project
from voltsieve.methods.sieve.live_traces import HISTORY, learn_habits
from voltsieve.methods.sieve.model import BoxModel

# The frames whose traces are kept, and those whose residual is.
_REMEMBERED, _SEARCHED = 4096, 2560
# A newcomer with less of its length outside the known footprints is one of them.
_LEAST_NEW = 0.7


class Roster:
    """The tile is `images` times the traces, then their changes, then the motion's courses."""

    def __init__(self, model: BoxModel) -> None:
        found, self._model, self.images = model.found, model, model.images
        self._filters, self._bodies = found.filters, found.bodies
        # A stream starts by going over the last of its first frames again.
        self._past, self._recent = found.noisy[:, :-HISTORY], list[torch.Tensor]()
        self._residuals = deque[torch.Tensor](maxlen=_SEARCHED)
        self._crosstalk = self._motion_in(self._filters)
        self.latest = found.noisy[:, :0]
        """(k, HISTORY) noisy traces."""
        self.habits = learn_habits(found.noisy, self._bodies)

    def observe(self, frames: torch.Tensor, motion: torch.Tensor) -> None:
        """Take in standardised (t, y, x) frames, and the courses of the motion up to the last of them."""
        traces = project(frames.flatten(1), self._filters[:, None]).T - self._crosstalk @ motion[:, -len(frames) :]
        self._recent.append(traces)
        self.latest = torch.cat([self.latest, traces], 1)[:, -HISTORY:]

    def note(self, missed: torch.Tensor) -> None:
        """Keep what the model left of the oldest frames that were held: (t, y, x), pooled by two."""
        self._residuals.extend(pool(missed, 2))

    def review(self, held: int) -> None:
        """Look for new cells, and learn again how all behave. The newest `held` frames have no residual yet."""
        self._past, self._recent = torch.cat([self._past, *self._recent], 1)[:, -_REMEMBERED:], []
        rest = torch.stack(list(self._residuals))
        level = Level(replace(self._model.tile, loudness=rest.new_ones(len(rest))), rest.sub_(rest.mean(0)), 4)
        found = find_cells(level, max(0, MOST_COMPONENTS - len(self._filters)))
        for footprint, trace in zip(found.footprints[found.cells], found.noisy[found.cells], strict=True):
            self._admit(footprint, F.pad(trace, (0, held)))
        self.latest = self._past[:, -HISTORY:]
        self.habits = learn_habits(self._past, self._bodies)

    def _admit(self, coarse: torch.Tensor, trace: torch.Tensor) -> None:
        """Add the part of a footprint, pooled by four, that the known ones lack. Their filters need no change."""
        (height, width), count, whiten = self.images.shape[1:], len(self._filters), self._model.whiten
        image = F.interpolate(coarse[None, None], scale_factor=4, mode="bicubic")[0, :, :height, :width]
        image = image * (self._model.tile.precision > 0)
        new = image - torch.tensordot(self._filters @ image.flatten(), self.images[:count], 1)
        length = whiten(new).norm()
        if length <= _LEAST_NEW * whiten(image).norm():
            return
        new /= length
        self._filters = torch.cat([self._filters, whiten.transposed(whiten(new)).flatten(1)])
        self._crosstalk = self._motion_in(self._filters)
        self.images = torch.cat([self.images[:count], new, self.images[count:]])
        self._bodies = torch.cat([self._bodies, are_solid(image)])
        # Its habits are learnt as if it had always been as it was lately.
        self._past = torch.cat([self._past, trace.repeat(1, _REMEMBERED // len(trace) + 1)[:, -self._past.shape[1] :]])

    def _motion_in(self, filters: torch.Tensor) -> torch.Tensor:
        subpixel = self._model.subpixel
        return filters @ subpixel.images.flatten(1).T if subpixel else filters[:, :0]

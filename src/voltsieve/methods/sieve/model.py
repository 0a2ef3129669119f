"""Everything that `sieve` learns of one box of a movie."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from voltsieve.analysis.filters import pool
from voltsieve.methods.sieve.alignment import Aligner, Subpixel, can_follow, largest_shift, remove_subpixel_motion
from voltsieve.methods.sieve.buffers import reused
from voltsieve.methods.sieve.events import EventFinder
from voltsieve.methods.sieve.fit import factorise
from voltsieve.methods.sieve.layout import Box
from voltsieve.methods.sieve.level import Level
from voltsieve.methods.sieve.propagation import changes, fit_propagation
from voltsieve.methods.sieve.restoring import restore_events
from voltsieve.methods.sieve.tile import standardise
from voltsieve.methods.sieve.traces import TraceDenoiser
from voltsieve.methods.sieve.variation import fit_variation
from voltsieve.movie import Movie

_FRAMES_PER_STEP = 128
# Measured: the frames in float32, their pooled copies and one residual; then the noise sample and the networks.
_BYTES_PER_VOXEL, _BYTES_PER_PIXEL, _BYTES_PER_BOX = 6.6, 5000, 25_000_000


class CanvasTooLarge(Exception):
    """The sample moves so far that the aligned box would not fit the memory set aside for it."""


class BoxModel:
    """The box is `tile.clean_mean + tile.sigma * (courses.T @ images)`, plus its `events`, on the tile's canvas."""

    def __init__(self, movie: Movie, box: Box, device: torch.device, most_voxels: float = math.inf) -> None:
        self.box = box
        self.aligner: Aligner | None = None
        self.subpixel: Subpixel | None = None
        cuts = [at - box.spans[0].start for at in movie.metadata.trial_starts if at in box.spans[0][1:]]
        self.tile = standardise(_read(movie, box, None).to(device), cuts)
        self.camera_precision, self.fixed = self.tile.precision, self.tile.precision == 0
        self.camera_mean = self.tile.mean.masked_fill(self.tile.counts == 0, torch.nan)
        self.has_gaps = bool((self.tile.counts % box.shape[0]).any())
        motion = self.tile.frames.new_zeros(0, box.shape[0])
        if can_follow(self.tile) and (aligner := Aligner(self.tile)).sees_motion(self.tile):
            motion = self._align(aligner, movie, most_voxels)

        full = Level(self.tile, self.tile.frames)
        self._half = full.halved()
        self.whiten, self.whiten_pooled = full.whiten, self._half.whiten
        found = factorise(full, self._half)
        denoiser = TraceDenoiser(found.noisy, found.bodies, self.tile.loudness, cuts, found.overlaps)
        self.found = found.with_traces(denoiser.traces)
        self.delayed, delays = fit_propagation(self.found, self._half)
        self.images = torch.cat([self.found.footprints, delays, *([self.subpixel.images] if self.subpixel else [])])
        self.courses = torch.cat([self.found.traces, changes(self.found.traces, cuts)[self.delayed], motion])
        # The motion is already out of the tile's frames.
        self._activity = self.images[: len(self.courses) - len(motion)]

    def _align(self, aligner: Aligner, movie: Movie, most_voxels: float) -> torch.Tensor:
        aligner.follow(self.tile)
        self.aligner = aligner
        self.fixed, cuts, device = self.aligner.fixed, self.tile.cuts, self.tile.frames.device
        del self.tile
        if np.prod(_canvas_shape(self.box, self.aligner)) > most_voxels:
            raise CanvasTooLarge
        self.tile = standardise(_read(movie, self.box, self.aligner).to(device), cuts)
        self.subpixel, courses = remove_subpixel_motion(self.tile, self.aligner.origins)
        return courses

    def add_variation(self) -> None:
        """Add how each spike differs from its cell's usual one. A stream does without."""
        still = len(self._activity)
        images, courses = fit_variation(self.found, self._half, self._activity, self.courses[:still])
        self.images = torch.cat([self._activity, images, self.images[still:]])
        self.courses = torch.cat([self.courses[:still], courses, self.courses[still:]])
        self._activity = self.images[: still + len(images)]

    def event_finder(self) -> EventFinder:
        return EventFinder(self._half.residual(pool(self._activity, 2), self.courses[: len(self._activity)]))

    def events(self) -> Iterator[tuple[int, torch.Tensor]]:
        """The frames that lack something plain, in order, each with the standardised (y, x) image to add to it."""
        courses = self.courses[: len(self._activity)]
        return restore_events(self._half, self.whiten, self._activity, courses, self.found.cells)

    def forget_frames(self) -> None:
        """Free the frames, which are nearly all of the memory."""
        self.tile.frames = self.tile.frames[:0].clone()
        del self._half


def working_memory(box: Box, most_voxels: float = math.inf) -> int:
    """Bytes to model a box, if its sample moves as far as is followed, or as far as `most_voxels` allows."""
    frames, height, width = box.shape
    margin = 2 * largest_shift(height, width) + 2
    voxels = min(frames * (height + margin) * (width + margin), most_voxels)
    return int(_BYTES_PER_VOXEL * voxels + min(_BYTES_PER_PIXEL, 12 * frames) * height * width + _BYTES_PER_BOX)


def _canvas_shape(box: Box, aligner: Aligner | None) -> tuple[int, ...]:
    return tuple(np.add(box.shape, [0, *aligner.margins.tolist()] if aligner else 0))


def _read(movie: Movie, box: Box, aligner: Aligner | None) -> torch.Tensor:
    frames = reused("frames", _canvas_shape(box, aligner), torch.device("cpu"))
    for span, raw in box.read(movie, _FRAMES_PER_STEP):
        if aligner:
            aligner.place(raw, aligner.origins[span], frames.numpy()[span])
        else:
            frames.numpy()[span] = raw
    return frames

"""Denoising frames as they come from the camera, with what `sieve` learnt of the first ones."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from voltsieve.engine.executor import Executor, single_threaded_torch
from voltsieve.engine.memory import DEFAULT_MEMORY
from voltsieve.errors import VoltsieveError
from voltsieve.io import open_movie
from voltsieve.methods.sieve.follower import Follower
from voltsieve.methods.sieve.layout import Box, cut
from voltsieve.methods.sieve.live_traces import HISTORY, LiveTraceDenoiser
from voltsieve.methods.sieve.model import BoxModel, working_memory

MOST_DELAY = 10
# Every frame is seen with at least this many after it. Frames are handled in groups, which takes the other nine.
_LEAST_DELAY = 1
_MOST_AT_ONCE, _MOST_LEARNT = 100, 4096
# Frames between a tile's reviews of its cells. The tiles take turns, so that no push takes long.
_REVIEW_INTERVAL = 1500


class Stream:
    """Denoises a live recording, at most ten frames behind it.

    It learns the cells from `first_frames`, a (t, y, x) array, movie or path: 3,000 frames are advised,
    512 are needed, and the last 4,096 are used. Those frames are not returned.
    """

    def __init__(self, first_frames: Any, *, device: str = "auto", memory: int | str = DEFAULT_MEMORY) -> None:
        movie, executor = open_movie(first_frames), Executor(memory=memory, device=device)
        if len(movie) < HISTORY:
            raise VoltsieveError(f"A stream learns from {HISTORY} frames or more, not {len(movie)}. 3,000 are advised.")
        movie, self._shape = executor.stage(movie), movie.shape[1:]
        first = max(0, len(movie) - _MOST_LEARNT)
        boxes = [box.later(first) for box in cut((len(movie) - first, *self._shape))]

        @torch.inference_mode()
        def learn(box: Box) -> Follower:
            return Follower(BoxModel(movie, box, executor.device))

        with single_threaded_torch():
            followers = list(executor.map(learn, boxes, label="Learning", bytes_each=working_memory(boxes[0])))
        count = min(executor.threads, len(followers)) if executor.device.type == "cpu" else 1
        self._teams = [_Team(followers[index::count]) for index in range(count)]
        self._pool = ThreadPoolExecutor(count)
        self._waiting: list[np.ndarray] = []
        self._held = 0
        # A thread keeps the number of cores that it first used.
        with single_threaded_torch():
            for at in range(len(movie) - HISTORY, len(movie), _MOST_AT_ONCE):
                self._step(movie.read(at, at + _MOST_AT_ONCE), HISTORY)
            self._step(movie.read(0, 1)[:0], 0)

    def push(self, frames: Any) -> np.ndarray:
        """Take one (y, x) frame or several (t, y, x), and return the float32 (t, y, x) frames that are now ready."""
        frames = np.array(frames, ndmin=3)  # A copy: cameras reuse their buffers.
        if frames.shape[1:] != self._shape or frames.dtype.kind not in "uif":
            raise VoltsieveError(f"The stream takes frames of numbers of shape {self._shape}, not {frames.shape[1:]}.")
        self._waiting.append(frames)
        behind = self._held + sum(map(len, self._waiting))
        return self._advance(min(MOST_DELAY, max(_LEAST_DELAY, behind - MOST_DELAY)) if behind > MOST_DELAY else None)

    def flush(self) -> np.ndarray:
        """The frames that have not been returned yet. The stream can go on afterwards."""
        return self._advance(0)

    def _advance(self, hold: int | None) -> np.ndarray:
        ready = [np.empty((0, *self._shape), np.float32)]
        if hold is not None:
            waiting = self._waiting[0] if len(self._waiting) == 1 else np.concatenate(self._waiting or ready)
            self._waiting = []
            for at in range(0, max(1, len(waiting)), _MOST_AT_ONCE):
                ready.append(self._step(waiting[at : at + _MOST_AT_ONCE], hold))
        return ready[-1] if len(ready) <= 2 else np.concatenate(ready)

    def _step(self, frames: np.ndarray, hold: int) -> np.ndarray:
        """Take in frames, and give out all but the newest `hold`."""
        held = self._held + len(frames)
        count = max(0, held - hold)
        ready, self._held = np.zeros((count, *self._shape), np.float32), held - count
        for tiles in self._pool.map(lambda team: team.step(frames, held, count), self._teams):
            for place, tile in tiles:
                ready[place] += tile
        return ready


class _Team:
    """The tiles that one core follows."""

    def __init__(self, followers: list[Follower]) -> None:
        self._followers, self._released, self._reviews = followers, -HISTORY, 0
        self._denoise = LiveTraceDenoiser([follower.roster.habits for follower in followers])

    @torch.inference_mode()
    def step(self, frames: np.ndarray, held: int, count: int) -> list[tuple[tuple[slice, ...], np.ndarray]]:
        """Take in frames, so that `held` are held. Returns each tile's place and its share of the oldest `count`."""
        for follower in self._followers if len(frames) else ():
            follower.observe(frames)
        if not count:
            return []
        noisy = [follower.roster.latest for follower in self._followers]
        traces = self._denoise(torch.cat(noisy), held + 1).split([len(some) for some in noisy])
        tiles = [
            (follower.place, follower.render(own, count)) for follower, own in zip(self._followers, traces, strict=True)
        ]
        self._released += count
        while self._released >= _REVIEW_INTERVAL * (0.5 + self._reviews / len(self._followers)):
            self._followers[self._reviews % len(self._followers)].roster.review(held - count)
            self._denoise = LiveTraceDenoiser([follower.roster.habits for follower in self._followers])
            self._reviews += 1
        return tiles

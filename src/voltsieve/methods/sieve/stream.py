"""Denoising frames as they come from the camera, with what `sieve` learnt of the first ones."""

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
# Every frame is seen with at least this many after it. Frames are handled in groups, which takes the other eight.
_LEAST_DELAY = 2
_MOST_AT_ONCE, _MOST_LEARNT = 100, 4096
# Frames between a tile's reviews of its cells. The tiles take turns, so that no push takes long.
_REVIEW_INTERVAL = 1200


class Stream:
    """Denoises a live recording, at most ten frames behind it.

    It learns the cells from `first_frames`, a (t, y, x) array, movie or path: 3,000 frames are advised,
    512 are needed, and the last 4,096 are used. Those frames are not returned.
    """

    def __init__(self, first_frames: Any, *, device: str = "auto", memory: int | str = DEFAULT_MEMORY) -> None:
        movie, executor = open_movie(first_frames), Executor(memory=memory, device=device)
        if len(movie) < HISTORY:
            raise VoltsieveError(
                f"A stream learns from {HISTORY} frames or more, not {len(movie)}. 3,000 are advised."
            )
        movie, self._shape = executor.stage(movie), movie.shape[1:]
        first = max(0, len(movie) - _MOST_LEARNT)
        boxes = [box.later(first) for box in cut((len(movie) - first, *self._shape))]

        @torch.inference_mode()
        def learn(box: Box) -> Follower:
            return Follower(BoxModel(movie, box, executor.device))

        with single_threaded_torch():
            self._followers = list(executor.map(learn, boxes, label="Learning", bytes_each=working_memory(boxes[0])))
        self._denoise = LiveTraceDenoiser([follower.roster.habits for follower in self._followers])
        self._waiting: list[np.ndarray] = []
        self._held, self._released, self._reviews = 0, -HISTORY, 0
        for at in range(len(movie) - HISTORY, len(movie), _MOST_AT_ONCE):
            self._observe(movie.read(at, at + _MOST_AT_ONCE))
        self._release(self._held)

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
                self._observe(waiting[at : at + _MOST_AT_ONCE])
                if self._held > hold:
                    ready.append(self._release(self._held - hold))
        return ready[-1] if len(ready) <= 2 else np.concatenate(ready)

    @torch.inference_mode()
    def _observe(self, frames: np.ndarray) -> None:
        if len(frames):
            for follower in self._followers:
                follower.observe(frames)
            self._held += len(frames)

    @torch.inference_mode()
    def _release(self, count: int) -> np.ndarray:
        """The oldest `count` of the frames that are held, denoised."""
        noisy = [follower.roster.latest for follower in self._followers]
        traces = self._denoise(torch.cat(noisy), self._held + 1).split([len(some) for some in noisy])
        frames = torch.zeros(count, *self._shape, device=traces[0].device)
        for follower, own in zip(self._followers, traces, strict=True):
            follower.render(own, frames)
        self._held, self._released = self._held - count, self._released + count
        self._review()
        return frames.cpu().numpy()

    def _review(self) -> None:
        tiles = len(self._followers)
        while self._released >= _REVIEW_INTERVAL * (0.6 + self._reviews / tiles):
            self._followers[self._reviews % tiles].roster.review(self._held)
            self._denoise = LiveTraceDenoiser([follower.roster.habits for follower in self._followers])
            self._reviews += 1

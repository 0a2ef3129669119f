"""The one lazy movie type that readers, the simulator and every method return."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from voltsieve.errors import VoltsieveError

ALL = slice(None)


@dataclass(frozen=True)
class Metadata:
    """What is known of a movie besides its pixels."""

    rate: float | None = None
    """Frames per second."""
    pixel_size: tuple[float, float] | None = None
    """Height and width of a pixel, in micrometres."""
    sources: tuple[Path, ...] = ()
    """The files and folders that the pixels come from. Nothing may overwrite them."""
    trial_starts: tuple[int, ...] = ()
    """The frames, after the first, at which a separate trial starts. Nothing is smoothed across them."""

    def __post_init__(self) -> None:
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise VoltsieveError(f"The frame rate must be a positive number of frames per second, not {self.rate}.")


class Movie(ABC):
    """Frames indexed as (time, row, column), which are read or computed only when asked for.

    A subclass implements `_read`, and makes it safe to call from several threads at once.
    """

    ndim = 3
    cheap_crops = False
    """Whether reading part of a frame costs only that part."""
    efficient_read = 32
    """Reads of fewer frames than this cost noticeably more for each."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, metadata: Metadata | None = None) -> None:
        if len(shape) != 3 or 0 in shape:
            raise VoltsieveError(f"A movie has the shape (frames, height, width), none of them zero; got {shape}.")
        self.shape = (int(shape[0]), int(shape[1]), int(shape[2]))
        self.dtype = np.dtype(dtype).newbyteorder("=")
        if self.dtype.kind not in "uif":
            raise VoltsieveError(f"A movie's pixels must be integers or real numbers, not {self.dtype}.")
        self.metadata = metadata or Metadata()

    @abstractmethod
    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        """Frames `start` to `stop`, cropped. The ranges are explicit, in bounds, not empty and of step 1."""

    def read(self, start: int, stop: int, rows: slice = ALL, columns: slice = ALL) -> np.ndarray:
        """Frames `start` to `stop` as (t, y, x), cropped by slices of step 1. May be a view: do not write to it."""
        spans = [range(size)[key] for size, key in zip(self.shape, (slice(start, stop), rows, columns), strict=True)]
        if not all(spans):
            return np.empty([len(span) for span in spans], self.dtype)
        t, y, x = spans
        frames = self._read(t.start, t.stop, slice(y.start, y.stop), slice(x.start, x.stop))
        return np.asarray(frames, self.dtype)

    @property
    def rate(self) -> float | None:
        """Frames per second, if known."""
        return self.metadata.rate

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """Height and width of a pixel in micrometres, if known."""
        return self.metadata.pixel_size

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        """Index as numpy does, reading only the frames and the rectangle that the index touches."""
        time, rows, columns = _three_indices(key)
        (t, in_t), (y, in_y), (x, in_x) = map(_bounds, (time, rows, columns), self.shape)
        wanted = np.arange(t.stop - t.start)[in_t]
        if wanted.size >= t.stop - t.start:
            return np.require(self.read(t.start, t.stop, y, x)[in_t, in_y, in_x], requirements="W")[()]
        distinct, order = np.unique(wanted, return_inverse=True)
        frames = np.concatenate([self.read(t.start + at, t.start + at + 1, y, x) for at in distinct])
        return frames[order][:, in_y, in_x] if isinstance(time, slice) else frames[order, in_y, in_x]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)

    def __repr__(self) -> str:
        rate = f", {self.rate:g} Hz" if self.rate else ""
        return f"<{type(self).__name__} {'×'.join(map(str, self.shape))} {self.dtype}{rate}>"


def _three_indices(key: Any) -> list[Any]:
    keys = list(key) if isinstance(key, tuple) else [key]
    at = next((i for i, k in enumerate(keys) if k is Ellipsis), len(keys))
    keys[at : at + 1] = []
    if len(keys) > 3 or any(k is None for k in keys):
        raise IndexError("a movie takes at most three indices, and no new axes")
    keys[at:at] = [ALL] * (3 - len(keys))
    return keys


def _bounds(key: Any, size: int) -> tuple[slice, Any]:
    """The stretch of an axis that an index touches, and the same index relative to that stretch."""
    if isinstance(key, slice):
        span = range(size)[key]
        if not span:
            return slice(0, 0), ALL
        return slice(min(span[0], span[-1]), max(span[0], span[-1]) + 1), slice(None, None, span.step)
    if isinstance(key, int | np.integer):
        at = range(size)[key]
        return slice(at, at + 1), 0
    picked = np.arange(size)[key]
    if not picked.size:
        return slice(0, 0), picked
    return slice(picked.min(), picked.max() + 1), picked - picked.min()


class ArrayMovie(Movie):
    """A movie over anything that slices like an array: numpy, dask, zarr or h5py."""

    def __init__(self, array: Any, metadata: Metadata | None = None) -> None:
        super().__init__(tuple(array.shape), array.dtype, metadata)
        self._array = array
        self.cheap_crops = isinstance(array, np.ndarray)

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        frames = np.asarray(self._array[start:stop, rows, columns]).view()
        frames.flags.writeable = False
        return frames

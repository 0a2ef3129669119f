"""Lazy movies that are computed tile by tile, each tile from the input around it."""

import itertools
import math
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from voltsieve.engine.executor import CHUNK_BYTES, Executor
from voltsieve.movie import Movie

Box = tuple[range, ...]
"""Frames, rows and columns."""


def whole(shape: Sequence[int]) -> Box:
    return tuple(map(range, shape))


def grow(box: Box, margins: Sequence[int]) -> Box:
    return tuple(range(span.start - by, span.stop + by) for span, by in zip(box, margins, strict=True))


def intersect(box: Box, other: Box) -> Box:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, other, strict=True))


def inside(box: Box, outer: Box) -> tuple[slice, ...]:
    """The index that cuts `box` out of an array that covers `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def crop(array: Any, box: Box, outer: Box) -> Any:
    """`box` of an array or a tensor whose last axes cover `outer`."""
    return array[..., *inside(box, outer)]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def read_box(movie: Movie, box: Box) -> np.ndarray:
    """The pixels of a box. Beyond its edges the movie is mirrored, without repeating the edge itself."""
    if intersect(box, whole(movie.shape)) == box:
        time, rows, columns = inside(box, whole(movie.shape))
        return movie.read(time.start, time.stop, rows, columns)
    places = []
    for span, size in zip(box, movie.shape, strict=True):
        period = max(1, 2 * size - 2)
        place = np.array(span) % period
        places.append(np.minimum(place, period - place))
    pixels = read_box(movie, tuple(range(place.min(), place.max() + 1) for place in places))
    for axis, (span, place) in enumerate(zip(box, places, strict=True)):
        if span.start < 0 or span.stop > movie.shape[axis]:
            pixels = pixels.take(place - place.min(), axis)
    return pixels


def split_frame(height: int, width: int, most_pixels: int, multiple: int = 1) -> tuple[int, int]:
    """The height and width of the fewest equal tiles of up to `most_pixels` that cover a frame."""
    counts = [1, 1]
    while True:
        rows, columns = (round_up(-(-size // n), multiple) for size, n in zip((height, width), counts, strict=True))
        if rows * columns <= most_pixels:
            return rows, columns
        counts[columns >= rows] += 1


class TiledMovie(Movie):
    """A float32 movie like `source`, whose tiles of `tile` (t, y, x) come from `compute(box)` when first read.

    Tiles lie on a fixed grid, so the pixels do not depend on how they are asked for. Computing one takes up
    to `bytes_each`. With `parallel` false one is computed at a time, for work that uses all cores itself.
    """

    def __init__(
        self,
        source: Movie,
        tile: tuple[int, int, int],
        compute: Callable[[Box], np.ndarray],
        executor: Executor,
        *,
        bytes_each: int,
        parallel: bool,
    ) -> None:
        super().__init__(source.shape, np.float32, source.metadata)
        self._tile, self._compute = tile, compute
        # A reader that walks through the frames comes back to the two layers of tiles that it touched last.
        self._most_kept = 2 * len(list(self._tiles((range(1), *whole(self.shape[1:])))))
        held = self._most_kept * 4 * math.prod(map(min, tile, self.shape)) + 6 * CHUNK_BYTES
        executor.require(bytes_each + held)
        room = (executor.working_memory - held) // bytes_each
        self._pool = ThreadPoolExecutor(min(executor.threads, room) if parallel else 1)
        self._kept: OrderedDict[Box, Future[np.ndarray]] = OrderedDict()
        self._lock = threading.Lock()

    def _tiles(self, box: Box) -> Iterator[Box]:
        axes = [
            [range(at, min(at + step, size)) for at in range(span.start // step * step, span.stop, step)]
            for span, step, size in zip(box, self._tile, self.shape, strict=True)
        ]
        return itertools.product(*axes)

    def _request(self, tile: Box) -> Future[np.ndarray]:
        known = self._kept.pop(tile, None)
        usable = known and not known.cancelled() and not (known.done() and known.exception())
        self._kept[tile] = future = known if known and usable else self._pool.submit(self._compute, tile)
        if len(self._kept) > self._most_kept:
            self._kept.popitem(last=False)
        return future

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        wanted = range(start, stop), range(rows.start, rows.stop), range(columns.start, columns.stop)
        frames = np.empty([len(span) for span in wanted], np.float32)
        with self._lock:
            pending = deque((tile, self._request(tile)) for tile in self._tiles(wanted))
        try:
            while pending:
                tile, future = pending.popleft()
                shared = intersect(tile, wanted)
                frames[inside(shared, wanted)] = future.result()[inside(shared, tile)]
        except KeyboardInterrupt:
            for _, future in pending:
                future.cancel()
            raise
        return frames

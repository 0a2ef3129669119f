"""Nikon's ND2 files."""

import mmap
from pathlib import Path

import nd2
import numpy as np

from voltsieve.io.axes import check_size, letters, select
from voltsieve.io.contiguous import ContiguousMovie
from voltsieve.io.errors import reading
from voltsieve.io.request import Request, stretches
from voltsieve.io.units import pixel_size_of, rate_of
from voltsieve.movie import Metadata, Movie

_WITHIN_FRAME = "CYXS"


def read(path: Path, request: Request) -> Movie:
    with nd2.ND2File(path) as file:
        names, shape = "".join(file.sizes), tuple(file.sizes.values())
        channels = [] if file.is_legacy else file.metadata.channels or []
        labels = {"C": [channel.channel.name for channel in channels]}
        selection = select(path, shape, letters(names.replace("S", "C")), request, labels)
        loops, (time, y, x) = sum(name not in _WITHIN_FRAME for name in names), selection.axes
        if min(y, x) < loops:
            raise ValueError("its rows and columns are not those of --axes")
        key = selection.key(*[slice(None)] * 3)
        check_size(path, (int(np.prod(shape[:loops], dtype=float)), 1, 1))
        numbers = np.arange(np.prod(shape[:loops], dtype=int)).reshape(shape[:loops])[key[:loops]].reshape(-1)
        calibrated = channels and channels[0].volume.axesCalibrated[0]
        size = pixel_size_of(file.voxel_size().y, file.voxel_size().x) if calibrated else None
        metadata = Metadata(_rate(file, numbers) if channels else None, size)
        if file.is_legacy or file.attributes.compressionType == "lossless" or (time is not None and time >= loops):
            return _DecodedMovie(path, selection.shape, file.dtype, metadata, numbers, key[loops:])
        # The library maps the whole file, which would count as memory. Its views say where the frames lie.
        views = (file.read_frame(number)[key[loops:]] for number in numbers)
        starts, strides = zip(*((_place(view), view.strides) for view in views), strict=True)
        dtype, offsets = file.dtype, np.array(starts)
    request.refuse_gaps(path, len(offsets), stretches(offsets < 0))
    return ContiguousMovie(path, selection.shape, dtype, offsets.clip(0), metadata, (0, *strides[offsets.argmax()]))


def _buffer(view: object) -> object:
    """The map or the bytes behind a frame; None for the blank that the library gives for a missing one."""
    return _buffer(view.base) if isinstance(view, np.ndarray) else view


def _place(view: np.ndarray) -> int:
    """Where in the file a mapped frame starts; -1 if it is missing."""
    owner = _buffer(view)
    return view.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data if isinstance(owner, mmap.mmap) else -1


def _rate(file: nd2.ND2File, numbers: np.ndarray) -> float | None:
    try:
        first, last = (file.frame_metadata(int(at)).channels[0].time.relativeTimeMs for at in numbers[[0, -1]])  # type: ignore[union-attr]
    except IndexError:
        return None
    return rate_of((last - first) / max(1, len(numbers) - 1), "ms")


class _DecodedMovie(Movie):
    """Compressed frames, of which `key` takes one channel; or a lone frame whose channels are time."""

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype, metadata: Metadata, numbers: np.ndarray, key: tuple
    ) -> None:
        super().__init__(shape, dtype, metadata)
        self._path, self._numbers, self._key = path, numbers, key

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        with reading(self._path), nd2.ND2File(self._path) as file:
            lone = len(self._numbers) < len(self)
            frames = [file.read_frame(at)[self._key] for at in self._numbers[slice(1) if lone else slice(start, stop)]]
            if not file.is_legacy and any(_buffer(frame) is None for frame in frames):
                raise ValueError("frames are missing")
            return np.stack([frame[rows, columns] for frame in (frames[0][start:stop] if lone else frames)])

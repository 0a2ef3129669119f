"""Movies whose pixels lie uncompressed, frame after frame, in one file."""

import mmap
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from voltsieve.errors import VoltsieveError
from voltsieve.movie import Metadata, Movie

# Mapped pages count as the process's memory, so only this much of a file is mapped at a time.
_MAPPED_BYTES = 16 << 20


class ContiguousMovie(Movie):
    """Frames of `dtype` (in either byte order) that start `offset` bytes into `path`. Holds no file open."""

    cheap_crops = True

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0, metadata: Metadata | None = None
    ) -> None:
        super().__init__(shape, dtype, metadata)
        self._path, self._stored_dtype, self._offset = path.absolute(), np.dtype(dtype), offset
        if (missing := offset + self.nbytes - path.stat().st_size) > 0:
            raise VoltsieveError(f"{path} is truncated: {missing:,} bytes of its pixels are missing. Copy it again.")

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        frames = np.empty((stop - start, rows.stop - rows.start, columns.stop - columns.start), self.dtype)
        frame_bytes = self.nbytes // len(self)
        step = max(1, _MAPPED_BYTES // frame_bytes)
        with self._path.open("rb") as file:
            for at in range(0, len(frames), step):
                part = frames[at : at + step]
                page, skip = divmod(self._offset + (start + at) * frame_bytes, mmap.ALLOCATIONGRANULARITY)
                length, offset = skip + len(part) * frame_bytes, page * mmap.ALLOCATIONGRANULARITY
                mapped = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset)
                part[:] = np.ndarray((len(part), *self.shape[1:]), self._stored_dtype, mapped, skip)[:, rows, columns]
        return frames

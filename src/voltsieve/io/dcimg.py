"""Hamamatsu's DCIMG files, versions 0x1000000 and 0x2000000."""

import struct
from pathlib import Path

import numpy as np

from voltsieve.errors import VoltsieveError
from voltsieve.io.axes import select
from voltsieve.io.contiguous import ContiguousMovie, stored_movie
from voltsieve.io.request import Request
from voltsieve.movie import Metadata, Movie

_VERSIONS = (0x1000000, 0x2000000)
_FILE_HEADER = struct.Struct("<8sI24xII")
_SESSION_HEADER = struct.Struct("<64xI4xIIII8xQ20xI")
_DISPLACED_AT, _DISPLACED = 12, 4


def read(path: Path, request: Request) -> Movie:
    with path.open("rb") as file:
        signature, version, frames, header_size = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
        if not signature.startswith(b"DCIMG"):
            raise ValueError("it does not start with DCIMG")
        if version not in _VERSIONS:
            raise VoltsieveError(f"{path} has DCIMG version {version:#x}, which cannot be read. Export it as TIFF.")
        file.seek(header_size)
        depth, width, height, row, image, start, footer = _SESSION_HEADER.unpack(file.read(_SESSION_HEADER.size))
    if depth not in (1, 2) or row < width * depth or image < row * height:
        raise ValueError("the sizes in its header contradict each other")
    dtype, start, step = np.dtype(f"<u{depth}"), header_size + start, image + footer
    selection = select(path, (frames, height, width), "TYX", request)
    movie = stored_movie(path, selection, dtype, start, (step, row, depth), request, Metadata())
    whole = min(frames, (path.stat().st_size - start) // step)
    if footer < _DISPLACED_AT + _DISPLACED * depth or width < _DISPLACED or not whole:
        return movie
    at = start + image + _DISPLACED_AT
    displaced = ContiguousMovie(path, (whole, 1, _DISPLACED), dtype, at, strides=(step, 0, depth))
    line = _marked_row(movie, displaced)
    return movie if line is None else _MendedMovie(movie, displaced, line)


def _marked_row(movie: Movie, displaced: Movie) -> int | None:
    """The row whose first pixels the camera moved to the footer.

    The row depends on the sensor and its readout, so it is found by what is left in their place: the same
    zeros and full-scale values in every frame, which their neighbour does not share.
    """
    sample = np.unique(np.linspace(0, len(displaced) - 1, 8).astype(int))
    starts = movie[sample, :, : _DISPLACED + 1]
    marks = (starts == starts[0]).all(0) & np.isin(starts[0], (0, 256**movie.dtype.itemsize - 1))
    rows = np.flatnonzero(marks[:, :_DISPLACED].all(1) & ~marks[:, _DISPLACED:].any(1))
    return int(rows[0]) if len(rows) == 1 and displaced[sample].any() else None


class _MendedMovie(Movie):
    cheap_crops = True

    def __init__(self, movie: Movie, displaced: Movie, row: int) -> None:
        super().__init__(movie.shape, movie.dtype, movie.metadata)
        self._movie, self._displaced, self._row = movie, displaced, row

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        frames = np.require(self._movie.read(start, stop, rows, columns), requirements="W")
        if rows.start <= self._row < rows.stop:
            pixels = self._displaced.read(start, stop, columns=columns)[:, 0]
            frames[: len(pixels), self._row - rows.start, : pixels.shape[1]] = pixels
        return frames

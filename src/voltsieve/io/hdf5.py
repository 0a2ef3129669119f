"""HDF5 files, which MATLAB's and NWB's are too."""

import io
import math
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from voltsieve.errors import VoltsieveError
from voltsieve.io.arrays import selected
from voltsieve.io.axes import Selection, select
from voltsieve.io.contiguous import packed_strides, stored_movie
from voltsieve.io.datasets import axes_from, choose_dataset, fill, metadata_from
from voltsieve.io.request import Request
from voltsieve.movie import Metadata, Movie


def read(path: Path, request: Request, *, from_matlab: bool = False) -> Movie:
    with h5py.File(path, "r") as file:
        if "nwb_version" in file.attrs:
            from voltsieve.io import nwb

            return nwb.read(path, request)
        shapes = {name: data.shape for name, data in numeric_datasets(file).items() if not name.startswith("#")}
        linked = request.dataset and isinstance(file.get(request.dataset), h5py.Dataset)
        data = file[request.dataset if linked else choose_dataset(path, shapes, request.dataset)]
        # MATLAB's (y, x, t) is stored with its axes reversed.
        axes = "Q" * (data.ndim - 2) + "XY" if from_matlab or "MATLAB_class" in data.attrs else axes_from(data.attrs)
        return dataset_movie(data, axes, request, metadata_from(ChainMap(data.attrs, data.parent.attrs, file.attrs)))


def write(path: Path, movie: Movie, chunks: Iterable[np.ndarray], dtype: np.dtype) -> None:
    with new_file(path) as file:
        data = file.create_dataset("data", movie.shape, dtype)
        for axis, label in zip(data.dims, "tyx", strict=True):
            axis.label = label
        if movie.rate:
            data.attrs["rate"] = movie.rate
        if movie.pixel_size:
            data.attrs["element_size_um"] = (1.0, *movie.pixel_size)
        fill(data, chunks)


@contextmanager
def new_file(path: Path) -> Iterator[h5py.File]:
    """An HDF5 file to write. A full disk is reported once it is closed, since the library crashes if closing fails."""
    with _QuietFile(path, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file
        finally:
            if stream.error:
                raise stream.error


class _QuietFile(io.FileIO):
    """Notes the first failure to write, and writes nothing after it."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


def numeric_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    found = {}

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and item.dtype.kind in "uif":
            found[name] = item

    file.visititems(note)
    return found


def dataset_movie(data: h5py.Dataset, axes: str | None, request: Request, metadata: Metadata) -> Movie:
    """A movie over a data set, which does not need its file to stay open."""
    path = Path(data.file.filename).absolute()
    name, metadata = f"{data.name} in {path}", replace(metadata, sources=(path,))
    selection = select(name, data.shape, axes, request)
    if data.chunks:
        _check_filters(name, data)
        request.refuse_gaps(name, selection.shape[0], _unwritten(data, selection))
    elif not (data.is_virtual or data.external):
        if not data.id.get_storage_size():
            request.refuse_gaps(name, selection.shape[0], [(0, selection.shape[0])])
        if (offset := data.id.get_offset()) and data.id.get_type() == h5py.h5t.py_create(data.dtype):
            strides = packed_strides(data.shape, data.dtype.itemsize)
            return stored_movie(path, selection, data.dtype, offset, strides, request, metadata)
    if data.is_virtual:
        parts = {path.parent / part.file_name for part in data.virtual_sources() if part.file_name != "."}
        for part in parts:
            if not part.exists():
                raise VoltsieveError(f"{name} takes frames from {part}, which is missing. Copy that file too.")
        metadata = replace(metadata, sources=(path, *sorted(parts)))
    return selected(_Dataset(path, data), selection, metadata)


def _check_filters(name: str, data: h5py.Dataset) -> None:
    settings = data.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise VoltsieveError(
                f"{name} is compressed with HDF5 filter {code}, which is not installed. "
                "Point HDF5_PLUGIN_PATH at it, or save the movie with gzip or no compression."
            )


def _unwritten(data: h5py.Dataset, selection: Selection) -> Iterator[tuple[int, int]]:
    """The frames with no chunk in the file, which HDF5 would give as zeros."""
    counts = [math.ceil(size / chunk) for size, chunk in zip(data.shape, data.chunks, strict=True)]
    if data.id.get_num_chunks() == math.prod(counts):
        return
    time, written = selection.axes[0], set[int]()
    fixed = [
        (axis, at - at % data.chunks[axis]) for axis, at in enumerate(selection.index) if axis not in selection.axes
    ]

    def note(chunk: Any) -> None:
        if all(chunk.chunk_offset[axis] == at for axis, at in fixed):
            written.add(0 if time is None else chunk.chunk_offset[time])

    data.id.chunk_iter(note)
    end = 0
    for start in [*sorted(written), selection.shape[0]]:
        if start > end:
            yield end, start
        end = start + (1 if time is None else data.chunks[time])


class _Dataset:
    """A data set that opens its file for each read, so that it pickles and leaves nothing open."""

    def __init__(self, path: Path, data: h5py.Dataset) -> None:
        self._path, self._name, self.dtype, self.chunks = path, data.name, data.dtype, data.chunks

    def __getitem__(self, key: tuple[int | slice, ...]) -> np.ndarray:
        with h5py.File(self._path, "r") as file:
            return np.asarray(file[self._name][key])

"""Zarr arrays and OME-Zarr images, of Zarr versions 2 and 3."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc

from voltsieve.io.arrays import selected
from voltsieve.io.axes import Selection, letters, select
from voltsieve.io.datasets import axes_from, choose_dataset, fill, metadata_from
from voltsieve.io.request import Request
from voltsieve.io.units import pixel_size_of, rate_of
from voltsieve.movie import Metadata, Movie

_CHUNK_BYTES = 2 << 20
_OLD_AXES = [{"name": name} for name in "tczyx"]


def read(path: Path, request: Request) -> Movie:
    root = zarr.open(path, mode="r")
    images = {"": (root, _plain(root))} if isinstance(root, zarr.Array) else dict(_images(root))
    shapes = {name: array.shape for name, (array, _) in images.items()}
    only = len(images) == 1 and not request.dataset
    array, (axes, metadata) = images[next(iter(images)) if only else choose_dataset(path, shapes, request.dataset)]
    selection = select(path, array.shape, axes, request)
    request.refuse_gaps(path, selection.shape[0], _unwritten(path / array.path, array, selection, request))
    return selected(array, selection, Metadata(metadata.rate, metadata.pixel_size, (path,)))


def write(path: Path, movie: Movie, chunks: Iterable[np.ndarray], dtype: np.dtype) -> None:
    """OME-Zarr 0.4, which is Zarr 2: the version that most readers take."""
    axes: list[dict[str, str]] = [{"name": "t", "type": "time"} | ({"unit": "second"} if movie.rate else {})]
    axes += [{"name": name, "type": "space"} | ({"unit": "micrometer"} if movie.pixel_size else {}) for name in "yx"]
    scale = {"type": "scale", "scale": [1 / (movie.rate or 1), *(movie.pixel_size or (1.0, 1.0))]}
    image = {"version": "0.4", "axes": axes, "datasets": [{"path": "0", "coordinateTransformations": [scale]}]}
    depth = min(len(movie), max(1, _CHUNK_BYTES // (movie.size // len(movie) * dtype.itemsize)))
    array = zarr.create_group(path, zarr_format=2, attributes={"multiscales": [image]}).create_array(
        "0",
        shape=movie.shape,
        dtype=dtype,
        chunks=(depth, *movie.shape[1:]),
        compressors=Blosc("lz4", shuffle=Blosc.SHUFFLE),
        chunk_key_encoding={"name": "v2", "separator": "/"},
        # A dark frame is data; a frame without a chunk is not.
        config={"write_empty_chunks": True},
    )
    fill(array, chunks, depth)


def _plain(array: zarr.Array) -> tuple[str | None, Metadata]:
    names = getattr(array.metadata, "dimension_names", None)
    return letters(map(str, names)) if names else axes_from(array.attrs), metadata_from(array.attrs)


def _images(group: zarr.Group) -> Iterator[tuple[str, tuple[Any, tuple[str | None, Metadata]]]]:
    """Each array with its axes and calibration. Of an OME image, only the full resolution and not its labels."""
    attributes: Any = group.attrs.get("ome", group.attrs)
    if "multiscales" in attributes:
        image = attributes["multiscales"][0]
        array = group[image["datasets"][0]["path"]]
        yield group.path or array.path, (array, _calibration(image))
        return
    for _, member in sorted(group.members()):
        yield from [(member.path, (member, _plain(member)))] if isinstance(member, zarr.Array) else _images(member)


def _calibration(image: dict[str, Any]) -> tuple[str, Metadata]:
    described = [{"name": axis} if isinstance(axis, str) else axis for axis in image.get("axes", _OLD_AXES)]
    axes = letters(axis["type"] if axis.get("type") in ("time", "channel") else axis["name"] for axis in described)
    scale = np.ones(len(axes))
    for owner in (image["datasets"][0], image):
        for step in owner.get("coordinateTransformations") or ():
            scale *= step.get("scale", 1)
    steps = dict(zip(axes, scale, strict=True))
    units = {letter: axis.get("unit") for letter, axis in zip(axes, described, strict=True)}
    return axes, Metadata(
        rate_of(steps.get("T"), units.get("T")), pixel_size_of(steps.get("Y"), steps.get("X"), units.get("X"))
    )


def _unwritten(folder: Path, array: zarr.Array, selection: Selection, request: Request) -> Iterator[tuple[int, int]]:
    """The first stretch of wanted frames that have no file, and that Zarr would give as blanks."""
    sizes, time = array.shards or array.chunks, selection.axes[0]
    depth, wanted = 1 if time is None else sizes[time], range(selection.shape[0])[request.frames]
    grid = [
        range(math.ceil(length / size)) if axis in selection.axes else [at // size]
        for axis, (length, size, at) in enumerate(zip(array.shape, sizes, selection.index, strict=True))
    ]

    def is_stored(first: int) -> bool:
        keys = product(*([first // depth] if axis == time else numbers for axis, numbers in enumerate(grid)))
        return any((folder / array.metadata.encode_chunk_key(key)).exists() for key in keys)

    for first in range(wanted.start - wanted.start % depth, wanted.stop, depth):
        if not is_stored(first):
            ahead = range(first + depth, min(selection.shape[0], first + 1000 * depth), depth)
            yield first, next(filter(is_stored, ahead), selection.shape[0])
            return

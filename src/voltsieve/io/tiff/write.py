"""Writing ImageJ TIFF and OME-TIFF, with the pixels in one unbroken run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from voltsieve.errors import VoltsieveError
from voltsieve.movie import Movie

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_OME_TYPES = (*_IMAGEJ_TYPES, "int8", "uint32", "int32", "float64")
CLASSIC_BYTES = 2**32 - 2**25
_DIRECTORY_BYTES = 256


def check(movie: Movie, dtype: np.dtype) -> None:
    if dtype.name not in _OME_TYPES:
        raise VoltsieveError(f"TIFF readers do not take {dtype} pixels. Choose one of {', '.join(_OME_TYPES)}.")


def write(path: Path, movie: Movie, chunks: Iterable[np.ndarray], dtype: np.dtype) -> None:
    """OME-TIFF for names that end in .ome.tif, and for pixel types that ImageJ's format lacks."""
    large = movie.size * dtype.itemsize + len(movie) * _DIRECTORY_BYTES > CLASSIC_BYTES
    ome = path.stem.lower().endswith(".ome") or dtype.name not in _IMAGEJ_TYPES
    metadata: dict[str, Any] = {"axes": "TYX" if ome else "TYXS"}
    options: dict[str, Any] = {}
    if movie.rate:
        metadata["TimeIncrement" if ome else "finterval"] = 1 / movie.rate
    if movie.pixel_size:
        height, width = movie.pixel_size
        if ome:
            metadata |= {"PhysicalSizeY": height, "PhysicalSizeX": width}
            options = {"resolution": (1e4 / width, 1e4 / height), "resolutionunit": "CENTIMETER"}
        else:
            metadata["unit"], options["resolution"] = "um", (1 / width, 1 / height)
    # ImageJ reads no BigTIFF. Its own large files have one directory, followed by all the pixels.
    with tifffile.TiffWriter(path, imagej=not ome, ome=ome, bigtiff=ome and large) as tiff:
        tiff.write(
            iter(chunks),
            shape=movie.shape if ome else (*movie.shape, 1),  # Or a width of one is taken for the samples.
            dtype=dtype,
            photometric="minisblack",
            metadata=metadata,
            truncate=large and not ome,
            **options,
        )

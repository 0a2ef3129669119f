"""TIFF files."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tifffile

from voltsieve.io.contiguous import ContiguousMovie
from voltsieve.movie import Metadata, Movie


def read(path: Path) -> Movie:
    with tifffile.TiffFile(path) as tiff:
        series = tiff.series[0]
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        return ContiguousMovie(path, series.shape, dtype, series.dataoffset, Metadata(sources=(path,)))


def write(
    path: Path, chunks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype, metadata: Metadata
) -> None:
    frames = (frame for chunk in chunks for frame in chunk)
    tifffile.imwrite(path, frames, shape=shape, dtype=dtype, imagej=True, metadata={"axes": "TYX"})

"""Reading and writing movies, one module per format."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from voltsieve.io import tiff
from voltsieve.io.atomic import atomic_path, check_target
from voltsieve.movie import ArrayMovie, Movie


def open_movie(source: Any, *, rate: float | None = None) -> Movie:
    """A lazy (t, y, x) movie from a path, an array or a movie. `rate` (Hz) overrides the file's."""
    if isinstance(source, Movie):
        return source
    movie = tiff.read(Path(source)) if isinstance(source, str | PathLike) else ArrayMovie(source)
    if rate is not None:
        movie.metadata = replace(movie.metadata, rate=rate)
    return movie


def check_output(path: Path, movie: Movie, dtype: DTypeLike, *, overwrite: bool) -> None:
    """Refuse, before any work, an output of `movie`'s shape that could not or must not be written."""
    check_target(path, overwrite=overwrite, sources=movie.metadata.sources, size=movie.size * np.dtype(dtype).itemsize)


def write_movie(path: Path, movie: Movie, chunks: Iterable[np.ndarray], dtype: DTypeLike) -> None:
    """Write `chunks`, which are `movie`'s frames in order, as `dtype`: whole or not at all."""
    with atomic_path(path) as partial:
        tiff.write(
            partial, (chunk.astype(dtype, copy=False) for chunk in chunks), movie.shape, np.dtype(dtype), movie.metadata
        )

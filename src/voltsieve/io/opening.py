"""From a path, several paths or an array to one lazy movie."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from voltsieve.errors import VoltsieveError
from voltsieve.io import arrays
from voltsieve.io.axes import OPTIONS, check_size, pick
from voltsieve.io.errors import reading
from voltsieve.io.formats import AXES, FORMATS, RAW, find_format
from voltsieve.io.request import (
    Request,
    Span,
    parse_crop,
    parse_dtype,
    parse_pixel_size,
    parse_shape,
    parse_span,
    parse_trials,
)
from voltsieve.io.sequence import read_files, read_folder
from voltsieve.io.views import CroppedMovie
from voltsieve.movie import ALL, Metadata, Movie


def open_movie(
    source: Any,
    *,
    rate: float | None = None,
    pixel_size: float | tuple[float, float] | None = None,
    frames: Span | None = None,
    crop: str | Sequence[Span] | None = None,
    trials: str | int | Sequence[int] | None = None,
    channel: int | None = None,
    plane: int | None = None,
    position: int | None = None,
    axes: str | None = None,
    dataset: str | None = None,
    shape: str | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    offset: int | None = None,
) -> Movie:
    """A lazy (t, y, x) movie from a file, a folder, a list of files, an array or a movie.

    Parameters
    ----------
    rate, pixel_size
        Frames per second, and micrometres (one number, or height and width). They override the file's.
    frames, crop
        The part to keep: `frames="100:600"` or `(100, 600)`; `crop="0:64,128:256"` or `np.s_[:64, 128:256]`.
    trials
        Separate trials, across which nothing is smoothed: the frames in each, or the frames at which they start.
        They count from the file's first frame, whatever `frames` is.
    channel, plane, position
        Which one to take, counted from 0, where there are several.
    axes
        One letter of t, y, x, c, z and p for each axis, where the file's labels are missing or wrong.
    dataset
        The array's name in an HDF5, MATLAB, NWB or Zarr file.
    shape, dtype, offset
        For raw binary: (height, width) or (frames, height, width), the pixel type, and the bytes to skip.
    """
    Metadata(rate=rate)
    request = Request(
        rate=rate,
        frames=parse_span(frames, "--frames"),
        channel=channel,
        plane=plane,
        position=position,
        axes=axes,
        dataset=dataset,
        shape=None if shape is None else parse_shape(shape),
        dtype=None if dtype is None else parse_dtype(dtype),
        offset=offset,
    )
    spans, size = (request.frames, *parse_crop(crop)), parse_pixel_size(pixel_size)
    movie = _read_source(source, request)
    metadata = replace(movie.metadata, rate=rate or movie.rate, pixel_size=size or movie.pixel_size)
    if trials is not None:
        metadata = replace(metadata, trial_starts=parse_trials(trials, len(movie)))
    if spans != (ALL, ALL, ALL) or (movie is source and metadata != movie.metadata):
        return CroppedMovie(movie, *spans, metadata=metadata)
    movie.metadata = metadata
    return movie


def _read_source(source: Any, request: Request) -> Movie:
    if isinstance(source, Movie):
        _refuse_unused("An opened movie", request, ())
        return source
    if isinstance(source, str | PathLike):
        return _read_path(Path(source).expanduser(), request)
    if isinstance(source, list | tuple):
        if not source:
            raise VoltsieveError("No input was given. Name a movie file, several files, or a folder.")
        if all(isinstance(item, str | PathLike) for item in source):
            return read_files([Path(item).expanduser() for item in source], request, _read_path)
        source = np.asarray(source)
    _refuse_unused("An array", request, AXES)
    return arrays.read(source, request)


def _read_path(path: Path, request: Request) -> Movie:
    with reading(path):
        if not path.exists():
            # Windows leaves wildcards to the program.
            if matches := sorted(match for match in path.parent.glob(path.name) if not match.name.startswith(".")):
                return read_files(matches, request, _read_path)
            raise VoltsieveError(f"{path} does not exist. Check the name and the folder.")
        format = find_format(path)
        if path.is_dir() and format is None:
            return read_folder(path, request, _read_path)
        if not path.is_dir() and path.stat().st_size == 0:
            raise VoltsieveError(f"{path} is empty. Check that the recording was saved, and copy it again.")
        format = format or (RAW if request.shape else None)
        if format is None:
            endings = ", ".join(known.suffixes[0] for known in FORMATS)
            raise VoltsieveError(
                f"{path} is not a movie in a known format ({endings}). For raw pixels, give --shape and --dtype."
            )
        _refuse_unused(f"The {format.name} file {path}", request, format.takes)
        movie: Movie = format.load().read(path.absolute(), request)
    check_size(path, movie.shape)
    movie.metadata = replace(movie.metadata, sources=tuple(dict.fromkeys((path.absolute(), *movie.metadata.sources))))
    return movie


def _refuse_unused(name: str, request: Request, takes: Sequence[str]) -> None:
    for option in (*AXES, "dataset", *RAW.takes):
        value = getattr(request, option)
        if value is None or option in takes:
            continue
        if option not in OPTIONS.values():
            raise VoltsieveError(f"{name} takes no --{option}. Leave it out.")
        pick(name, option, value, 1)

"""What the formats that hold named arrays share: HDF5, MATLAB, NWB and Zarr."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import numpy as np

from voltsieve.errors import VoltsieveError
from voltsieve.io.axes import describe, letters
from voltsieve.io.errors import ChoiceError
from voltsieve.io.units import pixel_size_of, positive
from voltsieve.movie import Metadata


def choose_dataset(name: object, shapes: Mapping[str, Sequence[int]], wanted: str | None) -> str:
    """The name of the array that the user asked for, or of the only one that can be a movie."""
    movies = [key for key, shape in shapes.items() if len(shape) >= 3]
    if wanted is not None:
        wanted = wanted.strip("/")
        matches = [wanted] if wanted in shapes else [key for key in shapes if f"/{key}".endswith(f"/{wanted}")]
        if len(matches) == 1:
            return matches[0]
    elif len(movies) == 1:
        return movies[0]
    shown = movies or list(shapes)
    listed = ", ".join(f"{key} ({describe(shapes[key])})" for key in shown[:20]) + ", ..." * (len(shown) > 20)
    if wanted is None and not movies:
        raise VoltsieveError(f"{name} holds no movie: its arrays ({listed or 'none'}) lack three axes. Check the file.")
    remedy = f"Choose one with --dataset: {listed or 'there are none'}."
    if wanted is None:
        raise ChoiceError(f"{name} holds several movies. {remedy}", "dataset", movies)
    raise VoltsieveError(f"{name} has no single array called {wanted!r}. {remedy}")


def text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def axes_from(attributes: Mapping[str, Any]) -> str | None:
    """Axis letters from the attributes that h5py, xarray and others set."""
    for key in ("DIMENSION_LABELS", "_ARRAY_DIMENSIONS", "axes"):
        if (names := attributes.get(key)) is not None:
            return letters(text(names) if isinstance(names, str | bytes) else map(text, names))
    return None


def metadata_from(attributes: Mapping[str, Any]) -> Metadata:
    """The rate under its usual names, and the pixel size as Fiji's HDF5 plugin stores it."""
    rates = (np.squeeze(attributes.get(key, 0)) for key in ("rate", "frame_rate", "fps", "fr"))
    size = np.ravel(attributes.get("element_size_um", ()))
    return Metadata(
        next(filter(None, map(positive, rates)), None), pixel_size_of(*size[-2:]) if len(size) > 1 else None
    )


def fill(array: Any, chunks: Iterable[np.ndarray], depth: int | None = None) -> None:
    """Write frames into `array`; if its stored chunks span `depth` frames, one whole such chunk at a time."""
    at = 0
    # Ctrl-C reaches only the main thread, so a write in progress ends before the partial file is removed.
    with ThreadPoolExecutor(1) as writer:
        for frames in _regrouped(chunks, depth) if depth else chunks:
            writer.submit(array.__setitem__, slice(at, at + len(frames)), frames).result()
            at += len(frames)


def _regrouped(chunks: Iterable[np.ndarray], depth: int) -> Iterator[np.ndarray]:
    frames = chain.from_iterable(chunks)
    while group := list(islice(frames, depth)):
        yield np.stack(group)

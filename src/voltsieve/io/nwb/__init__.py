"""Reading imaging series from NWB files, which takes only h5py."""

from dataclasses import dataclass
from pathlib import Path

import h5py

from voltsieve.errors import VoltsieveError
from voltsieve.io.axes import MOST_FRAMES
from voltsieve.io.datasets import choose_dataset, text
from voltsieve.io.hdf5 import dataset_movie, numeric_datasets
from voltsieve.io.request import Request
from voltsieve.io.units import pixel_size_of, positive
from voltsieve.io.views import ScaledMovie
from voltsieve.movie import Metadata, Movie


@dataclass(frozen=True)
class SeriesMetadata(Metadata):
    """Where a movie lies in its NWB session, so that an NWB output stays aligned with the session's other data."""

    series: str = ""
    """The series' name in the first of `sources`."""
    start: float = 0.0
    """Seconds from the start of the session to the first frame that was asked for."""


def read(path: Path, request: Request) -> Movie:
    with h5py.File(path, "r") as file:
        found = {
            name.removesuffix("/data"): data for name, data in numeric_datasets(file).items() if name.endswith("/data")
        }
        kinds = {name: text(data.parent.attrs.get("neurodata_type", "")) for name, data in found.items()}
        wanted = request.dataset and request.dataset.rstrip("/").removesuffix("/data")
        # Stimulus and behaviour videos are series of images too.
        imaging = {name: data for name, data in found.items() if "Photon" in kinds[name] and not wanted}
        for name, data in imaging.items():
            if "external_file" in data.parent and len(imaging) == 1:
                files = ", ".join(map(text, data.parent["external_file"][:3]))
                raise VoltsieveError(f"{name} in {path} keeps its frames in other files ({files}). Open those.")
        name = choose_dataset(path, {name: data.shape for name, data in (imaging or found).items()}, wanted)
        data = found[name]
        axes = {3: "TXY", 4: "TXYZ" if "Photon" in kinds[name] else "TXYC"}.get(data.ndim)
        rate, start = _timing(f"{name} in {path}", data.parent, request)
        metadata = SeriesMetadata(rate, _pixel_size(data.parent), series=name, start=start)
        movie = dataset_movie(data, axes, request, metadata)
        gain, offset = float(data.attrs.get("conversion", 1)), float(data.attrs.get("offset", 0))
    return movie if (gain, offset) == (1, 0) else ScaledMovie(movie, gain, offset)


def _timing(name: str, series: h5py.Group, request: Request) -> tuple[float | None, float]:
    first = range(len(series["data"]))[request.frames].start
    if "starting_time" in series:
        rate = positive(series["starting_time"].attrs.get("rate"))
        return rate, float(series["starting_time"][()]) + (first / (request.rate or rate) if rate else 0)
    if "timestamps" not in series or not first < len(series["timestamps"]) == len(series["data"]) <= MOST_FRAMES:
        return None, 0.0
    seconds = series["timestamps"][()]
    return request.rate_from(name, seconds), float(seconds[first])


def _pixel_size(series: h5py.Group) -> tuple[float, float] | None:
    spacing = series.get("imaging_plane/grid_spacing")
    return None if spacing is None else pixel_size_of(spacing[1], spacing[0], text(spacing.attrs.get("unit", "meter")))

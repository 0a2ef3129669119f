"""Writing a movie, its ROIs and their traces as NWB."""

import logging
import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pynwb import NWBHDF5IO, H5DataIO, NWBFile, ophys
from pynwb.file import Subject

from voltsieve.errors import VoltsieveError
from voltsieve.io.datasets import fill
from voltsieve.io.hdf5 import new_file
from voltsieve.io.nwb import SeriesMetadata
from voltsieve.io.nwb.session import Session, describe_session
from voltsieve.movie import Movie

_CHUNK_BYTES = 1 << 20
_COMPRESSION = {"compression": "gzip", "compression_opts": 1, "shuffle": True}


def check(movie: Movie, dtype: np.dtype, *, session: Mapping[str, Any] | Path | None = None) -> None:
    if not movie.rate:
        raise VoltsieveError("NWB needs the frame rate, and this movie has none. Give it with --rate.")
    describe_session(movie, session)


def write(
    path: Path,
    movie: Movie,
    chunks: Iterable[np.ndarray],
    dtype: np.dtype,
    *,
    session: Mapping[str, Any] | Path | None = None,
    masks: Iterable[np.ndarray] = (),
    names: Sequence[str] = (),
    traces: np.ndarray | None = None,
) -> None:
    """`masks` are the ROIs as (y, x) weights, `names` their names, and `traces` their (roi, t) fluorescence."""
    check(movie, dtype)
    described = describe_session(movie, session)
    if described.subject is None:
        logging.getLogger("voltsieve").warning(
            "%s names no subject, which nwbinspector and DANDI require. `voltsieve convert --session FILE` adds it.",
            path.name,
        )
    nwb = _new_file(movie, described)
    frames, height, width = movie.shape
    depth = min(frames, max(1, _CHUNK_BYTES // (height * width * dtype.itemsize)))
    data = H5DataIO(shape=(frames, width, height), dtype=dtype, chunks=(depth, width, height), **_COMPRESSION)
    kind = ophys.TwoPhotonSeries if described.imaging.photons == 2 else ophys.OnePhotonSeries
    start = movie.metadata.start if isinstance(movie.metadata, SeriesMetadata) else 0.0
    source = f" from {movie.metadata.sources[0].name}" if movie.metadata.sources else ""
    series = kind(
        name=kind.__name__,
        description=f"Written by voltsieve {version('voltsieve')}{source}.",
        data=data,
        imaging_plane=_add_plane(nwb, movie, described),
        unit=described.imaging.unit,
        rate=float(movie.rate or 0),
        starting_time=start,
        dimension=[width, height],
    )
    nwb.add_acquisition(series)
    _add_rois(nwb, series, movie, masks, names, traces)
    with new_file(path) as file, NWBHDF5IO(file=file, mode="w") as io:
        io.write(nwb)
        fill(data.dataset, (chunk.transpose(0, 2, 1) for chunk in chunks), depth)


def _new_file(movie: Movie, session: Session) -> NWBFile:
    fields = _zoned(session.model_dump(exclude={"subject", "imaging"}, exclude_none=True))
    if "session_start_time" not in fields:
        sources = movie.metadata.sources
        made = datetime.fromtimestamp(sources[0].stat().st_mtime) if sources else datetime.now()
        fields["session_start_time"] = made.astimezone()
        note = f"The session's start was not given: it is when {'the input' if sources else 'this file'} was saved."
        fields["notes"] = f"{fields.get('notes', '')} {note}".strip()
    subject = session.subject and Subject(**_zoned(session.subject.model_dump(exclude_none=True)))
    return NWBFile(
        identifier=str(uuid.uuid4()), subject=subject, **{"session_description": "An imaging session."} | fields
    )


def _zoned(fields: dict[str, Any]) -> dict[str, Any]:
    """Times without a zone are this computer's."""
    return fields | {key: at.astimezone() for key, at in fields.items() if isinstance(at, datetime) and not at.tzinfo}


def _add_plane(nwb: NWBFile, movie: Movie, session: Session) -> ophys.ImagingPlane:
    imaging, size = session.imaging, movie.pixel_size
    channel = ophys.OpticalChannel(
        name="OpticalChannel", description="The recorded channel.", emission_lambda=imaging.emission_lambda or math.nan
    )
    return nwb.create_imaging_plane(
        name="ImagingPlane",
        description="The plane that the movie shows.",
        device=nwb.create_device(name="Microscope", description=imaging.device or "The microscope of the recording."),
        optical_channel=channel,
        imaging_rate=float(movie.rate or 0),
        excitation_lambda=imaging.excitation_lambda or math.nan,
        indicator=imaging.indicator,
        location=imaging.location,
        **({"grid_spacing": [size[1] * 1e-6, size[0] * 1e-6], "grid_spacing_unit": "meters"} if size else {}),
    )


def _add_rois(
    nwb: NWBFile,
    series: ophys.ImageSeries,
    movie: Movie,
    masks: Iterable[np.ndarray],
    names: Sequence[str],
    traces: np.ndarray | None,
) -> None:
    regions = []
    for mask in masks:
        if mask.shape != movie.shape[1:]:
            raise VoltsieveError(f"A mask has the shape {mask.shape}, but the frames have {movie.shape[1:]}.")
        rows, columns = np.nonzero(mask)
        regions.append(
            list(zip(columns.tolist(), rows.tolist(), mask[rows, columns].astype(float).tolist(), strict=True))
        )
    if traces is not None and traces.shape != (len(regions), len(movie)):
        raise VoltsieveError(
            f"The traces have the shape {traces.shape}, not (masks, frames), {len(regions), len(movie)}."
        )
    if not regions:
        return
    module = nwb.create_processing_module("ophys", "Regions of interest and their fluorescence.")
    segmentation = ophys.ImageSegmentation()
    module.add(segmentation)
    table = segmentation.create_plane_segmentation(
        name="PlaneSegmentation",
        description="The regions of interest.",
        imaging_plane=series.imaging_plane,
        reference_images=series,
    )
    for region in regions:
        table.add_roi(pixel_mask=region)
    if names:
        table.add_column("roi_name", "The name in the ROI file.", data=list(names))
    if traces is not None:
        fluorescence = ophys.Fluorescence()
        module.add(fluorescence)
        fluorescence.create_roi_response_series(
            name="RoiResponseSeries",
            description="The mean of each region's pixels in each frame.",
            data=H5DataIO(np.ascontiguousarray(traces.T), **_COMPRESSION),
            rois=table.create_roi_table_region("Every region.", region=list(range(len(regions)))),
            unit=series.unit,
            rate=series.rate,
            starting_time=series.starting_time,
        )

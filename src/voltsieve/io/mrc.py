"""MRC stacks."""

from pathlib import Path

import mrcfile
from mrcfile.utils import data_dtype_from_header

from voltsieve.io.axes import select
from voltsieve.io.contiguous import packed_strides, stored_movie
from voltsieve.io.request import Request
from voltsieve.io.units import pixel_size_of
from voltsieve.movie import Metadata, Movie


def read(path: Path, request: Request) -> Movie:
    with mrcfile.mrcfile.MrcFile(path, header_only=True) as file:
        header = file.header
    shape, dtype = (int(header.nz), int(header.ny), int(header.nx)), data_dtype_from_header(header)
    size = pixel_size_of(header.cella.y / (header.my or 1), header.cella.x / (header.mx or 1), "angstrom")
    offset, strides = header.nbytes + int(header.nsymbt), packed_strides(shape, dtype.itemsize)
    return stored_movie(
        path, select(path, shape, "TYX", request), dtype, offset, strides, request, Metadata(None, size)
    )

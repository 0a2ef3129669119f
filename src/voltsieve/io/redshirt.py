"""RedShirt's .tsm files: a FITS header, little-endian int16 frames, and a dark frame, which is left out."""

from pathlib import Path

import numpy as np

from voltsieve.io.axes import select
from voltsieve.io.contiguous import packed_strides, stored_movie
from voltsieve.io.request import Request
from voltsieve.io.units import rate_of
from voltsieve.movie import Metadata, Movie

_HEADER_BYTES, _CARD_BYTES = 2880, 80


def read(path: Path, request: Request) -> Movie:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).decode("latin-1")
    cards = (header[at : at + _CARD_BYTES].partition("=") for at in range(0, _HEADER_BYTES, _CARD_BYTES))
    values = {key.strip(): value.partition("/")[0].strip(" \0") for key, _, value in cards}
    if "NAXIS3" not in values or values.get("BITPIX", "16") != "16":
        raise ValueError("it has no FITS header for 16-bit frames")
    shape = [int(values[f"NAXIS{axis}"]) for axis in (3, 2, 1)]
    selection, metadata = select(path, shape, "TYX", request), Metadata(rate_of(values.get("EXPOSURE")))
    return stored_movie(path, selection, np.dtype("<i2"), _HEADER_BYTES, packed_strides(shape, 2), request, metadata)

"""CaImAn's memory-mapped files: a float32 (pixels, t) matrix whose shape is in the file's name."""

import re
from pathlib import Path

import numpy as np

from voltsieve.errors import VoltsieveError
from voltsieve.io.axes import describe, select
from voltsieve.io.contiguous import stored_movie
from voltsieve.io.request import Request
from voltsieve.movie import Metadata, Movie


def read(path: Path, request: Request) -> Movie:
    # A file made from another carries both descriptions, its own last.
    found = re.findall(r"d1_(\d+)_d2_(\d+)_d3_(\d+)_order_([CF])_frames_(\d+)", path.name)
    if not found:
        raise VoltsieveError(
            f"The name of {path} lacks its shape. Give it back the name that CaImAn chose, "
            "such as memmap_d1_128_d2_512_d3_1_order_C_frames_7000.mmap."
        )
    height, width, depth, frames = (int(word) for word in found[-1] if word.isdecimal())
    shape, pixels = (frames, height, width, depth), height * width * depth
    if path.stat().st_size > 4 * frames * pixels:
        raise VoltsieveError(f"{path} is larger than the {describe(shape)} float32 values of its name. Check the name.")
    frame, pixel = (4, 4 * frames) if "C" in found[-1] else (4 * pixels, 4)
    strides = frame, pixel, pixel * height, pixel * height * width
    return stored_movie(path, select(path, shape, "TYXZ", request), np.dtype("<f4"), 0, strides, request, Metadata())

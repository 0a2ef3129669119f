"""Changing the pixel type without wrapping around."""

import numpy as np


def cast(frames: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`frames` as a C-ordered `dtype` array; the same array if it is one already.

    Values are rounded to the nearest and clipped to the type's range. Integers have no NaN, so it becomes 0.
    """
    if np.can_cast(frames.dtype, dtype):
        return np.ascontiguousarray(frames, dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            narrow = np.ascontiguousarray(frames, dtype)
        if (overflowed := np.isinf(narrow)).any():
            overflowed &= np.isfinite(frames)
            narrow[overflowed] = np.copysign(np.finfo(dtype).max, narrow[overflowed])
        return narrow
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if frames.dtype.kind != "f":
        held = np.iinfo(frames.dtype)
        return np.ascontiguousarray(frames.clip(max(low, held.min), min(high, held.max)), dtype)
    rounded = np.rint(frames, dtype=np.result_type(frames.dtype, dtype, np.float32))
    # No float equals the largest 64-bit integer, and the nearest one is too large.
    rounded.clip(low, high if float(high) == high else np.nextafter(float(high), 0), out=rounded)
    rounded[np.isnan(rounded)] = 0
    return np.ascontiguousarray(rounded, dtype)

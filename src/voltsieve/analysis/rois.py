"""Regions of interest, and reading them from ImageJ files, label images and stacks of masks."""

import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi
from scipy import ndimage
from scipy.spatial import KDTree

from voltsieve.errors import VoltsieveError
from voltsieve.io.views import CroppedMovie
from voltsieve.movie import Movie

MOST_ROIS = 20_000
_LINES = ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE


@dataclass(frozen=True)
class Rois:
    """Named sets of pixels, which may overlap, in frames of `shape` (height, width)."""

    names: Sequence[str]
    pixels: Sequence[np.ndarray]
    """For each region, its indices into the flattened frame."""
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.pixels)

    @classmethod
    def from_masks(cls, masks: np.ndarray) -> "Rois":
        """One region for each (y, x) mask of a stack, named by its index from 0."""
        return cls([str(index) for index in range(len(masks))], [np.flatnonzero(m) for m in masks], masks.shape[1:])

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> "Rois":
        """One region for each positive value of a (y, x) integer image, named by that value."""
        found = {int(label): at[0] for label, at in ndimage.value_indices(labels.ravel()).items() if label > 0}
        return cls([str(label) for label in found], list(found.values()), labels.shape)

    def labels(self) -> np.ndarray:
        """A (y, x) image that is 0 outside the regions and counts them from 1. Overlaps go to the earlier one."""
        image = np.zeros(self.shape, np.uint16)
        for index in reversed(range(len(self))):
            image.flat[self.pixels[index]] = index + 1
        return image

    def points(self, index: int) -> np.ndarray:
        """A region's pixels as (n, 2) rows and columns."""
        return np.column_stack(np.divmod(self.pixels[index], self.shape[1]))

    def neighbours(self, reach: float) -> list[list[int]]:
        """For each region, the others that come within `reach` pixels of it."""
        points = [self.points(index) for index in range(len(self))]
        low = np.array([p.min(0) if len(p) else (np.inf, np.inf) for p in points])
        high = np.array([p.max(0) if len(p) else (-np.inf, -np.inf) for p in points])
        near: list[list[int]] = [[] for _ in points]
        for index, own in enumerate(points):
            boxes_meet = ((low[:index] - reach <= high[index]) & (high[:index] + reach >= low[index])).all(1)
            tree = KDTree(own)
            for other in np.flatnonzero(boxes_meet):
                if tree.query(points[other], distance_upper_bound=reach + 1e-6)[0].min() <= reach:
                    near[index].append(int(other))
                    near[other].append(index)
        return near

    def surroundings(self, gap: int = 2, width: int = 6) -> "Rois":
        """For each region, the ring around it that keeps `gap` pixels away from every region."""
        free = ndimage.distance_transform_edt(self.labels() == 0) > gap
        flat = np.arange(free.size).reshape(self.shape)
        rings = []
        for index, name in enumerate(self.names):
            points = self.points(index)
            for reach in (gap + width, gap + 4 * width):
                corner = np.maximum(points.min(0) - reach, 0)
                box = tuple(map(slice, corner, points.max(0) + reach + 1))
                outside = np.ones_like(free[box])
                outside[tuple((points - corner).T)] = False
                ring = flat[box][free[box] & (ndimage.distance_transform_edt(outside) <= reach)]
                if len(ring) >= len(points):
                    break
            if not len(ring):
                raise VoltsieveError(f"ROI {name!r} has no free pixels around it. Leave out --background.")
            rings.append(ring)
        return Rois(self.names, rings, self.shape)


def rois_for(movie: Movie, path: Path) -> Rois:
    """The regions in a file, for that movie. ImageJ's do not say whether they were drawn before or after a crop."""
    if isinstance(movie, CroppedMovie) and any(movie.origin[1:]):
        raise VoltsieveError("With --crop it is not clear where the ROIs lie. Crop first, and draw them on the result.")
    return read_rois(path, movie.shape[1:])


def read_rois(path: Path, shape: tuple[int, int]) -> Rois:
    """The regions in an ImageJ .roi or .zip file, a label image or a stack of masks, for frames of `shape`."""
    if not path.is_file():
        raise VoltsieveError(f"There is no ROI file {path}. Check the name.")
    suffix = path.suffix.lower()
    if suffix not in (".roi", ".zip", ".tif", ".tiff", ".png", ".npy"):
        raise VoltsieveError(f"{path} is not a ROI file. Give ImageJ's .roi or .zip, or labels as .tif, .png or .npy.")
    try:
        rois = _from_imagej(path, shape) if suffix in (".roi", ".zip") else _from_image(path, shape)
    except (ValueError, TypeError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise VoltsieveError(f"Could not read ROIs from {path}: {error}. Save them again.") from error
    if not 0 < len(rois) <= MOST_ROIS:
        raise VoltsieveError(f"{path} holds {len(rois):,} ROIs. Give a file with 1 to {MOST_ROIS:,}.")
    for name, pixels in zip(rois.names, rois.pixels, strict=True):
        if not len(pixels):
            raise VoltsieveError(
                f"ROI {name!r} of {path} covers no pixel of the {shape[0]}×{shape[1]} frame. "
                "Give ROIs that were drawn on this movie."
            )
    return rois


def _from_image(path: Path, shape: tuple[int, int]) -> Rois:
    if path.suffix.lower() == ".npy":
        image = np.load(path, allow_pickle=False)
    elif path.suffix.lower() == ".png":
        from imagecodecs import png_decode

        image = png_decode(path.read_bytes())
    else:
        from tifffile import imread

        image = imread(path)
    if image.ndim not in (2, 3) or image.shape[-2:] != shape:
        raise VoltsieveError(
            f"{path} has the shape {image.shape}, and the movie's frames are {shape}. "
            "Give a one-channel label image, or a stack of masks, of the frames' size."
        )
    if not np.isfinite(image).all() or (image != image.astype(np.int64)).any():
        raise VoltsieveError(f"{path} holds values that are not whole numbers. Give 0 outside and 1, 2, … inside ROIs.")
    if image.ndim == 3 and len(image) > 1:
        if any(len(np.unique(mask[mask != 0])) > 1 for mask in image):
            raise VoltsieveError(f"{path} is a stack, but not of masks. Give one ROI a plane, or one label image.")
        return Rois.from_masks(image)
    labels = image.reshape(shape).astype(np.int64)
    # A thresholded image marks all cells with one value.
    if len(np.unique(labels[labels > 0])) == 1 and (image.dtype == bool or labels.max() in (1, 255, 65535)):
        labels = ndimage.label(labels > 0, np.ones((3, 3)))[0]
    return Rois.from_labels(labels)


def _from_imagej(path: Path, shape: tuple[int, int]) -> Rois:
    if path.suffix.lower() == ".roi":
        named = [(path.stem, ImagejRoi.frombytes(path.read_bytes()))]
    else:
        with zipfile.ZipFile(path) as archive:
            # A folder zipped by macOS also holds a hidden '._' twin of each file.
            entries = [e for e in archive.infolist() if e.filename.lower().endswith(".roi") and "/._" not in e.filename]
            named = [(Path(e.filename).stem, ImagejRoi.frombytes(archive.open(e).read(1 << 24))) for e in entries]
    names = _distinct(roi.name or stem for stem, roi in named)
    return Rois(names, [_cover(roi, shape) for _, roi in named], shape)


def _distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that repeats, so that every column of a table has its own."""
    taken = Counter(("frame", "seconds"))
    result = []
    for name in names:
        while taken[name]:
            taken[name] += 1
            name = f"{name} ({taken[name]})"
        taken[name] = 1
        result.append(name)
    return result


def _cover(roi: ImagejRoi, shape: tuple[int, int]) -> np.ndarray:
    """The flat indices of the pixels whose centres lie in an area, or that a line or points touch."""
    outlines = [np.asarray(outline, float) for outline in roi.coordinates(multi=True) if len(outline)]
    if not outlines or roi.subtype == ROI_SUBTYPE.TEXT:
        return np.empty(0, int)
    corners = np.concatenate(outlines)
    radius = max(roi.stroke_width, 1) / 2
    low = np.clip(np.floor(corners.min(0) - radius), 0, shape[::-1]).astype(int)
    high = np.clip(np.ceil(corners.max(0) + radius) + 1, 0, shape[::-1]).astype(int)
    y, x = np.mgrid[low[1] : high[1], low[0] : high[0]].reshape(2, -1)
    centres = np.column_stack([x, y]) + 0.5
    if roi.roitype == ROI_TYPE.POINT:
        inside = KDTree(corners).query(centres - 0.499, p=np.inf)[0] < 0.5
    elif roi.roitype in _LINES:
        along = np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()]
        steps = np.linspace(0, along[-1], int(4 * along[-1]) + 2)
        line = np.column_stack([np.interp(steps, along, axis) for axis in corners.T])
        inside = KDTree(line).query(centres - 0.499)[0] <= radius + 0.01
    elif roi.roitype == ROI_TYPE.OVAL:
        size = np.maximum([roi.right - roi.left, roi.bottom - roi.top], 1)
        inside = (((centres - (roi.left, roi.top)) * 2 / size - 1) ** 2).sum(1) <= 1
    else:
        from matplotlib.path import Path as Outline

        inside = np.logical_xor.reduce([Outline(outline).contains_points(centres) for outline in outlines])
    return (y * shape[1] + x)[inside]

"""The units in which a network sees a movie."""

import numpy as np

from voltsieve.engine.tiling import Box, inside, whole
from voltsieve.methods.learned.learner import Normalisation
from voltsieve.methods.standardise import StandardMovie
from voltsieve.movie import Movie


class NormalisedMovie(Movie):
    """A standardised movie, changed to the units that `normalisation` names. Hidden samples stay NaN."""

    def __init__(self, standard: StandardMovie, normalisation: Normalisation) -> None:
        super().__init__(standard.shape, np.float32, standard.metadata)
        self.standard, self._per_pixel = standard, normalisation == "pixel"
        unit = np.float32(standard.overall_deviation if normalisation == "movie" else 1)
        self._gain, self._offset = standard.sigma / unit, (standard.mean - np.float32(standard.overall_mean)) / unit

    def _read(self, start: int, stop: int, rows: slice, columns: slice) -> np.ndarray:
        values = self.standard.read(start, stop, rows, columns)
        return values if self._per_pixel else values * self._gain[rows, columns] + self._offset[rows, columns]

    def to_standard(self, values: np.ndarray, box: Box) -> np.ndarray:
        """A box of values in these units, in units of the noise about each pixel's mean."""
        maps = inside(box[1:], whole(self.shape[1:]))
        return values if self._per_pixel else (values - self._offset[maps]) / self._gain[maps]

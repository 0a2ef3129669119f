import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import voltsieve


@pytest.fixture
def frames():
    """A movie whose three sizes differ, so that swapped axes show."""
    return np.random.default_rng(0).integers(1, 4000, (12, 10, 14), dtype=np.uint16)


@pytest.fixture
def reads_as():
    """Open a source and check everything that every movie promises."""

    def open_files():
        return {link.resolve() for link in Path("/proc/self/fd").glob("*") if link.exists()}

    def check(source, expected, **keywords):
        movie = voltsieve.open(source, **keywords)
        assert (movie.shape, movie.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(np.asarray(movie), expected)
        assert_array_equal(movie[1:-1, 2:7, 3:], expected[1:-1, 2:7, 3:])
        with ThreadPoolExecutor(3) as pool:
            assert_array_equal(list(pool.map(movie.__getitem__, range(len(movie)))), expected)
        copy = pickle.loads(pickle.dumps(movie))
        assert_array_equal(copy[-1], expected[-1])
        assert copy.metadata == movie.metadata
        assert not open_files() & {path.resolve() for path in movie.metadata.sources}
        return movie

    return check


@pytest.fixture
def refused():
    def check(source, message, **keywords):
        with pytest.raises(voltsieve.VoltsieveError, match=message):
            voltsieve.open(source, **keywords)

    return check

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from voltsieve.movie import ArrayMovie

ARRAY = np.arange(7 * 4 * 5, dtype=np.uint16).reshape(7, 4, 5)


@settings(max_examples=300)
@given(arrays.basic_indices(ARRAY.shape, allow_newaxis=False))
def test_a_movie_is_indexed_as_numpy_is(index):
    assert np.array_equal(ArrayMovie(ARRAY)[index], ARRAY[index])


@given(st.lists(st.integers(-7, 6), min_size=1, max_size=9))
def test_frames_can_be_picked_by_a_list(frames):
    assert np.array_equal(ArrayMovie(ARRAY)[frames, 1:3], ARRAY[frames, 1:3])


def test_writing_to_a_result_leaves_the_source_alone():
    source = ARRAY.copy()
    movie = ArrayMovie(source)
    movie[2][:] = 0
    np.asarray(movie)[:] = 0
    assert np.array_equal(source, ARRAY)


def test_an_index_past_the_end_is_an_error():
    with pytest.raises(IndexError):
        ArrayMovie(ARRAY)[7]

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from voltsieve.engine.executor import Executor
from voltsieve.engine.tiling import TiledMovie, grow, read_box, split_frame, whole
from voltsieve.movie import ArrayMovie

SIZES = st.tuples(*[st.integers(1, 9)] * 3)


def numbered(shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@given(SIZES, SIZES)
def test_reading_beyond_the_edges_mirrors_as_numpy_does(shape, margins):
    expected = np.pad(numbered(shape), [(margin, margin) for margin in margins], "reflect")
    np.testing.assert_array_equal(read_box(ArrayMovie(numbered(shape)), grow(whole(shape), margins)), expected)


@given(SIZES, SIZES)
def test_tiles_join_up_and_reading_in_order_computes_each_once(shape, tile):
    source, asked = ArrayMovie(numbered(shape)), []

    def compute(box):
        asked.append(box)
        return read_box(source, box)

    movie = TiledMovie(source, tile, compute, Executor(), bytes_each=1, parallel=True)
    frames = np.concatenate([movie[at : at + 2] for at in range(0, len(movie), 2)])
    np.testing.assert_array_equal(frames, numbered(shape))
    assert len(asked) == len(set(asked))


def test_frames_are_split_only_when_too_large():
    assert split_frame(180, 512, 1 << 18, 16) == (192, 512)
    assert split_frame(1000, 1000, 1 << 18, 16) == (512, 512)

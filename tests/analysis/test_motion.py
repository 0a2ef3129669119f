import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import block_reduce

import voltsieve
from voltsieve.analysis.filters import blur, local_maxima, pool

images = st.tuples(st.integers(1, 30), st.integers(1, 30)).map(
    lambda shape: np.random.default_rng(0).random(shape, "f")
)


@given(images, st.sampled_from([0.7, 2.0, 9.0]))
def test_blur_is_scipys(image, radius):
    expected = ndimage.gaussian_filter(image, radius, truncate=5)
    np.testing.assert_allclose(blur(torch.from_numpy(image), radius), expected, atol=1e-4)


@given(images, st.integers(1, 4))
def test_pool_and_local_maxima(image, side):
    np.testing.assert_allclose(pool(torch.from_numpy(image), side), block_reduce(image, side) / side, atol=1e-5)
    assert np.array_equal(local_maxima(torch.from_numpy(image)), image == ndimage.maximum_filter(image, 3))


@pytest.fixture(scope="module")
def moving():
    rng = np.random.default_rng(1)
    picture = 100 + 200 * ndimage.gaussian_filter(rng.standard_normal((100, 120)), 2.5, mode="wrap")
    shifts = rng.uniform(-6, 6, (60, 2))
    frames = [np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(picture), shift)).real for shift in shifts]
    return np.float32(frames)[:, 10:-10, 10:-10], shifts - np.median(shifts, 0)


def test_registration_finds_the_shifts_and_undoes_them(moving):
    frames, shifts = moving
    still = voltsieve.register(frames * np.linspace(1, 0.6, 60)[:, None, None])
    error = still.shifts - shifts
    assert np.abs(error - error.mean(0)).max() < 0.1
    assert np.abs(error.mean(0)).max() < 0.3
    steady = np.asarray(voltsieve.register(frames))[:, 10:-10, 10:-10]
    assert steady.std(0).mean() < 0.05 * frames.std(0).mean()


def test_blank_frames_are_not_shifted(moving):
    frames = moving[0].copy()
    frames[:5] = 100
    frames[5] = np.nan
    assert np.abs(voltsieve.register(frames).shifts[:6]).max() < 1.5

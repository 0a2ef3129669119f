import numpy as np
import pytest
from scipy import ndimage

import voltsieve
from voltsieve.analysis.noise import measure_noise


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def camera(rng, photons):
    return 3 * rng.poisson(photons) + 5 * rng.standard_normal(photons.shape) + 100


def ramp():
    return np.broadcast_to(np.linspace(5, 80, 64), (800, 48, 64)).copy()


def test_gain_and_read_noise_are_found_despite_spikes_and_hot_pixels(rng):
    photons = ramp()
    photons[::20, 10:22, 40:52] *= 3
    movie = camera(rng, photons)
    movie[:, 5, 5] += 200 * rng.standard_normal(800)
    noise = measure_noise(voltsieve.open(movie))
    assert noise.gain == pytest.approx(3, rel=0.03)
    assert noise.intercept == pytest.approx(5**2 - 3 * 100, abs=12)
    assert np.median(noise.sigma[10:22, 40:52] / np.sqrt(9 * photons.mean(0) + 25)[10:22, 40:52]) == pytest.approx(
        1, abs=0.05
    )
    assert noise.sigma[5, 5] == pytest.approx(200, rel=0.1)
    assert not (noise.along_x.any() or noise.along_y.any() or noise.row_share or noise.column_share)


@pytest.mark.parametrize("axis", [1, 2])
def test_correlation_is_that_of_the_filter(rng, axis):
    taps = np.array([0.6, 0.3, 0.1])
    noise = measure_noise(voltsieve.open(ndimage.convolve1d(rng.standard_normal((600, 48, 64)), taps, axis=axis)))
    along, across = (noise.along_y, noise.along_x) if axis == 1 else (noise.along_x, noise.along_y)
    np.testing.assert_allclose(
        along, np.r_[np.correlate(taps, taps, "full")[3:] / (taps @ taps), np.zeros(6)], atol=0.03
    )
    assert not across.any()


def test_row_noise_is_told_from_short_range_correlation(rng):
    noise = measure_noise(voltsieve.open(rng.standard_normal((600, 48, 64)) + 0.5 * rng.standard_normal((600, 48, 1))))
    assert noise.row_share == pytest.approx(0.2, abs=0.03)
    assert not (noise.along_x.any() or noise.column_share)


def test_missing_and_constant_pixels_have_no_noise(rng):
    movie = camera(rng, ramp())
    movie[:, :4], movie[:, -3:], movie[::3, 20] = np.nan, 7, np.inf
    noise = measure_noise(voltsieve.open(movie))
    assert not (noise.sigma[:4].any() or noise.sigma[-3:].any())
    np.testing.assert_allclose(noise.sigma[4:-3], np.sqrt(9 * ramp()[0, 4:-3] + 25), rtol=0.2)

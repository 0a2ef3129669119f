"""The baselines against plain numpy and scipy on a whole movie."""

import numpy as np
from scipy import ndimage

import voltsieve
from voltsieve.engine.executor import Executor
from voltsieve.methods.classical import run
from voltsieve.methods.standardise import StandardMovie


def movie():
    random = np.random.default_rng(0)
    signal = (random.normal(size=(200, 2)) * [20, 9] @ random.normal(size=(2, 180))).reshape(200, 12, 15)
    raw = (signal + random.normal(np.linspace(100, 900, 15), 10, signal.shape)).astype(np.float32)
    sigma = StandardMovie(voltsieve.open(raw), Executor()).sigma
    return raw, (raw - raw.mean(0)) / sigma, sigma


def test_frozen_is_the_mean():
    raw = movie()[0]
    np.testing.assert_allclose(voltsieve.denoise(raw, "frozen")[77], raw.mean(0, np.float64), rtol=1e-6)


def test_gaussian_in_chunks_is_scipys_on_the_whole(monkeypatch):
    raw, standard, sigma = movie()
    monkeypatch.setattr(run, "CHUNK_BYTES", 20_000)
    expected = ndimage.gaussian_filter(standard, (1.5, 1, 1), mode="mirror") * sigma + raw.mean(0)
    np.testing.assert_allclose(np.asarray(voltsieve.denoise(raw, "gaussian", time_sigma=1.5)), expected, atol=0.01)


def test_pca_is_the_truncated_svd():
    raw, standard, sigma = movie()
    u, s, vt = np.linalg.svd(standard.reshape(200, -1), full_matrices=False)
    expected = (u[:, :2] * s[:2] @ vt[:2]).reshape(raw.shape) * sigma + raw.mean(0)
    np.testing.assert_allclose(np.asarray(voltsieve.denoise(raw, "pca", rank=2)), expected, atol=0.05)

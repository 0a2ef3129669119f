"""The mathematics inside `sieve`, against independent calculations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage, signal

import voltsieve
from voltsieve.analysis.noise import NoiseModel
from voltsieve.methods.sieve import run
from voltsieve.methods.sieve.layout import BOX_VOXELS, cut
from voltsieve.methods.sieve.linalg import combine, duals, eigen, orthonormal, project
from voltsieve.methods.sieve.significance import activity, noise_edge
from voltsieve.methods.sieve.spectrum import moving_mean, wiener
from voltsieve.methods.sieve.traces import TraceDenoiser, are_plain
from voltsieve.methods.sieve.unmix import rotate, unmix
from voltsieve.methods.sieve.whitening import Whitener


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.tuples(st.integers(1, 30_000), st.integers(1, 700), st.integers(1, 700)))
def test_the_weights_of_the_boxes_add_up_to_one(shape):
    boxes = cut(shape)
    assert max(np.prod(box.shape) for box in boxes) <= 1.02 * BOX_VOXELS
    for axis, size in enumerate(shape):
        total = np.zeros(size)
        for span, weights in {box.spans[axis]: box.weights[axis] for box in boxes}.items():
            total[span] += weights
        np.testing.assert_allclose(total, 1, atol=1e-6)


@given(st.integers(0, 30).map(lambda half: 2 * half + 1), st.integers(1, 90))
def test_moving_mean(width, length):
    traces = normal(2, length)
    expected = ndimage.uniform_filter1d(traces.numpy(), width, mode="nearest")
    np.testing.assert_allclose(moving_mean(traces, width), expected, atol=1e-5)


def test_the_wiener_filter_comes_close_to_one_that_knows_the_spectrum():
    clean = signal.lfilter([0.5], [1, -0.95], normal(20, 4000).numpy())
    power = np.abs(signal.freqz([0.5], [1, -0.95], 4000)[1]) ** 2
    error = (wiener(torch.tensor(clean, dtype=torch.float32) + normal(20, 4000, seed=1)).numpy() - clean).var()
    assert error == pytest.approx(np.mean(power / (power + 1)), rel=0.12)


def test_the_noise_edge_matches_random_matrices():
    largest = torch.linalg.svdvals(normal(200, 300, 40))[:, 0] ** 2
    # The Tracy-Widom law has a mean of -1.21.
    assert largest.mean() == pytest.approx(noise_edge((300, 40), -1.21), rel=0.015)
    assert largest.max() < noise_edge((300, 40), 4)


def test_activity_tells_faint_signals_from_noise():
    noise = normal(3000, 2000)
    assert activity(noise).max() < 5
    spikes = noise[:, :100] + 3.5 * (torch.arange(3000) % 100 == 0)[:, None]
    slow = noise[:, :100] + 0.4 * torch.sin(torch.arange(3000) / 50)[:, None]
    lone = noise[:, :100] + 9.0 * (torch.arange(3000) == 5)[:, None]
    assert activity(spikes).min() > 5
    assert activity(slow).min() > 5
    assert activity(lone).max() < 5


def test_small_matrix_problems():
    vectors = normal(5, 40)
    np.testing.assert_allclose(duals(vectors)[1], np.linalg.pinv(vectors.numpy()).T, atol=1e-5)
    unit = vectors / vectors.norm(dim=1, keepdim=True)
    np.testing.assert_allclose(orthonormal(vectors), linalg.polar(unit.numpy())[0], atol=1e-5)
    repeated = torch.cat([vectors, 2 * vectors[:1]])
    assert len(orthonormal(repeated)) == len(duals(repeated, most_confusion=8)[0]) == 5
    values = np.linalg.eigvalsh(vectors @ vectors.T)
    assert [eigen(vectors @ vectors.T, above).shape[1] for above in (values[-1] + 1, values[1] + 1e-2)] == [0, 3]


@pytest.mark.parametrize("oblique", [True, False])
def test_sparse_sources_are_recovered(oblique):
    sources = normal(4, 1500) * (normal(4, 1500, seed=1) > 1.8) * 30
    mixing = torch.eye(4) + 0.3 * normal(4, 4, seed=2) if oblique else torch.linalg.qr(normal(4, 4, seed=2))[0]
    features = mixing @ (sources + normal(4, 1500, seed=3))
    product = ((unmix(features, stiffness=0.0) if oblique else rotate(features)) @ mixing).abs()
    assert sorted(product.argmax(1).tolist()) == [0, 1, 2, 3]
    assert (product.amax(1) / product.norm(dim=1)).min() > 0.99


@pytest.mark.parametrize("side", [1, 2])
def test_whitening_makes_correlated_noise_white(side):
    taps = np.array([0.8, 0.6])
    noise = torch.tensor(ndimage.convolve1d(normal(6000, 6, 17).numpy(), taps, axis=2))[:, :, :16]
    noise = noise + 0.5 * normal(6000, 6, 1, seed=1)
    along_x = np.r_[0.48, np.zeros(7)]
    model = NoiseModel(*[None] * 4, np.full((6, 16), 1.25**0.5), along_x, np.zeros(8), 0.2, 0.0)
    whiten = Whitener(model, torch.ones(6, 16), side)
    pooled = noise.view(6000, 6 // side, side, 16 // side, side).sum((2, 4)) / side
    covariance = np.cov(whiten(pooled).flatten(1).T.numpy())
    np.testing.assert_allclose(covariance, np.eye(len(covariance)), atol=0.07)
    probe = normal(*pooled.shape[1:])[None]
    assert float((whiten(pooled[:1]) * probe).sum()) == pytest.approx(
        float((pooled[:1] * whiten.transposed(probe)).sum()), abs=1e-3
    )


@given(st.tuples(st.integers(50, 90), st.integers(1, 20), st.integers(1, 20)), st.sampled_from([1e-12, 1, 1e12]))
def test_noise_of_any_shape_and_unit_becomes_its_mean(shape, unit):
    noisy = np.random.default_rng(0).poisson(30, shape) * unit
    assert np.abs(np.asarray(voltsieve.denoise(noisy)) / unit - 30).mean() < 2.5


@pytest.mark.parametrize(
    "movie",
    [
        np.zeros((60, 16, 16)),
        np.arange(60.0)[:, None, None] * np.random.default_rng(0).random((20, 20)),
        np.pad(np.ones((1, 5, 5)), ((700, 700), (9, 9), (9, 9))),
    ],
    ids=["zeros", "ramp", "one flash"],
)
def test_movies_without_noise_come_back_as_they_are(movie):
    np.testing.assert_allclose(voltsieve.denoise(movie), movie, atol=0.01 * movie.max())


def test_a_box_that_moves_too_far_for_its_memory_is_done_in_halves(stage, monkeypatch):
    scene = stage(frames=900, side=48)
    scene.spiking(scene.disc(24, 24, 7), 10)
    scene.move(np.sin(np.arange(900) / 20)[:, None] * [4, 3])
    noisy, clean = scene.expose()
    monkeypatch.setattr(run, "_MOST_VOXELS", int(1.1 * noisy.size))
    denoised = voltsieve.denoise(noisy)
    assert max(len(patch.box[0]) for patch in denoised.patches) < 600
    assert scene.gain(noisy, denoised, clean) > 20


@pytest.mark.parametrize("shape", [(3, 4, 5), (150, 31, 33)])
def test_projecting_and_combining_are_matrix_products(shape):
    rng = np.random.default_rng(0)
    frames, courses, filters = (np.float32(rng.normal(size=size)) for size in (shape, (5, shape[0]), (5, *shape[1:])))
    traces = project(torch.tensor(filters).flatten(1), torch.tensor(frames))
    np.testing.assert_allclose(traces, np.einsum("kyx,tyx->kt", filters, frames), atol=1e-3)
    images = combine(torch.tensor(courses), torch.tensor(frames))
    np.testing.assert_allclose(images, np.einsum("kt,tyx->kyx", courses, frames), atol=1e-3)


@pytest.mark.parametrize("strength", [3e2, 3e3, 3e4, 3e5])
def test_no_signal_is_too_strong_for_the_trace_denoiser(strength):
    rng, time = np.random.default_rng(0), np.arange(3000) / 3000
    signals = [time, np.sin(90 * time), rng.random(3000) < 0.02, rng.normal(size=3000).cumsum(), rng.normal(size=3000)]
    clean = torch.tensor(np.array(signals) * strength).float()
    noisy = clean + torch.tensor(rng.normal(size=clean.shape)).float()
    traces = TraceDenoiser(noisy, torch.ones(5, dtype=torch.bool), torch.ones(3000), []).traces
    assert (traces - noisy).square().mean(1).max() < 1.3


def test_only_traces_without_spikes_or_steps_are_plain():
    rng = np.random.default_rng(0)
    flicker, spikes = 8 * ndimage.gaussian_filter1d(rng.normal(size=4000), 1.5), 4 * (rng.random(4000) < 0.01)
    signals = np.array([0 * flicker, flicker, spikes, 6 * (np.arange(4000) % 1000 < 500)])
    assert are_plain(torch.tensor(signals + rng.normal(size=signals.shape)).float()).tolist() == [1, 1, 0, 0]

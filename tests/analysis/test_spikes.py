import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import voltsieve
from voltsieve.analysis.rois import Rois
from voltsieve.analysis.segmentation import find_rois
from voltsieve.analysis.spike_scores import score_detection
from voltsieve.analysis.spikes import find_spikes
from voltsieve.analysis.traces import extract_traces
from voltsieve.simulation import simulate

FRAMES = 4000


def train(rng, count, heights=1.0, shape=(1.0, 0.4, 0.1)):
    frames = np.sort(rng.choice(np.arange(20, FRAMES - 20, 13), count, replace=False))
    impulses = np.zeros(FRAMES)
    impulses[frames] = heights
    return np.convolve(impulses, shape)[:FRAMES], frames


def subthreshold(rng, deviation):
    slow = ndimage.gaussian_filter1d(rng.normal(size=FRAMES), 12)
    return deviation * slow / slow.std()


def counts(found):
    return [len(cell.frames) for cell in found]


@given(st.integers(0, 10_000), st.sampled_from([1, -1]), st.sampled_from([1e-6, 1, 1e6]))
def test_clear_spikes_are_found_in_their_frames_in_any_units(seed, sign, unit):
    rng = np.random.default_rng(seed)
    spikes, frames = train(rng, 40, rng.uniform(12, 16, 40))
    traces = 500 + sign * np.array([spikes + subthreshold(rng, 2), subthreshold(rng, 2)]) + rng.normal(size=(2, FRAMES))
    active, silent = find_spikes(traces * unit)
    assert active.frames.tolist() == frames.tolist()
    assert active.polarity == silent.polarity == sign
    assert np.median(active.heights) == pytest.approx(14 * sign * unit, rel=0.15)
    assert not len(silent.frames)


def test_weak_spikes_are_found_about_as_well_as_the_best_threshold_would():
    rng = np.random.default_rng(0)
    spikes, frames = train(rng, 100, 4.5, shape=(1.0,))
    (found,) = find_spikes(500 + spikes[None] + rng.normal(size=FRAMES))
    assert score_detection([found.frames], [frames], 1)["spike_f1"] > 0.88


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng: rng.normal(size=FRAMES),
        lambda rng: rng.poisson(12, FRAMES),
        lambda rng: ndimage.gaussian_filter1d(rng.normal(size=FRAMES), 1.5),
        lambda rng: np.round(subthreshold(rng, 0.7)),
        lambda rng: (
            rng.normal(size=FRAMES) + 50 * (np.arange(FRAMES) % 1000 > 500) + 200 * np.exp(-np.arange(FRAMES) / 800)
        ),
        lambda rng: np.zeros(FRAMES),
        lambda rng: np.full(FRAMES, np.nan),
    ],
    ids=["white", "few photons", "smoothed", "rounded", "steps and bleaching", "constant", "missing"],
)
def test_noise_has_no_spikes(noise):
    rng = np.random.default_rng(1)
    assert counts(find_spikes(500.0 + np.array([noise(rng) for _ in range(20)]))) == [0] * 20


def test_noise_with_long_tails_rarely_passes_for_spikes():
    found = find_spikes(np.random.default_rng(1).laplace(500, 1, (100, FRAMES)))
    assert np.count_nonzero(counts(found)) <= 3


@given(st.integers(0, 10_000), st.sampled_from([1, 3, 10, 60]))
def test_a_denoiser_s_bumps_and_copies_are_not_spikes(seed, bumps):
    rng = np.random.default_rng(seed)
    spikes, frames = train(rng, 50, rng.uniform(18, 22, 50))
    traces = [
        spikes + subthreshold(rng, 1.5),
        train(rng, bumps, rng.exponential(0.8, bumps).clip(max=4))[0] + subthreshold(rng, 1.5),
        train(rng, bumps, rng.exponential(0.8, bumps).clip(max=4))[0],
        0.03 * spikes,
        0.02 * spikes * (rng.random(FRAMES) < 0.5),
        np.zeros(FRAMES),
    ]
    found = find_spikes((500 + np.array(traces)).astype(np.float32))
    assert found[0].frames.tolist() == frames.tolist()
    assert counts(found[1:]) == [0] * 5


def test_bumps_are_not_spikes_even_when_no_cell_spikes():
    rng = np.random.default_rng(2)
    traces = [500 + train(rng, n, rng.exponential(0.5, n))[0] + subthreshold(rng, 1.5) for n in (1, 3, 10, 30, 100)]
    assert counts(find_spikes(np.array(traces))) == [0] * 5


def test_a_touching_cell_s_large_copy_is_removed_and_its_own_spikes_stay():
    rng = np.random.default_rng(3)
    (loud, _), (own, frames) = train(rng, 60, 60.0), train(rng, 30, 15.0)
    traces = 500 + np.array([loud, 0.4 * loud, 0.3 * loud + np.roll(own, 6)]) + rng.normal(size=(3, FRAMES))
    found = find_spikes(traces, Rois.from_labels(np.array([[2, 1, 3]])))
    assert counts(found[:2]) == [60, 0]
    assert found[2].frames.tolist() == (frames + 6).tolist()


def test_synchronous_dim_lone_and_opposite_cells_keep_their_spikes():
    rng = np.random.default_rng(4)
    shared = train(rng, 40, 60.0)[0]
    traces = [shared, 0.7 * shared, train(rng, 30, 10.0)[0], train(rng, 1, 50.0)[0], train(rng, 25, -40.0)[0]]
    found = find_spikes(500 + np.array(traces) + rng.normal(size=(5, FRAMES)))
    assert counts(found) == [40, 40, 30, 1, 25]
    assert [cell.polarity for cell in found] == [1, 1, 1, 1, -1]


def test_two_real_spikes_are_not_taken_for_flashes_above_a_denoiser_s_bumps():
    rng = np.random.default_rng(9)
    spikes, frames = train(rng, 2, 20.0)
    bumps = train(rng, 40, rng.uniform(0.6, 0.8, 40))[0] - train(rng, 10, 0.5)[0]
    (found,) = find_spikes(500 + (spikes + np.roll(bumps, 6) + subthreshold(rng, 1.5))[None])
    assert found.frames.tolist() == frames.tolist()


def test_one_flash_does_not_hide_the_spikes():
    rng = np.random.default_rng(5)
    spikes, frames = train(rng, 40, 12.0)
    spikes[5] = 300
    (found,) = find_spikes(500 + spikes[None] + rng.normal(size=FRAMES))
    assert set(frames) <= set(found.frames)


@pytest.mark.parametrize("frames", [1, 2, 15, 16, 40])
def test_very_short_traces_have_no_spikes(frames):
    assert counts(find_spikes(np.random.default_rng(6).normal(500, 1, (3, frames)))) == [0] * 3


@pytest.mark.parametrize(("preset", "level"), [("optosynth", 2), ("widefield", 4), ("twophoton", 4)])
def test_simulated_cells_raw_and_denoised(preset, level):
    scene = simulate(preset, level=level, frames=2000, shape=(48, 64), cells=4, silent=0.25, seed=7)
    raw, rois = voltsieve.open(np.asarray(scene.noisy)), Rois.from_masks(scene.masks)
    for movie in (raw, voltsieve.denoise(raw)):
        found = find_spikes(extract_traces(movie, rois), rois)
        scores = score_detection([cell.frames for cell in found], scene.spikes, 2)
        assert scores["spikes_in_silent_cells"] == 0
        assert scores["spike_f1"] > 0.85
        assert found[0].polarity == scene.polarity


def test_a_real_heart_beats_six_times(real_data):
    movie = voltsieve.open(real_data / "movies" / "cardiac_voltage.tif")
    rois = find_rois(movie)
    found = find_spikes(extract_traces(movie, rois), rois)
    assert [(len(square.frames), square.polarity) for square in found] == [(6, -1)] * 16
    assert np.diff([square.frames for square in found]) == pytest.approx(150, abs=10)


def test_long_action_potentials_are_found_and_stimulus_steps_are_not():
    rng, phase = np.random.default_rng(8), np.arange(FRAMES) % 200
    beats = np.interp(phase, [50, 53, 100, 140], [0, 30, 20, 0])
    (found,) = find_spikes(500 - beats[None] + rng.normal(size=FRAMES))
    assert found.frames == pytest.approx(np.arange(53, FRAMES, 200), abs=4)
    assert counts(find_spikes(500 + 30.0 * (phase > 120)[None] + rng.normal(size=FRAMES))) == [0]


def test_a_few_rises_under_the_camera_s_noise_are_not_action_potentials():
    rises = 500 + np.interp(np.arange(FRAMES) % (FRAMES // 4), [50, 56, 100, 200], [0, 1, 0.8, 0])[None]
    assert counts(find_spikes(rises, camera_noise=np.array([0.1]))) == [4]
    assert counts(find_spikes(rises, camera_noise=np.array([1.0]))) == [0]


def test_a_neighbour_s_copy_is_told_among_many_cells():
    rng = np.random.default_rng(0)
    true = rng.random((40, 1500)) < 0.01
    traces = 500 + 60 * true + rng.normal(0, 1, true.shape)
    traces[21] = 500 + 20 * true[20] + rng.normal(0, 1, 1500)
    traces[35] = 500 + 7 * true[33] + rng.normal(0, 1, 1500)
    rois = Rois.from_labels(np.arange(1, 41).repeat(5)[None])
    assert [cell for cell, own in enumerate(find_spikes(traces, rois)) if not len(own.frames)] == [21, 35]


def test_a_faint_cell_with_many_spikes_is_found_beside_a_much_brighter_one():
    rng = np.random.default_rng(0)
    faint, frames = train(rng, 50, 1.5 + rng.exponential(1.4, 50).clip(max=4), shape=(1.0,))
    bright = train(rng, 10, 8.0, shape=(1.0,))[0]
    traces = 500 + np.array([bright, faint]) + [subthreshold(rng, 1.5), subthreshold(rng, 1.5)]
    found = find_spikes(traces, camera_noise=np.ones(2))[1].frames
    assert len(found) > 35
    assert np.isin(found, frames).all()

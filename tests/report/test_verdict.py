from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import voltsieve
from voltsieve.engine.executor import Executor
from voltsieve.report import survey
from voltsieve.report.evidence import gather_evidence
from voltsieve.report.verdict import judge
from voltsieve.simulation import simulate

SCENES = {
    "optosynth": ("optosynth", {"level": 2}),
    "widefield": ("widefield", {"level": 4}),
    "correlated noise": ("twophoton", {"level": 4, "line_bleed": 0.4, "row_noise": 30, "hot_pixels": 0.005}),
    "motion": ("widefield", {"level": 4, "motion": 1}),
    "waves": ("waves", {"level": 3}),
}
FAULTS = {
    "frozen": (lambda raw: np.broadcast_to(raw.mean(0), raw.shape), "Activity"),
    "blurred": (lambda raw: ndimage.uniform_filter1d(raw, 5, axis=0), "Timing"),
    "unchanged": (lambda raw: raw, "Noise"),
}


@cache
def scene(name):
    preset, options = SCENES[name]
    made = simulate(preset, frames=1024, shape=(40, 56), cells=3, silent=0, seed=5, **options)
    return np.asarray(made.noisy, np.float32), np.asarray(made.clean), made


def verdict(raw, denoised, **settings):
    return judge(gather_evidence(voltsieve.open(raw), voltsieve.open(denoised), Executor(**settings)))


def still(shape, seed=0):
    rng = np.random.default_rng(seed)
    clean = np.broadcast_to(rng.uniform(0.3, 60, shape[1:]), shape)
    return rng.poisson(clean).astype(np.float32), clean


@pytest.mark.parametrize("name", SCENES)
def test_the_truth_passes(name):
    result = verdict(*scene(name)[:2])
    assert result.outcome == "pass", result
    assert result["Spikes"].value == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("name", ["optosynth", "widefield", "waves"])
def test_the_default_method_passes(name):
    result = verdict(scene(name)[0], voltsieve.denoise(scene(name)[0]))
    assert result.outcome == "pass", result


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", SCENES)
def test_faults_fail(name, fault):
    spoil, check = FAULTS[fault]
    assert verdict(scene(name)[0], spoil(scene(name)[0]))[check].outcome == "fail"


@pytest.mark.parametrize("file", ["cardiac_voltage.tif", "twophoton_calcium.tif"])
def test_real_movies(real_data, file):
    raw = np.asarray(voltsieve.open(real_data / "movies" / file), np.float32)
    for spoil, check in FAULTS.values():
        assert verdict(raw, spoil(raw))[check].outcome == "fail"
    result = verdict(raw, voltsieve.denoise(raw))
    assert result.outcome == "pass", result


@pytest.mark.parametrize(("share", "outcome"), [(0.3, "fail"), (0.6, "caution"), (0.95, "pass")])
def test_flattened_spikes_are_named_and_measured(share, outcome):
    raw, clean, _ = scene("widefield")
    slow = ndimage.median_filter(clean, 11, axes=0)
    check = verdict(raw, slow + share * (clean - slow))["Spikes"]
    assert (check.outcome, "flattened" in check.finding) == (outcome, outcome != "pass")
    assert check.value == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda clean: ndimage.uniform_filter1d(clean, 3, axis=0),
        lambda clean: np.roll(clean, 1, axis=0),
        lambda clean: clean - clean.min(),
        lambda clean: np.where(np.arange(56) < 20, np.nan, clean),
    ],
    ids=["blurred without noise", "shifted", "other units", "holes"],
)
def test_subtler_faults_fail(spoil):
    raw, clean, _ = scene("optosynth")
    assert verdict(raw, spoil(clean)).outcome == "fail"


def test_one_erased_cell_fails():
    raw, clean, made = scene("widefield")
    result = verdict(raw, np.where(ndimage.binary_dilation(made.masks[0], iterations=3), clean.mean(0), clean))
    assert result.outcome == "fail"
    assert "erased" in result["Spikes"].finding


def test_one_erased_spike_and_invented_ones_are_reported():
    raw, clean = still((1024, 40, 56))
    lone = np.zeros(raw.shape)
    lone[700, 10:20, 20:30] = 12
    assert verdict(raw + lone, clean).outcome == "fail"
    assert verdict(raw + lone, clean + lone).outcome == "pass"
    assert verdict(raw, clean + lone)["Inventions"].outcome == "caution"
    lone[100:600:50] = lone[700]
    assert verdict(raw, clean + lone)["Inventions"].outcome == "fail"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("noise", ["photons", "rows", "interpolated", "cosmic rays"])
def test_a_constant_output_is_right_for_a_still_scene(noise, seed):
    raw, clean = still((1024, 40, 56), seed)
    rng = np.random.default_rng(seed)
    if noise == "rows":
        raw += rng.normal(0, 4, (1024, 40, 1))
    elif noise == "interpolated":
        raw = clean + ndimage.uniform_filter(raw - clean, (1, 2, 2))
    elif noise == "cosmic rays":
        raw.flat[rng.integers(raw.size, size=10)] += 2000
    result = verdict(raw, clean)
    assert result.outcome == "pass", result


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_missing_borders_constant_regions_and_units_change_nothing(unit):
    raw, clean = (movie * np.float32(unit) for movie in scene("widefield")[:2])
    for movie in (raw, clean):
        movie[:, :3], movie[:, :, -9:] = np.nan, 0
        movie[::7, 3] = np.nan
    assert verdict(raw, clean).outcome == "pass"
    assert verdict(raw, FAULTS["frozen"][0](raw))["Spikes"].outcome == "fail"


def test_a_movie_too_short_to_check_never_passes():
    assert verdict(*still((20, 40, 56))).outcome == "caution"


def test_a_long_movie_is_sampled_and_a_small_budget_is_enough(monkeypatch):
    monkeypatch.setattr(survey, "MOST_SAMPLES", 1)
    raw, clean, _ = scene("optosynth")
    assert len(gather_evidence(voltsieve.open(raw), voltsieve.open(clean)).survey.sample) == 512
    assert verdict(raw, clean, memory="16MB").outcome == "pass"
    assert verdict(raw, FAULTS["frozen"][0](raw), memory="16MB").outcome == "fail"

import json
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from voltsieve.cli import build_app
from voltsieve.errors import VoltsieveError
from voltsieve.simulation import PRESETS, simulate
from voltsieve.simulation.chance import EXPANSION_FROM, poisson, poisson_from_normal, poisson_from_uniform
from voltsieve.simulation.indicator import fluorescence

FLAWS = {"motion": 1, "row_noise": 5, "line_bleed": 0.3, "hot_pixels": 0.01, "read_noise_spread": 0.5}
QUANTILES = (np.arange(400_000) + 0.5) / 400_000


def small(preset="optosynth", **options):
    return simulate(preset, **{"frames": 300, "shape": (32, 32)} | options)


def noise(simulation):
    return simulation.noisy[:] - simulation.clean[:]


@pytest.fixture(scope="module")
def flawed():
    simulation = small("widefield", **FLAWS)
    return simulation, simulation.noisy[:], simulation.clean[:]


@pytest.mark.parametrize("mean", [EXPANSION_FROM, 12.5, 27.3, 500])
def test_expansion_follows_the_poisson_law(mean):
    counts = poisson_from_normal(np.full(QUANTILES.size, mean, "f4"), stats.norm.ppf(QUANTILES).astype("f4"))
    shares = np.bincount(counts.astype(int)) / counts.size
    assert np.abs(shares - stats.poisson.pmf(np.arange(len(shares)), mean)).sum() / 2 < 2e-4


@given(st.floats(1e-3, EXPANSION_FROM))
def test_small_counts_are_exact(mean):
    quantiles = np.r_[QUANTILES[::1000], 1 - 1e-9]
    assert np.array_equal(poisson_from_uniform(np.full(401, mean), quantiles), stats.poisson.ppf(quantiles, mean))


@pytest.mark.parametrize("means", [(0, 3, 40), (3, 40, 900)])
def test_dim_and_bright_pixels_mix(means):
    counts = poisson(np.random.default_rng(0), np.tile(np.float32(means), (50_000, 1))).astype(float)
    assert counts.mean(axis=0) == pytest.approx(means, rel=0.01)
    assert counts.var(axis=0) == pytest.approx(means, rel=0.03)


@pytest.mark.parametrize("preset", PRESETS)
def test_spikes_are_where_the_movie_peaks(preset):
    simulation = small(preset, cells=1, frames=600)
    trace = simulation.polarity * simulation.clean[:][:, simulation.masks[0]].mean(axis=1)
    assert len(simulation.spikes[0])
    for frame in simulation.spikes[0]:
        assert trace[frame] == trace[max(frame - 2, 0) : frame + 3].max()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("frames", "shape"), [(300, (32, 32)), (10, (8, 8))])
def test_silent_cells_touch_spiking_ones(preset, frames, shape):
    simulation = small(preset, frames=frames, shape=shape, seed=1)
    spiking = np.array([len(spikes) > 0 for spikes in simulation.spikes])
    assert spiking.tolist() == [True, True, False]
    assert simulation.voltages.shape == (3, frames)
    assert (ndimage.binary_dilation(simulation.masks[2]) & simulation.masks[:2]).any()
    assert simulation.voltages[2].max() < -55


@given(start=st.integers(0, 299), length=st.integers(1, 100))
def test_any_range_is_the_same(flawed, start, length):
    simulation, noisy, clean = flawed
    key = np.s_[start : start + length, 3:20, 5:]
    assert np.array_equal(simulation.noisy[key], noisy[key])
    assert np.array_equal(simulation.clean[key], clean[key])


def test_the_seed_decides(flawed):
    assert np.array_equal(small("widefield", **FLAWS).noisy[:], flawed[1])
    assert not np.array_equal(small("widefield", seed=1, **FLAWS).noisy[:], flawed[1])


def test_clean_is_the_expectation_despite_flaws(flawed):
    residual = flawed[1] - flawed[2]
    scores = residual.mean(axis=0) / residual.std(axis=0) * np.sqrt(len(residual))
    assert abs(scores.mean()) < 0.15
    assert scores.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("level", [1, 4])
def test_optosynth_camera_and_curve(level):
    simulation = small(level=level)
    assert np.mean(noise(simulation) ** 2 / (2.2 * (simulation.clean[:] - 500) + 100)) == pytest.approx(1, abs=0.01)
    curve = fluorescence(np.array([-100.0, -70, 30, 50]), simulation.settings)
    assert curve == pytest.approx([0.4, 0.5, 0.913, 1], abs=2e-4)


def test_motion_moves_the_sample_and_not_the_noise():
    still, moving = small("widefield"), small("widefield", motion=2)
    assert np.sqrt((moving.shifts**2).sum(axis=1).mean()) == pytest.approx(2, rel=1e-4)
    for frame in (0, 100, 200):
        expected = ndimage.shift(still.clean[frame], moving.shifts[frame], mode="nearest")
        assert np.abs(moving.clean[frame] - expected)[7:-7, 7:-7].max() < 0.02 * np.ptp(expected)
    residual = noise(moving)
    assert abs(np.mean(residual[..., 1:] * residual[..., :-1]) / residual.var()) < 0.01


def test_line_bleed_row_noise_and_hot_pixels():
    bled = noise(small(line_bleed=0.4))
    assert np.mean(bled[..., 9:] * bled[..., 8:-1]) / bled[..., 8:].var() == pytest.approx(0.4, abs=0.03)
    rows = noise(small(row_noise=20))
    assert np.mean(rows[..., 1:] * rows[..., :-1]) == pytest.approx(400, rel=0.07)
    assert np.count_nonzero(small(hot_pixels=1 / 64).clean[0] - small().clean[0]) == 16


def test_bleaching_and_calcium():
    assert (small(bleaching=0.3).clean[-1] - 500) / (small().clean[-1] - 500) == pytest.approx(0.7, abs=1e-4)
    simulation = small("twophoton", cells=1, indicator="calcium", rate=30, spike_rate=0.01, bleaching=0)
    trace, (peak,) = simulation.clean[:][:, simulation.masks[0]].mean(axis=1), simulation.spikes[0]
    assert trace.argmax() == peak
    assert (trace[peak + 15] - trace[0]) / (trace[peak + 3] - trace[0]) == pytest.approx(np.exp(-1), abs=0.05)


def test_command_writes_the_folder_and_spares_other_files(tmp_path):
    folder = tmp_path / "out"
    command = ["simulate", str(folder), "--frames", "300", "--shape", "32", "32", "--polarity", "-1"]
    build_app()(command)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(VoltsieveError, match="--overwrite"):
        build_app()(command)
    with pytest.raises(VoltsieveError, match="motion"):
        build_app()([*command, "--motion", "100"])
    build_app()([*command, "--overwrite", "--seed", "2"])
    simulation = small(polarity=-1, seed=2)
    assert (folder / "notes.txt").read_text() == "mine"
    assert np.array_equal(tifffile.imread(folder / "noisy.tif"), simulation.noisy[:])
    assert np.array_equal(np.load(folder / "masks.npy"), simulation.masks)
    rows = np.loadtxt(folder / "spikes.csv", delimiter=",", skiprows=1)
    assert np.array_equal(rows[rows[:, 0] == 1, 1], simulation.spikes[1])
    truth = json.loads((folder / "truth.json").read_text())
    assert (truth["format_version"], truth["rate"], truth["polarity"]) == (1, 500, -1)
    assert np.array_equal(simulate(**truth["settings"]).noisy[5], simulation.noisy[5])


def test_an_interrupted_save_leaves_nothing(flawed, tmp_path):
    def interrupt(label, done, total):
        if label.startswith("Clean"):
            raise KeyboardInterrupt

    for folder in (tmp_path, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt):
            flawed[0].save(folder, progress=interrupt)
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"moton": 1}, "mean 'motion'"), ({"preset": "wave"}, "mean 'waves'"), ({"frames": 10**9}, "at most")],
)
def test_refusals(options, message):
    with pytest.raises(VoltsieveError, match=message):
        small(**options)


def test_the_command_loads_without_scipy():
    code = "import sys, voltsieve.cli.simulate; sys.exit('scipy' in sys.modules or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

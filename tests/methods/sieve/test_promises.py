"""What `sieve` keeps, what it never invents, and the faults of real recordings that it copes with."""

import numpy as np
import pytest
from scipy import ndimage, signal

import voltsieve
from voltsieve.simulation import simulate


def denoise(noisy, **how):
    return np.asarray(voltsieve.denoise(voltsieve.open(noisy, **how)))


def assert_spikes_kept(scene, denoised, clean, regions, spikes, least=0.85):
    for region, frames in zip(regions, spikes, strict=True):
        assert (
            least < scene.heights(denoised, region, frames).mean() / scene.heights(clean, region, frames).mean() < 1.15
        )


@pytest.mark.parametrize("polarity", [1, -1])
def test_spikes_keep_their_height_and_frame(stage, polarity):
    scene = stage()
    regions, spikes = scene.three_cells(height=8 * polarity)
    noisy, clean = scene.expose()
    denoised = denoise(noisy)
    assert scene.gain(noisy, denoised, clean) > 30
    assert_spikes_kept(scene, denoised, clean, regions, spikes, least=0.9)
    for region, frames in zip(regions, spikes, strict=True):
        highest = np.argsort(-polarity * scene.heights(denoised, region, slice(None)))[: len(frames)]
        assert sorted(highest) == list(frames)


@pytest.mark.parametrize("surroundings", ["still", "active", "bleaching"])
@pytest.mark.parametrize(("length", "sign"), [(1, 1), (1, -1), (3, 1)])
def test_a_lone_event_survives(stage, surroundings, length, sign):
    scene = stage(frames=2000, side=96, seed=length + sign)
    if surroundings != "still":
        scene.three_cells()
    y, x = np.indices((96, 96))
    regions = [
        scene.disc(75, 15, 4),
        scene.disc(80, 45, 9.7),
        scene.disc(75, 80, 8) & ~scene.disc(75, 80, 4),
        (abs(y - 10) < 3) & (abs(x - 78) < 13),
        (abs(y - 45) < 6) & (abs(x - 80) < 6),
        scene.disc(24, 24, 6),
        scene.disc(95, 95, 9),
    ]
    frames = 200 + 250 * np.arange(len(regions))
    if surroundings == "bleaching":
        scene.light *= np.exp(-np.arange(2000) / 15000)[:, None, None]
    noisy, _ = scene.expose()
    for region, frame in zip(regions, frames, strict=True):
        # Exactly 8 deviations in the raw movie, the least that is promised.
        for at in range(frame, frame + length):
            noisy[at][region] += 8 * sign * scene.noise_of(region) - scene.heights(noisy, region, at)
    denoised = denoise(noisy)
    kept = [scene.heights(denoised, r, at) / scene.heights(noisy, r, at) for r, at in zip(regions, frames, strict=True)]
    assert min(kept) > 0.8


def test_events_that_overlap_active_cells_survive(stage):
    scene = stage(frames=2000)
    places = [(y, x) for y in (14, 32, 50) for x in (14, 32, 50)]
    for place in places:
        scene.spiking(scene.disc(*place, 6), 5)
    noisy, _ = scene.expose()
    regions = [scene.disc(y + down, x + right, 6) for y, x in places for down, right in ((4, 0), (-2, 3))]
    events = list(zip(regions, range(102, 2000, 108), strict=False))
    for region, at in events:
        noisy[at][region] += 10 * scene.noise_of(region) - scene.heights(noisy, region, at)
    denoised = denoise(noisy)
    kept = [scene.heights(denoised, *event) / scene.heights(noisy, *event) for event in events]
    assert np.mean(np.array(kept) > 0.8) > 0.9


def test_a_lone_event_survives_ten_thousand_quiet_frames(stage):
    scene = stage(frames=10_000, side=32)
    region = scene.disc(15, 17, 5)
    scene.add(region, 10.0 * (np.arange(10_000) == 7777), brighter=0.5)
    noisy, _ = scene.expose()
    assert scene.heights(denoise(noisy), region, 7777) > 0.8 * scene.heights(noisy, region, 7777)


@pytest.mark.parametrize("photons", [0.1, 1, 40, 2000])
def test_a_still_scene_stays_still(stage, photons):
    scene = stage(photons=photons, seed=3)
    for place in ((18, 16), (44, 24), (28, 46)):
        scene.add(scene.disc(*place, 6), brighter=2)
    noisy, clean = scene.expose(read_noise=min(3, 2 * photons))
    denoised = denoise(noisy)
    regions = (denoised - denoised.mean(0)).reshape(-1, 8, 8, 8, 8).mean((2, 4))
    assert np.abs(regions).max() < (noisy - clean).std() / 8


@pytest.mark.parametrize("height", [6, 30])
def test_a_silent_cell_inherits_nothing_from_a_touching_neighbour(stage, height):
    scene = stage()
    active, silent = scene.disc(30, 24, 6), scene.disc(30, 36, 6) & ~scene.disc(30, 24, 6)
    spikes = scene.spiking(active, height, count=50)
    scene.add(silent, brighter=0.6)
    denoised = denoise(scene.expose()[0])
    assert abs(scene.heights(denoised, silent, spikes).mean()) < 0.05 * scene.heights(denoised, active, spikes).mean()


def test_a_cell_with_only_slow_signal_gets_no_spikes(stage):
    scene = stage(frames=3000)
    scene.spiking(scene.disc(18, 16, 6), 8)
    region = scene.disc(40, 44, 7)
    scene.add(region, np.sin(np.arange(3000) / 40), brighter=0.6)
    denoised = denoise(scene.expose()[0])
    assert np.abs(scene.heights(denoised, region, slice(None))).max() < 2 * scene.noise_of(region)


@pytest.mark.parametrize("kind", ["broad", "lines"])
def test_subthreshold_signal_keeps_its_gain_and_phase(stage, kind):
    scene, time = stage(frames=4000, side=48), np.arange(4000)
    region = scene.disc(20, 26, 7)
    if kind == "broad":
        wanted = signal.lfilter([2], [1, -0.9], scene.rng.standard_normal(4000))
    else:
        wanted = sum(0.7 * np.sin(pace * time) for pace in (0.05, 0.4, 1.1, 2.3))
    scene.add(region, wanted, brighter=0.6)
    noisy, clean = scene.expose()
    raw, true, got = (movie[:, region].mean(1, dtype=float) for movie in (noisy, clean, denoise(noisy)))
    power, noise = signal.welch(true, nperseg=256)[1], signal.welch(raw - true, nperseg=256)[1].mean()
    strong = power > 10 * noise
    # Measured against the raw trace's own content, since noise alone moves that by a tenth.
    response = (signal.csd(true, got, nperseg=256)[1] / signal.csd(true, raw, nperseg=256)[1])[strong]
    assert strong.sum() >= 4
    assert np.abs(np.abs(response) - 1).max() < 0.1
    assert np.abs(np.angle(response)).max() < 0.08


def smeared(scene, movie, noise):
    return (ndimage.convolve1d(part, [0.5, 0.3, 0.2], axis=2) for part in (movie, noise))


def registered(scene, movie, noise):
    shifts = scene.rng.uniform(-0.5, 0.5, (len(noise), 2))
    return movie, np.stack([ndimage.shift(n, s, order=1, mode="nearest") for n, s in zip(noise, shifts, strict=True)])


NOISES = {
    "along lines": smeared,
    "by registration": registered,
    "faint rows": lambda s, movie, noise: (movie, noise + 3 * s.rng.standard_normal((s.frames, s.side, 1))),
    "strong rows": lambda s, movie, noise: (movie, noise + 13 * s.rng.standard_normal((s.frames, s.side, 1))),
    "columns": lambda s, movie, noise: (movie, noise + 8 * s.rng.standard_normal((s.frames, 1, s.side))),
    "each pixel its own": lambda s, movie, noise: (movie, noise * np.exp(0.5 * s.rng.standard_normal(movie.shape[1:]))),
}


@pytest.mark.parametrize("kind", NOISES)
def test_structured_noise_is_removed(stage, kind):
    scene = stage()
    regions, spikes = scene.three_cells()
    noisy, clean = scene.expose()
    clean, noise = NOISES[kind](scene, clean, noisy - clean)
    denoised = denoise(clean + noise)
    assert scene.gain(clean + noise, denoised, clean) > 27
    assert_spikes_kept(scene, denoised, clean, regions, spikes)


def test_stripes_of_the_sample_outlast_row_noise(stage):
    scene = stage()
    scene.light *= 1 + 0.2 * scene.rng.standard_normal((64, 1))
    noisy, clean = scene.expose()
    noisy += 4 * scene.rng.standard_normal((1500, 64, 1))
    assert scene.gain(noisy, denoise(noisy), clean) > 28


LIGHTS = {
    "bleaching": lambda time: np.exp(-time / 2500),
    "step": lambda time: np.where(time < 700, 1, 3),
    "shutter": lambda time: (time >= 200) & (abs(time - 902) > 2),
}


@pytest.mark.parametrize("kind", LIGHTS)
def test_changes_of_light_are_followed(stage, kind):
    scene = stage()
    regions, spikes = scene.three_cells()
    scene.light *= LIGHTS[kind](np.arange(1500))[:, None, None]
    noisy, clean = scene.expose()
    denoised = denoise(noisy)
    assert scene.gain(noisy, denoised, clean) > 26
    assert np.abs((denoised - clean).mean((1, 2))).max() < 1.5
    lit = [frames[(frames > 220) & (abs(frames - 902) > 15) & (abs(frames - 700) > 15)] for frames in spikes]
    assert_spikes_kept(scene, denoised, clean, regions, lit, least=0.8)


def wander(scene, rms, frames):
    shifts = ndimage.gaussian_filter1d(scene.rng.standard_normal((scene.frames, 2)), frames, axis=0)
    return shifts * rms / shifts.std()


MOTIONS = {
    "tiny": (lambda s: wander(s, 0.05, 10), 27),
    "sub-pixel": (lambda s: wander(s, 0.3, 10), 26),
    "large": (lambda s: wander(s, 3, 20), 22),
    "jitter": (lambda s: wander(s, 2, 0.01), 22),
    "drift": (lambda s: np.linspace([0, 0], [8, 4], s.frames), 24),
    "jump": (lambda s: (np.arange(s.frames) > 500)[:, None] * [5.3, -2], 26),
}


@pytest.mark.parametrize("kind", MOTIONS)
def test_motion_is_followed(stage, kind):
    scene, (shifts, least_gain) = stage(frames=1000), MOTIONS[kind]
    regions, spikes = scene.three_cells(height=12)
    scene.move(shifts(scene))
    noisy, clean = scene.expose()
    denoised = denoise(noisy)
    assert scene.gain(noisy, denoised, clean) > least_gain
    assert_spikes_kept(scene, denoised, clean, regions, spikes)


def test_cells_near_the_edge_keep_their_spikes_under_motion_and_a_restless_background(stage):
    simulation = simulate("widefield", frames=3000, shape=(96, 128), motion=2, seed=1)
    movies = np.asarray(voltsieve.denoise(simulation.noisy)), np.asarray(simulation.clean)
    cells = [(mask, spikes) for mask, spikes in zip(simulation.masks, simulation.spikes, strict=True) if len(spikes)]
    got, true = (np.array([stage.heights(movie, *cell).mean() for cell in cells]) for movie in movies)
    assert np.mean(got / true) > 0.65
    assert min(got / true) > 0.35


def test_the_cameras_own_marks_stay_put_while_the_sample_moves(stage):
    scene = stage(frames=600)
    scene.three_cells()
    scene.move(np.sin(np.arange(600) / 20)[:, None] * [2, 1])
    noisy, clean = scene.expose()
    for movie in (noisy, clean):
        movie[:, :3], movie[:, :, -2:] = 0, np.nan
        movie[:, 30, 30] += 900
    noisy[100:110, 50:] = np.nan
    denoised = denoise(noisy)
    assert np.array_equal(np.isnan(denoised), np.isnan(noisy))
    assert not denoised[:, :3, :-2].any()
    assert denoised[:, 30, 30].mean() == pytest.approx(clean[:, 30, 30].mean(), abs=3)
    assert scene.gain(noisy, denoised, clean) > 22


@pytest.mark.parametrize(("depth", "least_gain"), [(0.3, 14), (1.0, 9)])
def test_travelling_waves_are_denoised_less_and_not_distorted(stage, depth, least_gain):
    scene, (y, x), time = stage(frames=800, side=48), np.indices((48, 48)) - 24, np.arange(800)[:, None, None]
    for start in range(25, 800, 50):
        angle = scene.rng.uniform(0, 7)
        scene.light *= 1 + depth * np.exp(-(((time - start - (y * np.cos(angle) + x * np.sin(angle)) / 2) / 2) ** 2))
    noisy, clean = scene.expose()
    denoised = denoise(noisy)
    wave, got = clean - clean.mean(0), denoised - denoised.mean(0)
    assert scene.gain(noisy, denoised, clean) > least_gain
    assert (wave * got).sum() / (wave * wave).sum() == pytest.approx(1, abs=0.08)


def test_nothing_is_smoothed_across_trials(stage):
    scene = stage(frames=1200, side=48)
    region, ramps = scene.disc(24, 24, 8), np.arange(1200) % 200 / 150.0
    scene.add(region, ramps, brighter=0.6)
    noisy, clean = scene.expose()

    def step(movie):
        trace = movie[:, region].mean(1)
        return (trace[199:-1:200] - trace[200::200]).mean()

    assert step(denoise(noisy)) < 0.5 * step(clean)
    assert step(denoise(noisy, trials=200)) > 0.7 * step(clean)


def test_trials_of_any_length_work(stage):
    scene = stage(frames=200, side=32)
    scene.spiking(scene.disc(16, 16, 6), 10, count=8)
    scene.move(np.sin(np.arange(200) / 9)[:, None] * [1, 1])
    noisy, clean = scene.expose()
    assert scene.gain(noisy, denoise(noisy, trials=[1, 3, 10, 199]), clean) > 14


def test_cells_of_a_few_pixels_keep_their_spikes(stage):
    scene = stage(side=48)
    regions = [scene.disc(y, x, 1.2) for y, x in ((8, 8), (23, 12), (15, 36), (40, 31))]
    spikes = [scene.spiking(region, 9) for region in regions]
    noisy, clean = scene.expose()
    assert_spikes_kept(scene, denoise(noisy), clean, regions, spikes, least=0.8)


def test_a_real_heart_keeps_its_beats(real_data):
    raw = np.asarray(voltsieve.open(real_data / "movies" / "cardiac_voltage.tif")).astype(float)
    denoised = denoise(raw)
    assert np.diff(denoised, axis=0).std() <= 0.3 * np.diff(raw, axis=0).std()
    assert np.abs((denoised - raw).mean(0)).max() < 20
    before, after = (movie[:, 12:20, 12:20].mean((1, 2)) for movie in (raw, denoised))
    troughs = signal.find_peaks(-before, prominence=500)[0]
    depths = [
        [trace[at - 40 : at - 20].mean() - trace[at - 1 : at + 2].mean() for at in troughs] for trace in (before, after)
    ]
    assert len(troughs) == 6
    assert depths[1] == pytest.approx(depths[0], rel=0.05)


def test_real_two_photon_noise_is_removed_with_its_correlation(real_data):
    raw = np.asarray(voltsieve.open(real_data / "movies" / "twophoton_calcium.tif")).astype(float)
    denoised = denoise(raw)
    removed = raw - denoised
    assert np.abs(removed.mean(0)).max() < 40
    assert np.diff(denoised, axis=0).std() < 0.25 * np.diff(raw, axis=0).std()
    assert np.corrcoef(removed[:, :, 1:].ravel(), removed[:, :, :-1].ravel())[0, 1] == pytest.approx(0.56, abs=0.04)
    assert abs(np.corrcoef(removed[1:].ravel(), removed[:-1].ravel())[0, 1]) < 0.02

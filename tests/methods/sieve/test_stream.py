import numpy as np
import pytest

import voltsieve


def run(stream, frames, step):
    """Everything that the stream returns, and the most that it was ever behind."""
    parts, behind = [], 0
    for at in range(0, len(frames), step):
        parts.append(stream.push(frames[at] if step == 1 else frames[at : at + step]))
        behind = max(behind, min(at + step, len(frames)) - sum(map(len, parts)))
    return np.concatenate([*parts, stream.flush()]), behind


@pytest.mark.parametrize("step", [1, 7, 250])
def test_a_stream_is_nearly_as_good_as_the_offline_result(stage, step):
    scene = stage(frames=3600)
    regions, spikes = scene.three_cells()
    noisy, clean = scene.expose()
    live, behind = run(voltsieve.Stream(noisy[:3000]), noisy[3000:], step)
    offline = voltsieve.denoise(noisy)[3000:]
    assert (live.shape, live.dtype, behind <= 10) == ((600, 64, 64), np.float32, True)
    assert scene.gain(noisy[3000:], live, clean[3000:]) > scene.gain(noisy[3000:], offline, clean[3000:]) - 2
    for region, frames in zip(regions, spikes, strict=True):
        assert (scene.heights(live, region, frames[frames >= 3000] - 3000) > 4 * scene.noise_of(region)).all()


def test_a_stream_follows_what_its_first_frames_lacked(stage):
    scene, time = stage(frames=2400), np.arange(2400)
    newcomer, patch = scene.disc(20, 20, 6), scene.disc(44, 44, 12)
    scene.add(newcomer, 10.0 * (time == 1200))
    scene.add(patch, np.clip((time - 1000) / 200, 0, 4))
    noisy, clean = scene.expose()
    noisy[1500, :5] = np.nan
    live, _ = run(voltsieve.Stream(noisy[:1000]), noisy[1000:], 20)
    assert scene.heights(live, newcomer, 200) > 0.8 * scene.heights(noisy, newcomer, 1200)
    assert abs((live[-50:] - clean[-50:])[:, patch].mean()) < 1.2 * scene.noise_of(patch)
    assert np.array_equal(np.isnan(live), np.isnan(noisy[1000:]))


def test_a_stream_follows_motion_over_several_tiles(stage):
    scene = stage(frames=800, side=150)
    scene.spiking(scene.disc(75, 75, 7), 10)
    scene.move(np.sin(np.arange(800) / 15)[:, None] * [2, 1])
    noisy, clean = scene.expose()
    live, _ = run(voltsieve.Stream(noisy[:600]), noisy[600:], 25)
    assert scene.gain(noisy[600:], live, clean[600:]) > 22


def test_a_stream_refuses_too_few_frames_and_the_wrong_size(stage):
    noisy, _ = stage(frames=520, side=16).expose()
    with pytest.raises(voltsieve.VoltsieveError, match="512 frames or more"):
        voltsieve.Stream(noisy[:100])
    stream = voltsieve.Stream(noisy)
    with pytest.raises(voltsieve.VoltsieveError, match=r"\(16, 16\)"):
        stream.push(np.zeros((8, 8)))
    assert len(stream.flush()) == 0
    assert len(stream.push(noisy[:3])) + len(stream.flush()) == 3


def test_a_stream_finds_a_cell_that_starts_to_spike_later(stage):
    scene = stage(frames=4400, side=48)
    scene.spiking(scene.disc(12, 12, 6), 8, count=60)
    late, spikes = scene.disc(32, 30, 7), np.arange(1030, 4380, 45)
    scene.add(late, 5.0 * np.isin(np.arange(4400), spikes), brighter=0.6)
    noisy, clean = scene.expose()
    live, _ = run(voltsieve.Stream(noisy[:1000]), noisy[1000:], 30)
    later = spikes[spikes > 3400]
    assert scene.heights(live, late, later - 1000).mean() > 0.6 * scene.heights(clean, late, later).mean()


def test_a_stream_shows_a_corner_that_its_first_frames_never_did(stage):
    scene, time = stage(frames=1100), np.arange(1100)
    scene.three_cells()
    # First down, then right, and only in the stream both at once.
    scene.move(3.0 * np.column_stack([(abs(time - 200) < 80) | (time > 950), (abs(time - 500) < 80) | (time > 950)]))
    noisy, clean = scene.expose()
    live, _ = run(voltsieve.Stream(noisy[:900]), noisy[900:], 20)
    assert np.abs(live - clean[900:]).max() < 6 * (noisy - clean).std()

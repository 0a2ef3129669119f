"""How `sieve` arrives at one good footprint for each cell."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import voltsieve
from voltsieve.methods.sieve.basis import unmixing_for_denoising
from voltsieve.methods.sieve.cells import hidden_cells
from voltsieve.methods.sieve.joining import join_parts
from voltsieve.methods.sieve.overlaps import untangle
from voltsieve.methods.sieve.tile import standardise


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def discs(scene, *places):
    return torch.tensor(np.array([scene.disc(y, x, 6) for y, x in places])).float()


def test_a_strong_pattern_in_every_image_is_gathered_into_one(stage):
    cells = discs(stage(frames=1), *((y, x) for y in (10, 32, 54) for x in (10, 32, 54)))
    pure = torch.cat([3 * cells, 1000 * (1 + cells.sum(0, keepdim=True))])
    mixing = torch.linalg.qr(torch.randn(10, 10))[0]
    unmixing = unmixing_for_denoising(torch.tensordot(mixing, pure, 1) + torch.randn_like(pure))
    assert ((unmixing @ mixing)[:, -1].abs() > 0.01).sum() == 1


@pytest.mark.parametrize("shared", [True, False])
def test_touching_parts_are_joined_only_if_they_share_their_spikes(stage, shared):
    disc, upper = discs(stage(frames=1), (30, 30))[0], torch.arange(64)[:, None] < 30
    halves = F.normalize(torch.stack([disc * upper, disc * ~upper]).flatten(1)).view(2, 64, 64)
    spikes = 4.0 * (torch.rand(2, 3000) < 0.01)
    stimulus = 3.0 * (torch.arange(3000) % 1000 < 500)
    mixes = join_parts(halves, spikes[[0, 0] if shared else [0, 1]] + stimulus + torch.randn(2, 3000), 1)
    if shared:
        np.testing.assert_allclose(mixes[0] * mixes[0, 0].sign(), 0.5**0.5, atol=0.1)
    else:
        assert mixes is None


def test_a_cell_that_only_the_mean_image_shows_gets_a_footprint(stage):
    known, faint = discs(stage(frames=1), (16, 16), (44, 40))
    found = hidden_cells(5 * known[None], known[None][:0], 100 + 20 * known + 15 * faint, faint=True)
    assert len(found) == 1
    assert F.cosine_similarity(found.flatten(), faint.flatten(), 0) > 0.95


def test_a_pixel_seen_only_in_bright_frames_has_the_same_mean_as_its_neighbours():
    frames = torch.linspace(120, 80, 400)[:, None, None] + torch.randn(400, 64, 64)
    frames[100:, :3] = torch.nan
    mean = standardise(frames, []).mean
    # Its own frames average 115.
    assert float(mean[:3].mean()) == pytest.approx(100, abs=1)


def test_each_spike_keeps_its_own_shape(stage):
    scene = stage(frames=3000)
    whole, core = scene.disc(32, 32, 9), scene.disc(32, 32, 5)
    spikes = scene.spiking(whole, 12, count=40)
    # Too little power to show in a whole trace of the core against the rim.
    sharper = np.zeros(scene.frames)
    sharper[spikes] = scene.rng.choice([-1.8, 1.8], len(spikes))
    scene.add(core, sharper)
    noisy, clean = scene.expose()
    got, true = (
        scene.heights(movie, core, spikes) - scene.heights(movie, whole & ~core, spikes)
        for movie in (voltsieve.denoise(noisy), clean)
    )
    assert np.polyfit(true, got, 1)[0] > 0.2


def test_overlapping_cells_are_told_apart_by_their_spikes(stage):
    cells = F.normalize(discs(stage(frames=1), (30, 30), (30, 34)).flatten(1))
    signals = 7.0 * (torch.rand(2, 3000) < 0.01)
    # The sum and the difference span the same signal, and neither is a cell.
    footprints = F.normalize(torch.stack([cells[0] + cells[1], cells[0] - cells[1]]))
    noisy = footprints @ cells.T @ signals + torch.randn(2, 3000)
    mixes, groups = untangle(footprints, noisy, torch.tensor([True, True]))
    assert groups == [[0, 1]]
    assert (F.normalize(mixes @ footprints) @ cells.T).amax(0).min() > 0.99
    assert untangle(cells, torch.linalg.inv(mixes).T @ noisy, torch.tensor([True, True]))[1] == []


def test_overlapping_cells_keep_their_own_spikes(stage):
    scene = stage(frames=3000)
    regions = [scene.disc(30, 29, 7), scene.disc(32, 34, 7)]
    spikes = [scene.spiking(region, 7, count=40) for region in regions]
    noisy, clean = scene.expose()
    denoised = np.asarray(voltsieve.denoise(noisy))
    for own, other, frames in zip(regions, regions[::-1], spikes, strict=True):
        height = scene.heights(clean, own & ~other, frames).mean()
        assert scene.heights(denoised, own & ~other, frames).mean() > 0.85 * height
        assert abs(scene.heights(denoised - clean, other & ~own, frames).mean()) < 0.1 * height


def test_cells_that_share_one_footprint_get_one_each(stage):
    cells = discs(stage(frames=1), *((y, x) for y in (12, 50) for x in (10, 32, 54)))
    together, nothing = 4 * cells.sum(0, keepdim=True), torch.zeros(64, 64)
    found = hidden_cells(together, together[:0], nothing, faint=True)
    assert (F.normalize(found.flatten(1)) @ F.normalize(cells.flatten(1)).T).amax(0).min() > 0.9

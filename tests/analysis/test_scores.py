import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import voltsieve
from voltsieve.analysis import excerpt
from voltsieve.analysis.pixel_scores import score_pixels
from voltsieve.analysis.rois import Rois
from voltsieve.analysis.spike_scores import match_spikes, score_detection, score_traces
from voltsieve.cli import main
from voltsieve.engine.executor import Executor
from voltsieve.simulation import simulate


def pixels(denoised, raw, clean):
    return score_pixels(*map(voltsieve.open, (denoised, raw, clean)), Executor())


def movies(seed, shape=(30, 12, 17)):
    rng = np.random.default_rng(seed)
    clean = rng.uniform(400, 900, shape[1:]) + rng.normal(0, 5, shape)
    return clean + rng.normal(0, 3, shape), np.round(clean + rng.normal(0, 30, shape)).astype(np.uint16), clean


@given(st.integers(0, 1000))
def test_pixel_scores_match_scikit_image_and_numpy(seed):
    denoised, raw, clean = movies(seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(excerpt, "PIECE_PIXELS", 1)
        scores = pixels(denoised, raw, clean)
    noisy = raw.astype(float)
    for name, movie in (("denoised", denoised), ("raw", noisy), ("frozen", noisy.mean(0) + 0 * clean)):
        psnr, before = (
            np.array([peak_signal_noise_ratio(*pair, data_range=65535) for pair in zip(clean, one, strict=True)])
            for one in (movie, noisy)
        )
        similar = [structural_similarity(*pair, data_range=np.ptp(noisy)) for pair in zip(movie, noisy, strict=True)]
        assert scores[name]["psnr_gain_mean"] == pytest.approx(np.mean(psnr - before))
        assert scores[name]["ssim_to_raw"] == pytest.approx(np.mean(similar))
    ratio = (denoised.mean(0) / denoised.std(0)) / (noisy.mean(0) / noisy.std(0))
    assert scores["denoised"]["tsnr_gain"] == pytest.approx(np.median(20 * np.log10(ratio)))
    assert scores["frozen"]["tsnr_gain"] == np.inf


def test_the_mode_is_the_most_common_gain():
    _, raw, clean = movies(0)
    shrink = np.r_[np.full(12, 0.1), np.linspace(0.2, 0.9, 18)][:, None, None]
    assert pixels(clean + shrink * (raw - clean), raw, clean)["denoised"]["psnr_gain_mode"] == 20


def test_missing_borders_are_left_out_but_holes_in_the_output_are_not_forgiven():
    whole = movies(1)
    bordered = [np.pad(movie.astype(float), ((0, 0), (2, 0), (0, 3)), constant_values=np.nan) for movie in whole]
    assert pixels(*bordered)["denoised"] == pytest.approx(pixels(*whole)["denoised"])
    bordered[0][:, 5, 5] = np.nan
    assert pixels(*bordered)["denoised"]["psnr_gain_mean"] == -np.inf


def test_each_spike_is_matched_once_and_to_the_closest():
    assert match_spikes(np.array([9, 10, 22, 50]), np.array([10, 20, 23, 40]), 2).tolist() == [0, -1]
    scores = score_detection(
        [np.array([10, 21, 50]), np.array([5])], [np.array([10, 20, 30, 40, 60]), np.array([], int)], 2
    )
    assert list(scores.values()) == pytest.approx([2 / 4, 2 / 5, 4 / 9, 0.5, 1])


def test_known_distortions_get_their_exact_scores():
    rng, frames = np.random.default_rng(0), np.arange(50, 1950, 37)
    spikes = np.zeros(2000)
    spikes[frames] = -100
    wave = np.sin(np.arange(2000) / 40)
    clean = 500 + np.array([spikes + wave, wave])
    raw, rois = clean + rng.normal(size=clean.shape), Rois.from_labels(np.array([[1, 2]]))

    def score(*traces):
        return score_traces(500 + np.array(traces), raw, clean, [frames, frames[:0]], rois)

    scores = score(0.6 * spikes + wave, 0.03 * spikes + wave)
    expected = {"spike_f1": 1, "spike_height": 0.6, "leakage": 0.03, "spike_width_error": 0, "spike_timing_error": 0}
    assert {key: scores["denoised"][key] for key in expected} == pytest.approx(expected, abs=0.002)
    assert scores["raw"]["trace_gain"] == scores["frozen"]["spike_recall"] == scores["frozen"]["spike_height"] == 0
    assert scores["frozen"]["trace_error"] == pytest.approx(1, abs=0.01)
    assert scores["frozen"]["subthreshold_correlation"] == 0
    assert score(np.roll(spikes, 1) + wave, wave)["denoised"]["spike_timing_error"] == 1
    assert score(spikes - wave, -wave)["denoised"]["subthreshold_correlation"] == pytest.approx(-1)
    blurred = score(np.convolve(spikes, np.ones(3) / 3, "same") + wave, wave)["denoised"]
    assert (blurred["spike_height"], blurred["spike_width_error"]) == pytest.approx((1 / 3, 2), abs=0.01)
    assert score(*(clean - 500 + (raw - clean) / 10))["denoised"]["trace_gain"] == pytest.approx(20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    scene = simulate("widefield", level=4, frames=1000, shape=(48, 64), cells=3, silent=0.3)
    scene.save(folder)
    voltsieve.save(0.9 * np.asarray(scene.clean) + 0.1 * np.asarray(scene.noisy), folder / "good.tif")
    return folder


def run(capsys, folder, movie, *flags):
    main(["evaluate", str(folder / movie), "--raw", str(folder / "noisy.tif"), *map(str, flags)])
    return capsys.readouterr().out


@pytest.mark.parametrize("truth", ["", "clean.tif"])
def test_the_command_scores_against_a_folder_or_a_clean_movie(capsys, folder, truth):
    scores = json.loads(run(capsys, folder, "good.tif", "--truth", folder / truth, "--json"))
    assert scores["psnr_gain_mean"] == pytest.approx(20, abs=0.01)
    assert scores["spike_f1"] > 0.95
    assert scores["frozen"]["spike_f1"] == scores["raw"]["psnr_gain_mean"] == 0
    assert scores["frozen"]["tsnr_gain"] == "inf"
    assert scores["verdict"]["outcome"] == "pass"


def test_the_truth_follows_a_choice_of_frames_and_pixels(capsys, folder):
    voltsieve.save(voltsieve.open(folder / "clean.tif")[100:900, 2:, :60], folder / "part.tif")
    flags = "--truth", folder, "--frames", "100:900", "--crop", "2:48,0:60", "--json"
    scores = json.loads(run(capsys, folder, "part.tif", *flags))
    assert (scores["psnr_gain_mean"], scores["spike_f1"], scores["spike_height"]) == ("inf", 1, 1)


def test_the_command_without_truth(capsys, folder):
    table = run(capsys, folder, "noisy.tif", "--rois", folder / "masks.npy")
    assert all(word in table for word in ("SSIM", "Spikes found", "frozen", "Verdict: FAIL"))
    assert "PSNR" not in table


def test_movies_of_different_lengths_are_refused(capsys, folder):
    voltsieve.save(voltsieve.open(folder / "clean.tif")[30:-30], folder / "short.tif")
    with pytest.raises(SystemExit, match="same frames"):
        run(capsys, folder, "short.tif")

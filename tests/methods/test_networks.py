"""SUPPORT and DeepCAD-RT against their published descriptions, and our way of running them against the plain one."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scipy import ndimage

import voltsieve
from voltsieve import VoltsieveError
from voltsieve.analysis.noise import measure_noise
from voltsieve.engine.executor import Executor
from voltsieve.engine.precision import channels_last
from voltsieve.engine.tiling import read_box, whole
from voltsieve.methods import METHODS, choose_method
from voltsieve.methods.deepcad import learner as deepcad
from voltsieve.methods.learned.files import load_model
from voltsieve.methods.learned.run import _tiled
from voltsieve.methods.support import Architecture
from voltsieve.methods.support import learner as support

STORED = Path(__file__).parent / "data"
SMALL = {"window": 5, "size": (4, 4, 4), "blind_channels": 4}


def lively(network, gain=2.0):
    """Positive weights: no ReLU then hides a path."""
    for name, parameter in network.named_parameters():
        parameter.data = parameter.data.abs() / gain if "gains" not in name else parameter.data
    return network.double()


@pytest.mark.parametrize(
    ("size", "spot", "count"),
    [("small", 1, 1_376_771), ("small", 3, 1_364_483), ("large", 1, 16_094_435), ("large", 3, 16_082_147)],
)
def test_support_has_the_published_size(size, spot, count):
    with torch.device("meta"):
        network = support.LEARNER.build(Architecture(size=size, blind_spot=spot))
    assert sum(parameter.numel() for parameter in network.parameters()) == count


def test_deepcad_has_the_published_size():
    assert sum(parameter.numel() for parameter in deepcad.DeepcadNetwork(16).parameters()) == 1_020_337


def centre_gradient(architecture):
    frames = torch.rand(1, architecture.window, 81, 81, dtype=torch.float64, requires_grad=True)
    lively(support.LEARNER.build(architecture))(frames)[0, 40, 40].backward()
    return frames.grad[0, architecture.window // 2].numpy()


@pytest.mark.parametrize("window", [1, 5])
@pytest.mark.parametrize(("spot", "rows", "columns"), [(1, 1, 1), (3, 3, 3), (4, 5, 5), ("1x3", 1, 3), ("1x19", 1, 19)])
def test_the_blind_spot_is_exact(spot, rows, columns, window):
    gradient = centre_gradient(Architecture(**SMALL | {"window": window, "blind_spot": spot}))
    hole = np.zeros(gradient.shape, bool)
    hole[40 - rows // 2 : 41 + rows // 2, 40 - columns // 2 : 41 + columns // 2] = True
    assert not gradient[hole].any()
    assert gradient[ndimage.binary_dilation(hole) & ~hole].all()


def test_a_blind_plane_hides_the_whole_frame():
    assert not centre_gradient(Architecture(**SMALL, blind_plane=True)).any()


@pytest.mark.parametrize(("kernel", "spot"), [([[1]], (1, 1)), ([[1, 1]], (1, 3)), (np.ones((3, 2)), (5, 3))])
def test_the_spot_covers_the_correlated_noise(kernel, spot):
    noise = ndimage.convolve(np.random.default_rng(0).normal(size=(200, 64, 64)), np.array([kernel], float))
    assert support.spot_for([measure_noise(voltsieve.open(noise))]) == spot


def reader(frames):
    return lambda box: torch.tensor(read_box(voltsieve.open(frames), box))


@pytest.mark.parametrize("spot", [1, "3x7"])
def test_support_tiles_equal_whole_frames(spot):
    network = lively(support.LEARNER.build(Architecture(**SMALL, blind_spot=spot)))
    frames = np.random.default_rng(0).random((7, 12, 200))
    padded = torch.tensor(np.pad(frames, ((2, 2), (0, 0), (0, 0)), "reflect"))
    expected = network(padded.unfold(0, 5, 1).movedim(-1, 1))
    for columns in (range(200), range(88, 100), range(188, 200)):
        tile = support.LEARNER.predict(network, reader(frames), (range(7), range(12), columns), frames.shape)
        torch.testing.assert_close(tile, expected[..., columns.start : columns.stop], rtol=1e-12, atol=0)


def test_support_is_blind_at_the_edge_of_an_odd_frame():
    network = lively(support.LEARNER.build(Architecture(**SMALL)))
    frames = np.random.default_rng(0).random((9, 10, 13))
    before = support.LEARNER.predict(network, reader(frames), whole(frames.shape), frames.shape)
    frames[4, 8, 11] += 100
    after = support.LEARNER.predict(network, reader(frames), whole(frames.shape), frames.shape)
    assert after[4, 8, 11] == before[4, 8, 11]
    assert after[4, 8, 10] != before[4, 8, 10]


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_deepcad_tiles_equal_the_whole_movie(axis):
    network = lively(deepcad.DeepcadNetwork(2)).float()
    frames = np.moveaxis(np.random.default_rng(0).random((136, 8, 16), np.float32), 0, axis)
    with torch.no_grad():
        expected = network(torch.tensor(frames)[None])[0]
        for span in (range(24), range(64, 72), range(120, 133)):
            box = tuple(span if i == axis else range(size) for i, size in enumerate(frames.shape))
            tile = deepcad.LEARNER.predict(network, reader(frames), box, frames.shape)
            torch.testing.assert_close(tile, expected.narrow(axis, span.start, len(span)), rtol=1e-4, atol=0)


@pytest.mark.parametrize("frames", [8, 16, 32])
def test_deepcads_gradients_in_mixed_precision_are_float32s(frames):
    network, patch = channels_last(lively(deepcad.DeepcadNetwork(8)).float()), torch.rand(1, frames, 16, 16)
    gradients = []
    for mixed in (False, True):
        with torch.autocast("cpu", enabled=mixed):
            gradients.append(torch.autograd.grad(network(patch).float().mean(), list(network.parameters())))
    assert all((ours - exact).norm() < 0.2 * exact.norm() for exact, ours in zip(*gradients, strict=True))


@pytest.mark.parametrize("learner", [support.LEARNER, deepcad.LEARNER])
@pytest.mark.parametrize("frame", [(128, 512), (180, 512), (512, 512), (1000, 1200), (2048, 2048)])
def test_common_frame_sizes_fit_the_default_budget_in_float32(learner, frame):
    movie = voltsieve.open(np.broadcast_to(np.uint16(0), (5000, *frame)))
    assert _tiled(learner, learner.architecture(), movie, None, torch.float32, Executor()).shape == movie.shape


def add_layer(state, name, outputs, inputs, *kernel):
    state[f"{name}.weight"] = torch.randn(outputs, inputs, *kernel) * (2 / inputs / np.prod(kernel)) ** 0.5
    state[f"{name}.bias"] = torch.randn(outputs) / 10


def original_support(spot):
    torch.manual_seed(0)
    state, widths = {}, [60, 16, 32, 64, 128, 256]
    for i in range(5):
        add_layer(state, f"enc_layers.{i}", widths[i + 1], widths[i], 3, 3)
    for i in range(4):
        add_layer(state, f"dec_layers.{i}", widths[4 - i], 3 * widths[4 - i], 3, 3)
    pointwise = {"unet_1_convs.0": (32, 16), "unet_1_convs.1": (16, 32), "out_convs.2": (16, 32)}
    pointwise |= {f"last_layers.{i}": shape for i, shape in enumerate([(64, 32), (32, 64), (16, 32), (1, 16)])}
    for name, shape in (pointwise | {"out_convs.0": (32, 512 if spot == 1 else 128)}).items():
        add_layer(state, name, *shape, 1, 1)
    for k, layers in ((3, 5), (5, 3)):
        add_layer(state, f"conv{k}x{k}.0", 64, 16, k, k)
        for i in range(layers):
            add_layer(state, f"blind_convs{k}x{k}.{2 * i}", 64, 64 if i else 1, k * k - 1)
            state[f"blind_convs{k}x{k}.{2 * i}._spot"] = torch.zeros(64, 64 if i else 1, 1)
        state |= {f"scalars_{k}x{k}.{i}": torch.rand(1, 64 if i else 1, 1, 1) for i in range(layers - 1)}
    return state


def support_as_described(state, frames, spot):
    def layer(name, maps):
        return F.conv2d(maps, state[f"{name}.weight"], state[f"{name}.bias"], padding="same")

    x, u, skips, blind = frames[:, 30:31], frames[:, np.arange(61) != 30], [], []
    for i in range(5):
        skips.append(u := layer(f"enc_layers.{i}", F.max_pool2d(u, 2) if i else u).relu())
    for i, skip in enumerate(skips[3::-1]):
        u = layer(f"dec_layers.{i}", torch.cat([F.interpolate(u, skip.shape[2:]), skip], 1)).relu()
    u = layer("unet_1_convs.1", layer("unet_1_convs.0", u).relu()).relu()
    for k, dilations in ((3, [1, 2, 4, 8, 16 + spot // 2]), (5, [1, 3, 9 + spot // 2])):
        h, maps = x, []
        for i, dilation in enumerate(dilations):
            name = f"blind_convs{k}x{k}.{2 * i}"
            taps = torch.tensor(np.insert(state[f"{name}.weight"].numpy(), k * k // 2, 0, 2)).unflatten(2, (k, k))
            h = h + state[f"scalars_{k}x{k}.{i - 1}"] * x if i else h
            h = F.conv2d(h, taps, state[f"{name}.bias"], padding="same", dilation=dilation).relu()
            maps.append(h := h if i else h + layer(f"conv{k}x{k}.0", u).relu())
        blind += maps if spot == 1 else maps[-1:]
    out = torch.cat([u, layer("out_convs.2", layer("out_convs.0", torch.cat(blind, 1)).relu()).relu()], 1)
    for i in range(3):
        out = layer(f"last_layers.{i}", out).relu()
    return layer("last_layers.3", out)[:, 0]


@pytest.mark.parametrize("spot", [1, 3])
def test_an_original_support_model_gives_the_originals_frames(spot, tmp_path):
    state, path = original_support(spot), tmp_path / "model_9.pth"
    assert len(state) == 68
    torch.save(state, path)
    raw = np.random.default_rng(0).normal(np.linspace(400, 900, 32), 30, (62, 32, 32)).astype(np.float32)
    assert choose_method(None, {"model": path}).name == "support"
    ours = voltsieve.denoise(raw, "support", model=path, bs_size=spot, precision="float32")[30]
    theirs = support_as_described(state, torch.tensor((raw[None, :61] - raw.mean()) / raw.std()), spot)[0].numpy()
    np.testing.assert_allclose(ours, theirs * raw.std() + raw.mean(), atol=0.05)
    with pytest.raises(VoltsieveError, match="blind_spot" if spot == 1 else "--blind-spot 3"):
        load_model(path, support.LEARNER, {"blind_spot": (3, 3)} if spot == 1 else {})


def test_an_original_deepcad_model_gives_the_originals_frames(tmp_path):
    torch.manual_seed(0)
    state, path = {}, tmp_path / "E_20_Iter_100.pth"
    stages = {f"encoders.{i}": w for i, w in enumerate([(1, 8, 16), (16, 16, 32), (32, 32, 64), (64, 64, 128)])}
    stages |= {f"decoders.{i}": w for i, w in enumerate([(192, 64, 64), (96, 32, 32), (48, 16, 16)])}
    for stage, widths in stages.items():
        for i in (1, 2):
            add_layer(state, f"Generator.{stage}.basic_module.SingleConv{i}.conv", widths[i], widths[i - 1], 3, 3, 3)
    add_layer(state, "Generator.final_conv", 1, 16, 1, 1, 1)
    torch.save(state, path)
    raw = np.random.default_rng(0).normal(np.linspace(400, 9000, 16), 5, (24, 16, 16)).astype(np.float32)

    maps, skips = torch.tensor(raw - raw.mean())[None, None], []
    for stage in stages:
        if stage.startswith("dec"):
            maps = torch.cat([skips[2 - int(stage[-1])], F.interpolate(maps, scale_factor=2)], 1)
        elif skips:
            maps = F.max_pool3d(maps, 2)
        for name in (f"Generator.{stage}.basic_module.SingleConv{i}.conv" for i in (1, 2)):
            maps = F.conv3d(maps, state[f"{name}.weight"], state[f"{name}.bias"], padding=1).relu()
        skips.append(maps)
    theirs = F.conv3d(maps, state["Generator.final_conv.weight"], state["Generator.final_conv.bias"])[0, 0].numpy()
    # In these units bfloat16 would be off by more than the noise, so the default precision must avoid it.
    np.testing.assert_allclose(np.asarray(voltsieve.denoise(raw, "deepcad", model=path)), theirs + raw.mean(), atol=0.1)


def test_a_model_of_format_version_1_still_gives_its_movie():
    path = STORED / "version1.safetensors"
    assert choose_method(None, {"model": str(path)}).name == "support"
    raw, expected = np.load(STORED / "version1.npy")
    denoised = voltsieve.denoise(raw, "support", model=path, precision="float32")
    np.testing.assert_allclose(np.asarray(denoised), expected, atol=0.3)


def test_files_that_are_no_model_are_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "code.pth").write_bytes(pickle.dumps(Trap(), 2))
    (tmp_path / "cut.safetensors").write_bytes((STORED / "version1.safetensors").read_bytes()[:-9])
    save_file({"a": torch.zeros(1)}, tmp_path / "foreign.safetensors")
    newer = json.dumps({"format_version": 2, "kind": "model"})
    save_file({"a": torch.zeros(1)}, tmp_path / "newer.safetensors", {"voltsieve": newer})
    messages = {"code.pth": "not a state", "newer.safetensors": "Upgrade", "absent": "no model file"}
    for name in (*messages, "cut.safetensors", "foreign.safetensors"):
        with pytest.raises(VoltsieveError, match=messages.get(name, "damaged")):
            choose_method(None, {"model": tmp_path / name})
    assert not (tmp_path / "ran").exists()


def test_options_that_contradict_a_model_are_refused():
    path = STORED / "version1.safetensors"
    with pytest.raises(VoltsieveError, match="for support, not for pmd"):
        choose_method("pmd", {"model": path})
    for options, message in (({"minutes": 1}, "trained already"), ({"window": 7}, "has window=5")):
        with pytest.raises(VoltsieveError, match=message):
            voltsieve.denoise(np.zeros((20, 4, 4)), "support", model=path, **options)


def test_the_originals_names_set_our_options():
    parse = METHODS["support"].parse_options
    theirs = parse({"bs_size": "[1, 3]", "lr": "5e-4", "n_epochs": "2", "unet_channels": "64 128 256 512 1024"})
    assert theirs == parse({"blind-spot": "1x3", "learning_rate": 0.0005, "epochs": 2, "size": "large"})
    with pytest.raises(VoltsieveError, match="Give it once"):
        parse({"lr": 1, "learning_rate": 2})

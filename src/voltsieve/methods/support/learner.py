"""How SUPPORT is trained, run on whole frames, and read from the original's files."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from voltsieve.analysis.noise import LEAST_CORRELATION, NoiseModel
from voltsieve.engine.losses import MixedError
from voltsieve.engine.tiling import Box, crop, grow, intersect, round_up, split_frame, whole
from voltsieve.engine.training import Batch, Optimiser, rise_and_fall
from voltsieve.errors import VoltsieveError
from voltsieve.methods.learned import run
from voltsieve.methods.learned.learner import Learner, Reader, Recipe, Tiling, turn_and_flip
from voltsieve.methods.support import Architecture
from voltsieve.methods.support.network import SupportNetwork

TILE_PIXELS = 1 << 17
BATCH_PIXELS = 1 << 16
BATCHES_IN_TILE = 8

# The start of each of the original's keys and of ours. The original numbers its ReLUs too, where `step` is 2.
_RENAMES = [
    ("enc_layers", "unet.encoder.{}", 1),
    ("dec_layers", "unet.decoder.{}", 1),
    ("unet_1_convs", "unet.merge.{}", 1),
    ("conv3x3", "branches.0.context", 1),
    ("conv5x5", "branches.1.context", 1),
    ("scalars_3x3", "branches.0.gains.{}", 1),
    ("scalars_5x5", "branches.1.gains.{}", 1),
    ("blind_convs3x3", "branches.0.holed.{}", 2),
    ("blind_convs5x5", "branches.1.holed.{}", 2),
    ("out_convs", "merge.{}", 2),
    ("last_layers", "head.{}", 1),
]


def spot_for(noise: Sequence[NoiseModel]) -> tuple[int, int]:
    """The smallest blind spot that hides every neighbour whose noise is correlated with a pixel's."""

    def least(along: np.ndarray) -> float:
        # The estimates beyond a strong correlation are off by a few hundredths of their own.
        return max(LEAST_CORRELATION, np.abs(along).max() / 8)

    def side(correlations: list[np.ndarray]) -> int:
        lags = [lag + 1 for along in correlations for lag in np.flatnonzero(np.abs(along) >= least(along))]
        return 2 * int(max(lags, default=0)) + 1

    return side([model.along_y for model in noise]), side([model.along_x for model in noise])


class Support(Learner):
    name, architecture = "support", Architecture

    def choose_architecture(self, given: dict[str, Any], noise: Sequence[NoiseModel]) -> Architecture:
        architecture = Architecture.model_validate({"blind_spot": spot_for(noise)} | given)
        if architecture.blind_plane and architecture.window == 1:
            raise VoltsieveError("With a blind plane and a window of 1, the network sees nothing. Widen the window.")
        return architecture

    def build(self, architecture: Architecture) -> SupportNetwork:
        return SupportNetwork(architecture)

    def import_original(
        self, weights: dict[str, torch.Tensor], given: dict[str, Any]
    ) -> tuple[Architecture, SupportNetwork]:
        ours = {}
        for key, tensor in weights.items():
            for theirs, start, step in _RENAMES:
                if match := re.fullmatch(rf"{theirs}\.(\d+)(\.weight|\.bias|)", key):
                    ours[start.format(int(match[1]) // step) + match[2]] = tensor
        architecture = _stored_architecture(ours, given.get("blind_spot"))
        network = self.build(architecture)
        # A variant's file may hold the layers that it does not use.
        network.load_state_dict({name: ours[name].reshape(own.shape) for name, own in network.state_dict().items()})
        return architecture, network

    def recipe(self, paper: bool, device: torch.device) -> Recipe:
        # Below 64 pixels most taps of the widest layers fall outside the patch, unlike in whole frames.
        size, batch = (128, 16) if device.type == "cuda" else (64, 1)
        if paper:
            return Recipe("movie", MixedError(0.5, 0.5), Optimiser(5e-4), size, batch)
        return Recipe("pixel", MixedError(0, 1), Optimiser(1e-3, (0.9, 0.99), rise_and_fall, 1.0), size, batch)

    def patch_frames(self, options: Any, architecture: Architecture, shortest: int) -> int:
        return architecture.window

    def examples(self, patches: torch.Tensor, architecture: Architecture, random: np.random.Generator) -> Batch:
        patches = turn_and_flip(patches, random, turn=architecture.blind_spot[0] == architecture.blind_spot[1])
        return Batch(patches, patches[:, architecture.window // 2])

    def training_activations(self, architecture: Architecture) -> int:
        return 5 * sum(_activations(architecture))

    def tiling(self, architecture: Architecture, shape: tuple[int, int, int]) -> Tiling:
        rows, columns = split_frame(*shape[1:], TILE_PIXELS, _cell(architecture))
        batch = _batch(rows * columns)
        frames, reach = batch * BATCHES_IN_TILE, 2**architecture.depth + max(architecture.blind_spot) // 2
        near, far = (
            min(rows + 2 * margin, max(rows, shape[1])) * min(columns + 2 * margin, max(columns, shape[2]))
            for margin in (reach, reach + 3 * _cell(architecture))
        )
        temporal, blind = _activations(architecture)
        held = far * (batch * temporal + 2 * (frames + architecture.window)) + near * batch * blind
        return Tiling((frames, rows, columns), held)

    def predict(self, network: SupportNetwork, read: Reader, box: Box, shape: tuple[int, int, int]) -> torch.Tensor:
        window, cell = network.architecture.window, _cell(network.architecture)
        near = intersect(grow(box[1:], (network.reach,) * 2), whole(shape[1:]))
        # The U-Net reaches less than three of its coarsest cells, and pools on the grid of the whole frame.
        # It alone sees the frame mirrored to whole cells: a mirror would show the blind branches their own pixel.
        cells = tuple(range(span.start // cell * cell, round_up(span.stop, cell)) for span in near)
        far = intersect(grow(cells, (3 * cell,) * 2), whole([round_up(size, cell) for size in shape[1:]]))
        frames = read(grow((box[0], *far), (window // 2, 0, 0)))
        windows = frames.permute(1, 2, 0).contiguous().unfold(2, window, 1).permute(2, 3, 0, 1)
        outputs = []
        for batch in windows.split(_batch(len(far[0]) * len(far[1]))):
            temporal = network.temporal(batch)
            if temporal is not None:
                temporal = crop(temporal, near, far)
            outputs.append(network.predict(crop(batch[:, window // 2], near, far), temporal))
        return crop(torch.cat(outputs), box[1:], near)


def _cell(architecture: Architecture) -> int:
    """The pixels along one side of a cell of the U-Net's coarsest level."""
    return 2 ** (len(architecture.size) - 1)


def _batch(pixels: int) -> int:
    return max(1, min(16, BATCH_PIXELS // pixels))


def _activations(architecture: Architecture) -> tuple[int, int]:
    """The numbers in memory for each pixel while a frame passes through the U-Net, and through the blind branches."""
    return architecture.window + 8 * architecture.size[0], (2 * architecture.depth + 4) * architecture.blind_channels


def _stored_architecture(weights: dict[str, torch.Tensor], spot: tuple[int, int] | None) -> Architecture:
    """The original saves no settings, but all except the blind spot's size show in the shapes of the weights."""

    def widths(layers: str) -> list[int]:
        count = sum(bool(re.fullmatch(rf"{layers}\.\d+\.weight", name)) for name in weights)
        return [len(weights[f"{layers}.{index}.weight"]) for index in range(count)]

    neighbours = weights["unet.encoder.0.weight"].shape[1] if "unet.encoder.0.weight" in weights else 0
    merge = widths("unet.merge" if neighbours else "merge")
    found = {"window": neighbours + 1, "merge_channels": merge, "head_channels": widths("head")[:-1]}
    if neighbours:
        found["size"] = widths("unet.encoder")
    if neighbours and weights["head.0.weight"].shape[1] == merge[-1]:
        return Architecture.model_validate(found | {"blind_plane": True})
    holed = widths("branches.0.holed")
    if weights["merge.0.weight"].shape[1] == (2 * len(holed) - 2) * holed[0]:
        spot = (1, 1)
    elif spot in (None, (1, 1)):
        raise VoltsieveError(
            "This SUPPORT model has a blind spot larger than 1, and its file does not say how large. "
            "Give the bs_size that it was trained with, such as --blind-spot 3 (the original's default)."
        )
    return Architecture.model_validate(found | {"blind_spot": spot, "depth": len(holed), "blind_channels": holed[0]})


LEARNER = Support()
denoise = partial(run.denoise, LEARNER)

"""How DeepCAD-RT is trained, tiled, and read from the original's files."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from voltsieve.engine.losses import MixedError
from voltsieve.engine.tiling import Box, round_up, split_frame
from voltsieve.engine.training import Batch, Optimiser, rise_and_fall
from voltsieve.methods.deepcad import Architecture, DeepcadOptions, inference
from voltsieve.methods.deepcad.network import CELL, DeepcadNetwork
from voltsieve.methods.learned import run
from voltsieve.methods.learned.learner import Learner, Reader, Recipe, Tiling, turn_and_flip

PATCH_FRAMES = 32
TILE_PIXELS = 100_000
TILE_FRAMES = 96
# The output of a tile's frames is held until all of it is read.
LAYER_SAMPLES = 1 << 24
MARGIN = 48

_RENAMES = {
    "Generator.": "",
    "basic_module.SingleConv1.conv": "first",
    "basic_module.SingleConv2.conv": "second",
    "final_conv": "output",
}


class Deepcad(Learner):
    name, architecture = "deepcad", Architecture

    def build(self, architecture: Architecture) -> DeepcadNetwork:
        return DeepcadNetwork(architecture.width)

    def import_original(
        self, weights: dict[str, torch.Tensor], given: dict[str, Any]
    ) -> tuple[Architecture, DeepcadNetwork]:
        for theirs, ours in _RENAMES.items():
            weights = {name.replace(theirs, ours): tensor for name, tensor in weights.items()}
        architecture = Architecture(width=weights["output.weight"].shape[1])
        network = self.build(architecture)
        network.load_state_dict(weights)
        return architecture, network

    def recipe(self, paper: bool, device: torch.device) -> Recipe:
        size, batch = (128, 4) if device.type == "cuda" else (32, 1)
        if paper:
            return Recipe("offset", MixedError(0.5, 0.5), Optimiser(5e-5, (0.5, 0.999)), size, 1)
        return Recipe("pixel", MixedError(0, 1), Optimiser(1e-3, (0.9, 0.99), rise_and_fall, 1.0), size, batch)

    def patch_frames(self, options: DeepcadOptions, architecture: Architecture, shortest: int) -> int:
        return 2 * (options.patch_frames or max(CELL, min(PATCH_FRAMES, shortest // 8 // CELL * CELL)))

    def examples(self, patches: torch.Tensor, architecture: Architecture, random: np.random.Generator) -> Batch:
        patches, first = turn_and_flip(patches, random, turn=True), int(random.integers(2))
        return Batch(patches[:, first::2], patches[:, 1 - first :: 2])

    def training_activations(self, architecture: Architecture) -> int:
        return 30 * architecture.width

    def tiling(self, architecture: Architecture, shape: tuple[int, int, int]) -> Tiling:
        frames = max(2 * CELL, min(TILE_FRAMES, LAYER_SAMPLES // (shape[1] * shape[2]) // CELL * CELL))
        tile = frames, *split_frame(*shape[1:], TILE_PIXELS, CELL)
        wide = [min(side + 2 * MARGIN, round_up(size, CELL)) for side, size in zip(tile, shape, strict=True)]
        slab = min(wide[0], inference.SLAB_FRAMES + 4) * wide[1] * wide[2]
        # Fitted to measured peaks, with a tenth or more to spare.
        held = (math.prod(wide) + math.prod(map(min, tile, wide))) // 2 + 2 * slab
        return Tiling((tile[0], tile[1], tile[2]), architecture.width * held)

    def predict(self, network: DeepcadNetwork, read: Reader, box: Box, shape: tuple[int, int, int]) -> torch.Tensor:
        return inference.predict(network, read, box, shape)


LEARNER = Deepcad()
denoise = partial(run.denoise, LEARNER)

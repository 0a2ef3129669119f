"""Neurons' shapes: growing a dendritic tree, and drawing a tree into pixels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

SUPERSAMPLING = 10
LINE_WIDTH_IN_RADII = 5
SOMA_HARMONICS = 7
SOMA_ROUGHNESS = 0.5
GROWTH_STEP = 4.0


@dataclass(frozen=True)
class Tree:
    """A neuron seen from above, in micrometres (which are pixels), with its soma at the origin."""

    soma_radius: float
    segments: np.ndarray
    """The dendrites' straight pieces: (piece, end, y and x)."""
    radii: np.ndarray
    """Each piece's mean radius."""

    def rotated(self, angle: float) -> "Tree":
        cosine, sine = np.cos(angle), np.sin(angle)
        return Tree(self.soma_radius, self.segments @ np.array([[cosine, sine], [-sine, cosine]]), self.radii)


def grow_tree(rng: np.random.Generator) -> Tree:
    """A cortical neuron: four to seven dendrites that wander, taper and fork, one of them long."""
    stems = rng.integers(4, 8)
    headings = 2 * np.pi * (np.arange(stems) + rng.uniform(-0.35, 0.35, stems)) / stems
    reaches = np.r_[rng.uniform(150, 280), rng.uniform(50, 130, stems - 1)]
    tips = [(np.zeros(2), *stem) for stem in zip(headings, reaches, rng.uniform(0.25, 0.45, stems), strict=True)]
    segments, radii = [], []
    while tips:
        point, heading, reach, radius = tips.pop()
        steps = int(min(reach, 8 + rng.exponential(35)) // GROWTH_STEP) + 1
        turns = heading + np.cumsum(rng.normal(0, 0.16, steps))
        path = np.vstack([point, point + GROWTH_STEP * np.cumsum(np.c_[np.sin(turns), np.cos(turns)], axis=0)])
        segments.append(np.stack([path[:-1], path[1:]], axis=1))
        radii.append(np.full(steps, radius))
        reach -= steps * GROWTH_STEP
        if reach > 10:
            side = rng.choice([-1, 1])
            tips.append((path[-1], turns[-1] + side * rng.uniform(0.1, 0.4), reach, max(0.14, 0.85 * radius)))
            side_reach = min(reach, 90) * rng.uniform(0.4, 1)
            tips.append((path[-1], turns[-1] - side * rng.uniform(0.4, 1), side_reach, max(0.12, 0.7 * radius)))
    return Tree(rng.uniform(5, 7), np.concatenate(segments), np.concatenate(radii))


def soma_outline(rng: np.random.Generator, radius: float) -> np.ndarray:
    """(point, y and x) around the origin: a circle plus harmonics whose amplitudes sum to half its radius."""
    amplitudes = rng.standard_normal(SOMA_HARMONICS)
    amplitudes *= SOMA_ROUGHNESS * radius / np.abs(amplitudes).sum()
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    phases = np.outer(angles, np.arange(1, SOMA_HARMONICS + 1)) + rng.uniform(0, 2 * np.pi, SOMA_HARMONICS)
    return (radius + np.cos(phases) @ amplitudes)[:, None] * np.c_[np.sin(angles), np.cos(angles)]


def draw(shape: tuple[int, int], centre: np.ndarray, outline: np.ndarray, tree: Tree | None = None) -> np.ndarray:
    """The share of each pixel, (y, x), that a soma and its tree cover, when they sit on the pixel `centre`."""
    height, width = shape
    image = Image.new("L", (width * SUPERSAMPLING, height * SUPERSAMPLING))
    pen = ImageDraw.Draw(image)

    def fine(points: np.ndarray) -> np.ndarray:
        return ((points + centre + 0.5) * SUPERSAMPLING)[..., ::-1]

    pen.polygon(fine(outline).ravel().tolist(), fill=255)
    if tree is not None:
        widths = np.maximum(1, np.rint(tree.radii * LINE_WIDTH_IN_RADII * SUPERSAMPLING)).astype(int)
        for ends, line_width in zip(fine(tree.segments).reshape(-1, 4).tolist(), widths.tolist(), strict=True):
            pen.line(ends, fill=255, width=line_width)
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC), np.float32) / 255

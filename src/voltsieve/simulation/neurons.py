"""A field of neurons."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csc_array

from voltsieve.simulation.activity import Activity, silent, spontaneous, stepped
from voltsieve.simulation.chance import smooth_field, stream
from voltsieve.simulation.layout import place_cells
from voltsieve.simulation.morphology import Tree, draw, grow_tree, soma_outline
from voltsieve.simulation.recordings import Sweep, replayed
from voltsieve.simulation.settings import Settings
from voltsieve.simulation.tissue import MARGIN, Anatomy, canvas_shape, ring_weights

PIXELS_PER_SECOND = 10_000
DECAY_PIXELS = 20
FARTHEST_RING_PIXELS = 200
"""Beyond this, less than 0.005% of a voltage change is left."""
DENSITY_SIGMA = 2
INTERIOR_SCALE = 0.7


def neurons(settings: Settings, trees: list[Tree], recordings: list[list[Sweep]]) -> Anatomy:
    """One source for each cell. Real trees and recordings, where given, are dealt to the cells in turn."""
    shapes, outlines = [], []
    for cell in range(settings.cells):
        rng = stream(settings.seed, "shape", cell)
        tree = trees[cell % len(trees)] if trees else grow_tree(rng)
        shapes.append(tree.rotated(rng.uniform(0, 2 * np.pi)))
        outlines.append(soma_outline(rng, tree.soma_radius))
    centres, masks = place_cells(settings, outlines)
    ring_pixels = PIXELS_PER_SECOND / settings.sample_rate
    distances = np.arange(0, FARTHEST_RING_PIXELS, ring_pixels)
    return Anatomy(
        weights=[
            _label(settings, cell, centres[cell] + MARGIN, outlines[cell], shapes[cell], distances)
            for cell in range(settings.cells)
        ],
        activity=_activity(settings, recordings),
        attenuation=np.exp(-distances / DECAY_PIXELS),
        masks=masks,
        cell_sources=np.arange(settings.cells),
        cell_delays=np.zeros(settings.cells, int),
    )


def _activity(settings: Settings, recordings: list[list[Sweep]]) -> Callable[[int], Activity]:
    def activity(cell: int) -> Activity:
        if cell >= settings.cells - settings.silent_cells:
            return silent(settings, cell)
        if recordings:
            return replayed(settings, cell, recordings[cell % len(recordings)])
        return spontaneous(settings, cell, settings.spike_rate) if settings.spike_rate else stepped(settings, cell)

    return activity


def _label(
    settings: Settings, cell: int, centre: np.ndarray, outline: np.ndarray, tree: Tree, distances: np.ndarray
) -> csc_array:
    """A neuron's ring weights. Only the rectangle that it spans is drawn."""
    rig, rng, canvas = settings.rig, stream(settings.seed, "label", cell), canvas_shape(settings)
    points = np.vstack([outline, tree.segments.reshape(-1, 2)]) + centre
    corner = np.maximum(points.min(axis=0) - 4, 0).astype(int)
    height, width = np.minimum(points.max(axis=0) + 5, canvas).astype(int) - corner
    box, at = (int(height), int(width)), centre - corner
    coverage = draw(box, at, outline, tree)
    if rig.dendrites < 1 or rig.soma_interior < 1:
        coverage = rig.dendrites * coverage + (1 - rig.dendrites) * draw(box, at, outline)
        coverage *= 1 - (1 - rig.soma_interior) * draw(box, at, outline * INTERIOR_SCALE)
    density = coverage * smooth_field(rng, box, *rig.density, DENSITY_SIGMA) * rng.uniform(rig.dimmest_cell, 1)
    y, x = np.nonzero(density)
    pixels = np.ravel_multi_index((y + corner[0], x + corner[1]), canvas)
    delays = np.hypot(y - at[0], x - at[1]) / distances[1]
    return ring_weights(pixels, density[y, x], delays, canvas[0] * canvas[1], len(distances))

"""Where cells lie."""

import numpy as np
from scipy.ndimage import binary_dilation

from voltsieve.simulation.chance import stream
from voltsieve.simulation.morphology import draw
from voltsieve.simulation.settings import Settings

BORDER = 4


def place_cells(settings: Settings, outlines: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's centre, (cell, y and x), and mask, (cell, y, x).

    Active cells come first and lie anywhere. Each silent one then settles against an active one.
    """
    shape = np.array(settings.shape)
    border = np.minimum(BORDER, shape // 4)
    active = settings.cells - settings.silent_cells
    centres = np.zeros((settings.cells, 2), int)
    masks = np.zeros((settings.cells, *settings.shape), bool)
    taken = np.zeros(settings.shape, bool)
    for cell, outline in enumerate(outlines):
        rng = stream(settings.seed, "place", cell)
        reach = int(np.abs(outline).max()) + 2
        body = np.argwhere(draw((2 * reach + 1,) * 2, np.array([reach, reach]), outline) > 0.5) - reach
        if cell < active:
            centres[cell] = rng.integers(border, shape - border)
        else:
            centres[cell] = _settle(rng, body, masks[cell % active], taken)
        pixels = _inside(body + centres[cell], shape)
        masks[cell][pixels] = taken[pixels] = True
    return centres, masks


def _inside(points: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(points[((points >= 0) & (points < shape)).all(axis=1)].T)


def _settle(rng: np.random.Generator, body: np.ndarray, neighbour: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """A centre at which `body` touches `neighbour`, with as little of it as can be on other cells or out of view."""
    shape = np.array(taken.shape)
    rim = np.argwhere(binary_dilation(neighbour) & ~neighbour if not neighbour.all() else neighbour)
    # Putting any pixel of the body on any pixel of the rim makes the two touch.
    centres = rng.permutation(np.unique((rng.permutation(rim)[:40, None] - body).reshape(-1, 2), axis=0))

    def cost(centre: np.ndarray) -> float:
        pixels = _inside(body + centre, shape)
        return 4 * neighbour[pixels].sum() + taken[pixels].sum() + 0.2 * (len(body) - len(pixels[0]))

    return min(centres[((centres >= 0) & (centres < shape)).all(axis=1)], key=cost)

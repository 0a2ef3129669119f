"""Random pictures for the image network to learn from."""

import numpy as np
from numpy.random import Generator
from random_traces import log_uniform
from scipy import ndimage

SIDE = 64
Y, X = np.indices((SIDE, SIDE))


def field(rng: Generator, radius: float, stretch: float = 1.0) -> np.ndarray:
    """Smooth noise of unit variance, drawn larger than the picture so that it does not wrap."""
    fy, fx = np.meshgrid(np.fft.fftfreq(2 * SIDE), np.fft.rfftfreq(2 * SIDE), indexing="ij")
    angle = rng.uniform(0, np.pi) if rng.random() < 0.5 else 0.0
    along, across = fy * np.cos(angle) + fx * np.sin(angle), fx * np.cos(angle) - fy * np.sin(angle)
    response = np.exp(-2 * (np.pi * radius) ** 2 * ((along * stretch) ** 2 + across**2))
    values = np.fft.irfft2(response * (rng.standard_normal(fy.shape) + 1j * rng.standard_normal(fy.shape)))
    return values[:SIDE, :SIDE] / np.sqrt(np.mean(values**2))


def neurites(rng: Generator, centre: np.ndarray, count: int) -> np.ndarray:
    ink, paths = np.zeros((SIDE, SIDE)), [centre[None]]
    for branch in range(count):
        parent = paths[rng.integers(len(paths))] if branch > count // 3 else paths[0]
        heading = rng.uniform(0, 7) + np.cumsum(rng.normal(0, rng.uniform(0.02, 0.15), rng.integers(20, 140)))
        path = parent[rng.integers(len(parent))] + np.cumsum(np.stack([np.sin(heading), np.cos(heading)], 1), 0) / 2
        paths.append(path)
        y, x = path[((path > 0) & (path < SIDE)).all(1)].astype(int).T
        ink[y, x] = rng.uniform(0.3, 1)
    width = rng.uniform(0.4, 1.2)
    return np.minimum(1, ndimage.gaussian_filter(ink, width) * width * rng.uniform(1, 4))


def cell(rng: Generator, size: float, branched: bool) -> tuple[np.ndarray, np.ndarray]:
    """A filled or membrane-labelled body, perhaps with neurites; and each pixel's distance from it."""
    centre, radius = rng.uniform(0, SIDE, 2), size * rng.uniform(0.7, 1.3)
    distance, angle = np.hypot(Y - centre[0], X - centre[1]), np.arctan2(Y - centre[0], X - centre[1])
    bumps = sum(rng.normal(0, 0.25 / lobes) * np.cos(lobes * angle + rng.uniform(0, 7)) for lobes in range(2, 6))
    depth = radius * (1 + rng.random() * bumps) - distance
    body = np.clip(depth + 0.5, 0, 1)
    if rng.random() < 0.5:
        body = body * rng.uniform(0, 0.7) + np.exp(-((depth / rng.uniform(0.7, 2)) ** 2))
    if branched:
        body = np.maximum(body, neurites(rng, centre, rng.integers(2, 14)))
    return body, distance


def random_scene(rng: Generator) -> np.ndarray:
    """(2, y, x): a footprint with a peak of 1, and the mean image of the scene that it belongs to."""
    size, branched, optics = log_uniform(rng, 1.5, 11), rng.random() < 0.45, log_uniform(rng, 0.25, 1.8)
    cells = [cell(rng, size, branched) for _ in range(int(log_uniform(rng, 1.5, 5 if branched else 14)))]
    label = np.exp(rng.uniform(0, 0.45) * field(rng, log_uniform(rng, 1, 5)))
    bodies = [ndimage.gaussian_filter(body * label, optics) * rng.uniform(0.2, 1) for body, _ in cells]
    haze = np.exp(0.2 * field(rng, log_uniform(rng, 8, 40)))
    haze *= np.exp(log_uniform(rng, 0.01, 0.4) * field(rng, log_uniform(rng, 1, 6)))
    haze *= log_uniform(rng, 0.03, 3)
    if rng.random() < 0.35:
        # Branches of cells that lie outside the picture, which can outshine the one inside it.
        passing = [
            neurites(rng, rng.uniform(0, SIDE, 2), rng.integers(2, 8)) * log_uniform(rng, 0.2, 5)
            for _ in range(rng.integers(1, 6))
        ]
        haze = haze + ndimage.gaussian_filter(sum(passing) * label, optics)
    mean = sum(bodies) + haze
    smooth = field(rng, log_uniform(rng, 3, 40), log_uniform(rng, 1, 8) if rng.random() < 0.4 else 1)
    kind = rng.random()
    if kind < 0.55:
        footprint = bodies[0] * np.exp(-cells[0][1] / log_uniform(rng, 5, 200))
        if rng.random() < 0.2:
            footprint *= cells[0][1] / (size * rng.uniform(0.5, 4)) - 1
        footprint += sum(rng.normal(0, 0.2) * (rng.random() < 0.25) * other for other in bodies[1:])
        footprint += (rng.random() < 0.25) * log_uniform(rng, 0.003, 0.1) * smooth * np.abs(footprint).max()
    elif kind < 0.72:
        footprint = smooth + (rng.random() < 0.3) * rng.normal() * bodies[0]
    elif kind < 0.86:
        footprint = (smooth + rng.uniform(0, 3)) * (haze if rng.random() < 0.5 else mean)
    elif kind < 0.93:
        footprint = np.sin(smooth * rng.uniform(1, 5)) * mean
    else:
        footprint = np.gradient(mean, axis=int(rng.integers(2)))
    if rng.random() < 0.2:
        # A camera's fixed pattern is in the mean image alone.
        mean = mean + rng.standard_normal(mean.shape) * log_uniform(rng, 0.003, 0.1)
        mean += (rng.random(mean.shape) < 0.001) * rng.exponential(2, mean.shape)
    return np.float32([footprint / (np.abs(footprint).max() + 1e-6), mean])

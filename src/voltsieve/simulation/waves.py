"""A sheet of heart-like tissue that waves cross."""

import numpy as np

from voltsieve.simulation.activity import Activity, add_at
from voltsieve.simulation.chance import smooth_field, stream
from voltsieve.simulation.layout import place_cells
from voltsieve.simulation.morphology import soma_outline
from voltsieve.simulation.settings import Settings
from voltsieve.simulation.tissue import MARGIN, Anatomy, canvas_shape, ring_weights

PIXELS_PER_SECOND = 1500
PACEMAKERS = 2
PATCH_RADIUS = 3.5
REST, HEIGHT = -80.0, 110.0
LONGEST_PLATEAU_SECONDS = 0.25


def waves(settings: Settings) -> Anatomy:
    """Two sources: the sheet, and the scars in it that never answer. Cells are small patches of either."""
    rng, canvas = stream(settings.seed, "sheet"), canvas_shape(settings)
    outlines = [soma_outline(stream(settings.seed, "shape", cell), PATCH_RADIUS) for cell in range(settings.cells)]
    centres, masks = place_cells(settings, outlines)
    active = settings.cells - settings.silent_cells
    scars = np.pad(masks[active:].any(axis=0) & ~masks[:active].any(axis=0), MARGIN)
    delays = _arrival_seconds(rng, canvas) * settings.sample_rate
    rings = int(delays.max()) + 2
    density = smooth_field(rng, canvas, *settings.rig.density, 4)
    cell_delays = delays[tuple((centres + MARGIN).T)].astype(int)
    # The movie opens on waves that are already under way.
    head_start = rings + int(2 * LONGEST_PLATEAU_SECONDS * settings.sample_rate)
    first_beat = head_start - cell_delays[0] + int(min(0.05 * settings.sample_rate, 0.3 * settings.samples))
    beating = _beats(rng, settings, max(first_beat, 0), head_start + settings.samples)
    still = Activity(beating.rest, np.zeros_like(beating.change), np.zeros(0, int))
    return Anatomy(
        weights=[
            ring_weights(np.flatnonzero(part), density[part], delays[part], part.size, rings)
            for part in (~scars, scars)
        ],
        activity=[beating, still].__getitem__,
        attenuation=np.ones(rings),
        masks=masks,
        cell_sources=(np.arange(settings.cells) >= active).astype(int),
        cell_delays=cell_delays,
        head_start=head_start,
    )


def _arrival_seconds(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """When a wave reaches each pixel. Fronts leave the pacemakers together, bend on uneven tissue, and collide."""
    y, x = np.indices(shape) + np.array([smooth_field(rng, shape, -5, 5, 12) for _ in shape])
    origins = rng.uniform(0, shape, (PACEMAKERS, 2))
    distance = np.min([np.hypot(1.4 * (y - row), x - column) for row, column in origins], axis=0)
    return distance / PIXELS_PER_SECOND


def _beats(rng: np.random.Generator, settings: Settings, anchor: int, samples: int) -> Activity:
    """Action potentials with a sharp upstroke and a plateau, at uneven intervals, one of them at `anchor`."""
    assert settings.spike_rate is not None
    period = settings.sample_rate / settings.spike_rate
    count = int(samples / (0.8 * period)) + 1
    before, after = np.cumsum(period * rng.uniform(0.8, 1.2, (2, count)), axis=1)
    beats = (anchor + np.r_[-before[::-1], 0, after]).astype(int)
    beats = beats[(beats >= 0) & (beats < samples)]
    plateau = min(0.4 * period, LONGEST_PLATEAU_SECONDS * settings.sample_rate)
    upstroke = 0.0006 * settings.sample_rate
    lead = int(4 * upstroke)
    time = np.arange(-lead, int(1.8 * plateau))
    sag = 0.7 + 0.3 * np.exp(-np.maximum(time, 0) / (0.2 * plateau))
    fall = 1 / (1 + np.exp((time - plateau) / (0.1 * plateau)))
    waveform = HEIGHT * np.exp(-0.5 * (np.minimum(time, 0) / upstroke) ** 2) * sag * fall
    return Activity(np.array([REST]), add_at(beats, waveform, lead, samples), beats)

"""Movies with known truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from voltsieve.simulation.settings import PRESETS, Options, resolve_settings

if TYPE_CHECKING:
    from voltsieve.simulation.truth import Simulation

__all__ = ["PRESETS", "Options", "Simulation", "simulate"]


def simulate(
    preset: str = "optosynth",
    *,
    level: int = 3,
    frames: int | None = None,
    shape: tuple[int, int] | None = None,
    seed: int = 0,
    **options: Any,
) -> Simulation:
    """A noisy movie with its truth. Frames are computed when they are read, and are the same every time.

    `level` runs from 1 (fewest photons) to 4. `frames`, `shape` (height, width) and the fields of `Options`
    default to the preset's.
    """
    settings = resolve_settings(preset, level=level, frames=frames, shape=shape, seed=seed, **options)
    from voltsieve.simulation.truth import Simulation

    return Simulation(settings)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `voltsieve simulate --help` does not load scipy.
    if name != "Simulation":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from voltsieve.simulation.truth import Simulation

    return Simulation

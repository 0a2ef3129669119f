"""Training a model into a file, with checkpoints and a plot of the loss."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from voltsieve.engine.executor import Executor
from voltsieve.errors import VoltsieveError
from voltsieve.io.atomic import atomic_path, check_target
from voltsieve.jobs.denoise import beside
from voltsieve.methods import METHODS
from voltsieve.methods.base import Method, Options
from voltsieve.methods.learned import LearnedOptions
from voltsieve.methods.learned.files import ORIGINAL_SUFFIXES, Model, save_model
from voltsieve.movie import Movie

CHECKPOINT_SUFFIX, PLOT_SUFFIX = ".checkpoint", ".loss.png"
# The largest network's checkpoint: its weights, its best weights and Adam's two moments.
LARGEST_CHECKPOINT = 300_000_000


def train_to_file(
    movies: Sequence[Movie],
    output: Path,
    method: Method,
    options: Options,
    executor: Executor,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Model:
    """Train on all the movies, and write the model and its loss plot. Checks the targets first."""
    if method.learner is None or not isinstance(options, LearnedOptions):
        trainable = " or ".join(name for name, other in METHODS.items() if other.learner)
        raise VoltsieveError(f"{method.name} needs no training. Run `voltsieve denoise`, or pass --method {trainable}.")
    if not movies:
        raise VoltsieveError("There is nothing to train on. Give one or more movies.")
    if output.suffix.lower() in ORIGINAL_SUFFIXES:
        raise VoltsieveError(f"Models are not written as {output.suffix}. Name it {output.stem}.safetensors.")
    checkpoint, plot = beside(output, CHECKPOINT_SUFFIX), beside(output, PLOT_SUFFIX)
    sources = [path for movie in movies for path in movie.metadata.sources] + [options.model] * bool(options.model)
    for path in (output, plot, checkpoint):
        replace = overwrite or path == checkpoint
        check_target(path, overwrite=replace, sources=filter(None, sources), size=LARGEST_CHECKPOINT)
    if resume and not checkpoint.exists():
        raise VoltsieveError(f"There is no checkpoint {checkpoint} to resume from. Leave out --resume.")
    if checkpoint.exists() and not resume:
        if not overwrite:
            raise VoltsieveError(f"{checkpoint} holds an unfinished run. Pass --resume, or --overwrite to start again.")
        checkpoint.unlink()

    from voltsieve.methods.learned.fit import fit

    model, _ = fit(resolve_name(method.learner), movies, options, executor, checkpoint)
    save_model(model, output)
    checkpoint.unlink(missing_ok=True)
    _plot_loss(model.training["history"], plot)
    return model


def _plot_loss(history: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    # Both losses are mostly the targets' noise, which differs between the two sets, so each has its own axis.
    figure = Figure(figsize=(6, 5), layout="constrained")
    training, validation = figure.subplots(2, sharex=True)
    steps, held_out = history["steps"], history["validation_loss"]
    training.plot(steps, history["training_loss"], ".-")
    training.set(ylabel="Training loss")
    validation.plot(steps, held_out, ".-")
    validation.plot(steps[held_out.index(min(held_out))], min(held_out), "o", label="weights kept")
    validation.set(xlabel="Step", ylabel="Loss on held-out frames")
    validation.legend()
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=120)
